package servers_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// The releases word these differently. make matrix runs this test on several.
func TestRealRefusalsGetTheirCause(t *testing.T) {
	t.Parallel()
	plane := ownPlane(t, controlplane.Options{})
	client, err := api.New(plane.Config(), rig.DefaultMaxSilence)
	rig.Must(t, err)
	defer client.Close()
	rig.Must(t, plane.Compact(t.Context()))
	rig.Must(t, plane.RestartAPIServer(t.Context())) // The watch caches lose their history too.
	old, future := "2", strconv.FormatInt(plane.Revision()+1<<20, 10)

	ask := func(r api.Request) (refusal error) {
		err := client.Get(t.Context(), r, rig.Timeout, func(resp *api.Response) error {
			if r.Query.Has("watch") {
				if e, err := wire.NewEventReader(resp.Body, resp.Format, api.Resource{}.TypeMeta()).Next(); err == nil && e.Type == watch.Error {
					refusal = api.StatusError(e.Status)
				}
			}
			return nil
		})
		return errors.Join(err, refusal)
	}
	for _, kind := range []rig.Kind{rig.ConfigMaps, rig.Events} {
		for _, fields := range []string{"", "metadata.name=absent"} {
			s := api.Selection{Resource: api.Resource{GroupVersionResource: kind.Resource}, Namespace: "default", Fields: fields, Media: api.Protobuf}
			gets := func(r api.Request, want api.Cause) {
				err := ask(r)
				t.Log(err)
				testkit.Equal(t, api.CauseOf(err), want, r.Path+"?"+r.Query.Encode())
			}
			gets(s.ListAt(1, future), api.Behind)
			gets(s.ListAt(1, old), api.Expired)
			if controlplane.Before("1.32") || controlplane.Version() == "1.33" {
				gets(s.StreamingList(), api.Invalid)
			}

			notOlder := s.ListAt(1, future)
			notOlder.Query.Set("resourceVersionMatch", "NotOlderThan")
			gets(notOlder, api.Behind)
			gets(s.Watch(old, 10*time.Second), api.Expired)

			s.Fields = "spec.absent=x"
			gets(s.List(1, ""), api.Invalid)
		}
	}
}
