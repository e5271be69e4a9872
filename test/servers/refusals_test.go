package servers_test

import (
	"strconv"
	"testing"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestAListAtAFutureVersionSaysThatTheServerIsBehind(t *testing.T) {
	t.Parallel()
	plane := sharedPlane()
	client, err := api.New(plane.Config(), rig.DefaultMaxSilence)
	rig.Must(t, err)
	defer client.Close()

	future := strconv.FormatInt(plane.Revision()+1<<20, 10)
	for _, kind := range []rig.Kind{rig.ConfigMaps, rig.Events} {
		for _, fields := range []string{"", "metadata.name=absent"} {
			s := api.Selection{Resource: api.Resource{GroupVersionResource: kind.Resource}, Namespace: "default", Fields: fields, Media: api.Protobuf}
			err := client.Get(t.Context(), s.ListAt(1, future), rig.Timeout, func(*api.Response) error { return nil })
			t.Log(err)
			testkit.Equal(t, api.CauseOf(err), api.Behind, kind.Name+" "+fields)
		}
	}
}
