package library_test

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/test/rig"
)

const largeMemory = 64 << 20

func newHealer(t *testing.T, upstream *rest.Config, memory int64) *steadywatch.Healer {
	t.Helper()
	healer, err := steadywatch.NewHealer(upstream, steadywatch.HealOptions{MaxMemory: memory, Logger: slog.New(slog.DiscardHandler)})
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, healer.Close()) })
	return healer
}

// serve puts a Healer on loopback, and returns a client's configuration.
func serve(t *testing.T, healer *steadywatch.Healer) *rest.Config {
	t.Helper()
	server := httptest.NewUnstartedServer((*proxy.Healer)(healer))
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}, QPS: -1}
}

// behindFaults returns a client whose Healer reaches the server through faults.
func behindFaults(t *testing.T, memory int64) (*client, *rig.Proxy) {
	t.Helper()
	path := rig.NewProxy(t, plane.Config(), faults.Options{})
	return newClient(t, serve(t, newHealer(t, path.Config(), memory))), path
}

// A collection is a target that a test writes to by name.
type collection struct {
	rig.Target
	t      *testing.T
	writes int
}

func configMaps(t *testing.T) *collection {
	t.Helper()
	return &collection{t: t, Target: rig.NewTarget(t, plane, rig.ConfigMaps)}
}

func widgets(t *testing.T) *collection {
	t.Helper()
	target, _ := newWidgets(t)
	return &collection{t: t, Target: target}
}

// watchPath is the old form of a watch's path.
func (s *collection) watchPath() string {
	return strings.Replace(s.Path(), "/namespaces/", "/watch/namespaces/", 1)
}

// put creates or changes objects, and returns the last one's version.
func (s *collection) put(names ...string) (version string) {
	for _, name := range names {
		s.writes++
		version = s.putData(name, fmt.Sprint(s.writes))
	}
	return version
}

func (s *collection) putData(name, value string) (version string) {
	s.t.Helper()
	o, err := plane.Dynamic.Resource(s.Kind.Resource).Namespace(s.Namespace).Apply(s.t.Context(), name, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": s.Kind.Resource.GroupVersion().String(), "kind": s.Kind.Name,
		"metadata": map[string]any{"name": name, "labels": map[string]any{"of": name}},
		"data":     map[string]any{"key": value},
	}}, metav1.ApplyOptions{FieldManager: "test"})
	rig.Must(s.t, err)
	return o.GetResourceVersion()
}

func (s *collection) remove(names ...string) {
	s.t.Helper()
	for _, name := range names {
		rig.Must(s.t, plane.Dynamic.Resource(s.Kind.Resource).Namespace(s.Namespace).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
	}
}

func wantOK(t *testing.T, resp *http.Response) {
	t.Helper()
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", resp.Request.URL, resp.Status)
	}
}
