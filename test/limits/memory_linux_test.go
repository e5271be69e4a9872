package limits_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

var idleFor = flag.Duration("idle", 3*time.Minute, "how long BenchmarkSidecar lasts")

// resident returns a line of a process's status, such as VmRSS, in bytes.
func resident(tb testing.TB, p *rig.Process, name string) int {
	tb.Helper()
	status := testkit.Read(tb, fmt.Sprintf("/proc/%d/status", p.Pid()))
	kibibytes, err := strconv.Atoi(regexp.MustCompile(name + `:\s*(\d+)`).FindStringSubmatch(status)[1])
	rig.Must(tb, err)
	return kibibytes << 10
}

// A sidecar is a proxy with --dir and --listen. Each request to it has a connection of its own, which
// needs the most memory.
type sidecar struct {
	*rig.Process
	url    string
	client *http.Client
}

func startSidecar(b *testing.B, server *rest.Config, flags ...string) sidecar {
	b.Helper()
	dir := b.TempDir()
	p := start(b, server, append([]string{"proxy", "--dir", dir, "--listen", "127.0.0.1:0"}, flags...)...)
	p.Await(p.Stderr, "proxy is serving")
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "kubeconfig"))
	rig.Must(b, err)
	config.NextProtos = []string{"http/1.1"}
	client, err := rest.HTTPClientFor(config)
	rig.Must(b, err)
	return sidecar{p, config.Host, client}
}

// read gets path, and pauses after each 64 KiB.
func (s sidecar) read(ctx context.Context, path string, pause time.Duration) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
	if err != nil {
		return err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, response.Status)
	}
	for {
		if _, err := io.CopyN(io.Discard, response.Body, 64<<10); err == io.EOF { //nolint:errorlint // CopyN does not wrap it.
			return nil
		} else if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// BenchmarkSidecar gives the most memory that an idle proxy has, from 2 s after its client's start. The
// client has five small watches. Each 2 s, one object changes, and the proxy is probed and scraped.
func BenchmarkSidecar(b *testing.B) {
	namespace := plane.Namespace(b)
	s := startSidecar(b, plane.Config(), "--expect", "configmaps")
	var watches sync.WaitGroup
	b.Cleanup(watches.Wait)
	for _, resource := range []string{"configmaps", "secrets", "services", "serviceaccounts", "pods"} {
		path := "/api/v1/namespaces/" + namespace + "/" + resource
		rig.Must(b, s.read(b.Context(), path, 0))
		watches.Go(func() {
			for s.read(b.Context(), path+"?watch=1&allowWatchBookmarks=true&timeoutSeconds=60", 0) == nil { //nolint:revive // Each read is a watch.
			}
		})
	}
	configMaps := plane.Client.CoreV1().ConfigMaps(namespace)
	object, err := configMaps.Create(b.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	rig.Must(b, err)
	most := map[string]int{}
	for began := time.Now(); time.Since(began) < *idleFor; {
		time.Sleep(2 * time.Second)
		object.Data = map[string]string{"at": time.Now().String()}
		object, err = configMaps.Update(b.Context(), object, metav1.UpdateOptions{})
		rig.Must(b, err)
		s.Answers("/livez", http.StatusOK, "")
		s.Answers("/metrics", http.StatusOK, `steadywatch_streams{live="true",resource="pods",watcher="proxy"} 1`)
		for _, name := range []string{"VmRSS", "RssAnon", "RssFile", "VmHWM"} {
			most[name] = max(most[name], resident(b, s.Process, name))
		}
	}
	for name, size := range most {
		b.ReportMetric(float64(size)/1e6, name+"-MB")
	}
	if most["VmRSS"] >= 25e6 {
		b.Errorf("the sidecar had %v bytes", most)
	}
}

// BenchmarkMaxMemory gives the peak of a proxy whose clients read 22 MiB of ConfigMaps, all at once.
func BenchmarkMaxMemory(b *testing.B) {
	namespace := plane.Namespace(b)
	for i := range 220 {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}, Data: map[string]string{"v": strings.Repeat("x", 105_000)}}
		_, err := plane.Client.CoreV1().ConfigMaps(namespace).Create(b.Context(), object, metav1.CreateOptions{})
		rig.Must(b, err)
	}
	measurePeaks(b, plane.Config(), "/api/v1/namespaces/"+namespace+"/configmaps", []int{64, 256},
		load{"24 lists", 24, "labelSelector=a!=%d", 0, 0},
		load{"24 slow lists", 24, "labelSelector=a!=%d", 50 * time.Millisecond, 0},
		load{"300 stuck lists", 300, "labelSelector=a!=%d", time.Hour, 20 * time.Second},
		load{"300 stuck watches", 300, "watch=1&labelSelector=a!=%d", time.Hour, 20 * time.Second},
		load{"200 watches of one object", 200, "watch=1&fieldSelector=metadata.name=c%d", 0, 20 * time.Second},
	)
}

