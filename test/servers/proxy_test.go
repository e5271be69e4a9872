package servers_test

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// behindProxy starts the proxy, and returns a function that makes a request of it and returns the status.
func behindProxy(t *testing.T, upstream *rest.Config) func(method, path string, body io.Reader, header ...string) int {
	t.Helper()
	dir := t.TempDir()
	p := rig.Command(t, executable(), "proxy", "--kubeconfig", rig.Kubeconfig(t, upstream), "--dir", dir).TerminateFirst().Start()
	p.Await(p.Stderr, "proxy is serving")
	config := testkit.Value(clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "kubeconfig")))
	client := testkit.Value(rest.HTTPClientFor(config))
	return func(method, path string, body io.Reader, header ...string) int {
		req := testkit.Value(http.NewRequestWithContext(t.Context(), method, config.Host+path, body))
		req.Header.Set("Content-Type", "application/json")
		for pair := range slices.Chunk(header, 2) {
			req.Header.Set(pair[0], pair[1])
		}
		resp, err := client.Do(req)
		if err != nil {
			t.Error(err)
			return 0
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
}

// A write that is repeated would get a 409 or a 404.
func TestWritesThroughTheProxySurviveGoAway(t *testing.T) {
	t.Parallel()
	plane := ownPlane(t, controlplane.Options{Flags: []string{"--goaway-chance=0.02"}})
	send, path := behindProxy(t, plane.Config()), "/api/v1/namespaces/"+plane.Namespace(t)+"/configmaps"
	object := func(name string, size int) io.Reader {
		return strings.NewReader(fmt.Sprintf(`{"metadata":{"name":%q},"data":{"key":%q}}`, name, strings.Repeat("x", size)))
	}
	testkit.Equal(t, send(http.MethodPost, path, object("large", 1_000_000), "Expect", "100-continue"), http.StatusCreated, "a large object")
	testkit.Equal(t, send(http.MethodPost, path, object("larger", 5<<20)), http.StatusRequestEntityTooLarge, "too large an object")

	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for i := range 100 {
				name := fmt.Sprint("c", writer, "-", i)
				ofUnknownLength := io.MultiReader(object(name, 10))
				testkit.Equal(t, send(http.MethodPost, path, ofUnknownLength), http.StatusCreated, "create")
				testkit.Equal(t, send(http.MethodPut, path+"/"+name, object(name, 20)), http.StatusOK, "update")
				testkit.Equal(t, send(http.MethodDelete, path+"/"+name, nil), http.StatusOK, "delete with no body")
			}
		})
	}
	writers.Wait()
}

func TestTheProxyRetriesA503ForACRDAndNotForAnAggregatedAPI(t *testing.T) {
	t.Parallel()
	plane, crd := ownPlane(t, controlplane.Options{}), controlplane.NewCRD("Widget")
	plane.InstallCRD(t, crd)
	const absent = `{"metadata":{"name":"v1.down.example.com"},"spec":{"group":"down.example.com","version":"v1",
		"service":{"namespace":"default","name":"absent"},"groupPriorityMinimum":1,"versionPriority":1}}`
	client := plane.Client.Discovery().RESTClient()
	rig.Must(t, client.Post().AbsPath("/apis/apiregistration.k8s.io/v1/apiservices").Body([]byte(absent)).Do(t.Context()).Error())
	const things = "/apis/down.example.com/v1/things"
	rig.Await(t, func() error {
		var code int
		if client.Get().AbsPath(things).Do(t.Context()).StatusCode(&code); code != http.StatusServiceUnavailable {
			return fmt.Errorf("the aggregated API gives %d", code)
		}
		_, err := plane.Dynamic.Resource(crd.Resource()).List(t.Context(), metav1.ListOptions{})
		return err
	})

	path := rig.NewProxy(t, plane.Config(), faults.Options{})
	send := behindProxy(t, path.Config())
	path.Inject(faults.Status(http.StatusServiceUnavailable), faults.Lists(), faults.Times(2))
	testkit.Equal(t, send(http.MethodGet, "/apis/"+crd.Resource().GroupVersion().String()+"/"+crd.Resource().Resource, nil), http.StatusOK, "the CRD")
	testkit.Equal(t, send(http.MethodGet, things, nil), http.StatusServiceUnavailable, "the aggregated API")
	testkit.Equal(t, len(slices.DeleteFunc(path.Requests(), func(r faults.Request) bool { return r.Path != things })), 1, "requests to it")
}
