package servers_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// likeProjects serves ConfigMaps as OpenShift serves its projects: a list has no version, and a
// watch starts at the present.
type likeProjects struct {
	next  http.RoundTripper
	plane *controlplane.ControlPlane
}

func (p likeProjects) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.HasSuffix(r.URL.Path, "/configmaps") {
		return p.next.RoundTrip(r)
	}
	r = r.Clone(r.Context())
	r.Header.Set("Accept", "application/json")
	r.Header.Del("Accept-Encoding")
	query := r.URL.Query()
	for _, ignored := range []string{"limit", "allowWatchBookmarks", "sendInitialEvents", "resourceVersionMatch", "resourceVersion"} {
		query.Del(ignored)
	}
	if query.Has("watch") {
		query.Set("resourceVersion", strconv.FormatInt(p.plane.Revision(), 10))
	}
	r.URL.RawQuery = query.Encode()
	resp, err := p.next.RoundTrip(r)
	if err != nil || query.Has("watch") || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	defer resp.Body.Close()
	var list map[string]json.RawMessage
	if err := json.NewDecoder(resp.Body).Decode(&list); err != nil {
		return nil, err
	}
	list["metadata"] = []byte("{}")
	body, err := json.Marshal(list)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), -1
	resp.Header.Del("Content-Length")
	return resp, err
}

func TestAListWithNoVersionIsFollowed(t *testing.T) {
	t.Parallel()
	plane := sharedPlane()
	config := plane.Config()
	next, err := rest.TransportFor(config)
	rig.Must(t, err)
	path := rig.NewProxy(t, &rest.Config{Host: config.Host, Transport: likeProjects{next, plane}}, faults.Options{})
	target := rig.NewTarget(t, plane, rig.ConfigMaps)
	writer := rig.NewWriter(plane, target)
	rig.Must(t, writer.Seed(t.Context()))

	f := rig.Follow(t, path.Config(), rig.Options[corev1.ConfigMap](target))
	f.AwaitLive(t)
	before := len(writer.Written())
	for range 3 {
		rig.Must(t, writer.Round(t.Context()))
	}
	rig.Must(t, check.Lossless(rig.CatchUp(t, f, writer, before)))
	testkit.Equal(t, f.Warnings(), nil, "warnings")

	path.Away(func() { rig.Must(t, writer.Round(t.Context())) })
	rig.Must(t, check.Converged(rig.CatchUp(t, f, writer, before)))
	f.AwaitLive(t)
}

// The server refuses a streaming list, and reads pages from etcd.
func TestAWatchCacheThatLagsDoesNotHoldUpTheFirstList(t *testing.T) {
	t.Parallel()
	plane := ownPlane(t, controlplane.Options{})
	target := rig.NewTarget(t, plane, rig.ConfigMaps)
	writer := rig.NewWriter(plane, target)
	rig.Must(t, writer.Seed(t.Context()))
	release := plane.HoldEtcdWatches()
	defer release()
	rig.Must(t, writer.Create(t.Context(), "not-in-the-cache", nil))

	f := rig.Follow(t, plane.Config(), rig.Options[corev1.ConfigMap](target))
	f.AwaitLive(t)
	before := len(writer.Written())
	rig.CatchUp(t, f, writer, before)
	testkit.Equal(t, len(f.Log.Lines("attempt failed")) > 0, true, "a refused streaming list")
	release()
	rig.Must(t, writer.Round(t.Context()))
	rig.Must(t, check.Lossless(rig.CatchUp(t, f, writer, before)))
	testkit.Equal(t, f.Warnings(), nil, "warnings")
}