// BenchmarkMaxMemoryAtScale has a made-up server, since a real one would be too slow.
func BenchmarkMaxMemoryAtScale(b *testing.B) {
	var served atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		serveManyEvents(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	b.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	config := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: authority}}
	measurePeaks(b, config, configMapsPath, []int{64}, load{"4 watches of 200000 objects", 4, "watch=1&labelSelector=a!=%d", 0, 20 * time.Second})
	measurePeaks(b, config, configMapsPath, []int{256}, load{"500 stuck busy watches", 500, "watch=1&resourceVersion=1&labelSelector=a!=%d", time.Hour, 20 * time.Second})
	if served.Load() == 0 {
		b.Error("no request has reached the server")
	}
}

// serveManyEvents answers a streaming list with 200,000 objects, and a watch with changes without end.
func serveManyEvents(w http.ResponseWriter, r *http.Request) {
	const event = `{"type":%q,"object":{"kind":"ConfigMap","apiVersion":"v1","metadata":{%s"resourceVersion":"%d"},"data":{"v":"%s"}}}` + "\n"
	w.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriterSize(w, 32<<10)
	switch query := r.URL.Query(); {
	case query.Has("sendInitialEvents"):
		for i := range 200_000 {
			fmt.Fprintf(out, event, "ADDED", fmt.Sprintf(`"name":"config-%d","uid":"00000000-0000-0000-0000-%012[1]d",`, i), i+1, "")
		}
		fmt.Fprintf(out, event, "BOOKMARK", `"annotations":{"k8s.io/initial-events-end":"true"},`, 200_000, "")
	case query.Get("resourceVersion") == "1":
		_ = http.NewResponseController(w).Flush() // It fails if the client has gone.
		time.Sleep(5 * time.Second)               // All watches open before any is busy.
		for version, value := 2, strings.Repeat("x", 20_000); r.Context().Err() == nil; version++ {
			fmt.Fprintf(out, event, "MODIFIED", `"name":"a",`, version, value)
		}
	}
	_ = cmp.Or(out.Flush(), http.NewResponseController(w).Flush()) // They fail if the client has gone.
	<-r.Context().Done()
}

// A load is requests that begin at once.
type load struct {
	name     string
	requests int
	query    string // %d is the number of the request
	pause    time.Duration
	lasts    time.Duration // if the requests do not end by themselves
}

// measurePeaks takes its limits in MiB.
func measurePeaks(b *testing.B, server *rest.Config, path string, limits []int, loads ...load) {
	b.Helper()
	for _, limit := range limits {
		for _, load := range loads {
			b.Run(fmt.Sprintf("%dMi/%s", limit, load.name), func(b *testing.B) {
				s := startSidecar(b, server, "--max-memory", fmt.Sprint(limit, "Mi"))
				ctx, cancel := context.WithTimeout(b.Context(), cmp.Or(load.lasts, time.Hour))
				defer cancel()
				var requests sync.WaitGroup
				for i := range load.requests {
					requests.Go(func() {
						err := s.read(ctx, path+"?"+fmt.Sprintf(load.query, i), load.pause)
						if err != nil && ctx.Err() == nil && load.pause != time.Hour {
							b.Error(err)
						}
					})
				}
				requests.Wait()
				peak := resident(b, s.Process, "VmHWM") >> 20
				if b.ReportMetric(float64(peak), "peak-MiB"); peak >= limit {
					b.Errorf("the peak is %d MiB", peak)
				}
			})
		}
	}
}
