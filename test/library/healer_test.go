package library_test

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

const roomy = 64 << 20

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

// A shelf is one resource in a namespace of its own.
type shelf struct {
	t         *testing.T
	resource  schema.GroupVersionResource
	kind      string
	namespace string
	writes    int
}

func configMaps(t *testing.T) *shelf {
	t.Helper()
	return &shelf{t: t, resource: schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}, kind: "ConfigMap", namespace: plane.Namespace(t)}
}

func widgets(t *testing.T) *shelf {
	t.Helper()
	crd := controlplane.NewCRD("Widget")
	plane.InstallCRD(t, crd)
	return &shelf{t: t, resource: crd.Resource(), kind: crd.Kind, namespace: plane.Namespace(t)}
}

func (s *shelf) path() string { return s.pathUnder("") }

func (s *shelf) pathUnder(verb string) string {
	return api.GroupVersionPath(s.resource.GroupVersion()) + verb + "/namespaces/" + s.namespace + "/" + s.resource.Resource
}

// put creates or changes objects, and returns the last one's version.
func (s *shelf) put(names ...string) (version string) {
	for _, name := range names {
		s.writes++
		version = s.putData(name, fmt.Sprint(s.writes))
	}
	return version
}

func (s *shelf) putData(name, value string) (version string) {
	s.t.Helper()
	o, err := plane.Dynamic.Resource(s.resource).Namespace(s.namespace).Apply(s.t.Context(), name, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": s.resource.GroupVersion().String(), "kind": s.kind,
		"metadata": map[string]any{"name": name, "labels": map[string]any{"of": name}},
		"data":     map[string]any{"key": value},
	}}, metav1.ApplyOptions{FieldManager: "test"})
	rig.Must(s.t, err)
	return o.GetResourceVersion()
}

func (s *shelf) remove(names ...string) {
	s.t.Helper()
	for _, name := range names {
		rig.Must(s.t, plane.Dynamic.Resource(s.resource).Namespace(s.namespace).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
	}
}

func wantOK(t *testing.T, resp *http.Response) {
	t.Helper()
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", resp.Request.URL, resp.Status)
	}
}
