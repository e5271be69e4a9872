package command_test

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A sender makes one request, and reads its whole answer.
type sender func(method, path, body string)

func newSender(b *testing.B, config *rest.Config) sender {
	b.Helper()
	client := testkit.Value(rest.HTTPClientFor(config))
	return func(method, path, body string) {
		req := testkit.Value(http.NewRequestWithContext(b.Context(), method, config.Host+path, strings.NewReader(body)))
		req.Header.Set("Content-Type", "application/json")
		resp, err := client.Do(req)
		if err != nil {
			b.Error(err)
			return
		}
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode > http.StatusCreated {
			b.Errorf("%s %s: %s, %v", method, path, resp.Status, err)
		}
	}
}

func atOnce(n int, do func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

// BenchmarkProxy makes the same requests of a real server directly and through the proxy, in turns.
func BenchmarkProxy(b *testing.B) {
	plane, dir := controlplane.New(b, controlplane.Options{}), b.TempDir()
	says(rig.Command(b, executable, "proxy", "--kubeconfig", plane.Kubeconfig(), "--dir", dir).TerminateFirst().Start(), "proxy is serving")
	direct := newSender(b, plane.Config())
	proxied := newSender(b, testkit.Value(clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "kubeconfig"))))

	object := func(name, value int) string {
		return fmt.Sprintf(`{"metadata":{"name":"c%d"},"data":{"key":"%02000d"}}`, name, value)
	}
	fill := func(objects int) string {
		path := configMaps(plane.Namespace(b))
		for first := 0; first < objects; first += 10 {
			atOnce(10, func(i int) { direct(http.MethodPost, path, object(first+i, 0)) })
		}
		return path
	}
	small, large, writes := fill(10), fill(5000), 0
	groups := []string{"apps", "batch", "autoscaling", "policy", "networking.k8s.io", "storage.k8s.io"}
	for _, c := range []struct {
		name string
		run  func(sender)
	}{
		{"get", func(send sender) { send(http.MethodGet, small+"/c0", "") }},
		{"write", func(send sender) { writes++; send(http.MethodPut, small+"/c1", object(1, writes)) }},
		{"list of 10", func(send sender) { send(http.MethodGet, small, "") }},
		{"list of 5000", func(send sender) { send(http.MethodGet, large, "") }},
		{"60 discoveries at once", func(send sender) {
			atOnce(60, func(i int) { send(http.MethodGet, "/apis/"+groups[i%len(groups)]+"/v1", "") })
		}},
		{"200 lists at once", func(send sender) { atOnce(200, func(int) { send(http.MethodGet, small, "") }) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			var took [2]time.Duration
			for b.Loop() {
				for i, send := range []sender{direct, proxied} {
					began := time.Now()
					c.run(send)
					took[i] += time.Since(began)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[0].Seconds()*1000/float64(b.N), "ms-direct")
			b.ReportMetric(took[1].Seconds()*1000/float64(b.N), "ms-proxy")
		})
	}
}
