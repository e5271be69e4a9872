package limits_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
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

func startSidecar(b *testing.B, flags ...string) sidecar {
	b.Helper()
	dir := b.TempDir()
	p := start(b, plane.Config(), append([]string{"proxy", "--dir", dir, "--listen", "127.0.0.1:0"}, flags...)...)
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
	s := startSidecar(b, "--expect", "configmaps")
	var watches sync.WaitGroup
	b.Cleanup(watches.Wait)
	for _, resource := range []string{"configmaps", "secrets", "services", "serviceaccounts", "pods"} {
		path := "/api/v1/namespaces/" + namespace + "/" + resource
		rig.Must(b, s.read(b.Context(), path, 0))
		watches.Go(func() {
			for s.read(b.Context(), path+"?watch=1&allowWatchBookmarks=true&timeoutSeconds=60", 0) == nil {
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
	loads := []struct {
		name     string
		requests int
		query    string // %d is the number of the request
		pause    time.Duration
		lasts    time.Duration // if the requests do not end by themselves
	}{
		{"24 lists", 24, "labelSelector=a!=%d", 0, 0},
		{"24 slow lists", 24, "labelSelector=a!=%d", 50 * time.Millisecond, 0},
		{"300 stuck lists", 300, "labelSelector=a!=%d", time.Hour, 20 * time.Second},
		{"300 stuck watches", 300, "watch=1&labelSelector=a!=%d", time.Hour, 20 * time.Second},
		{"200 watches of one object", 200, "watch=1&fieldSelector=metadata.name=c%d", 0, 20 * time.Second},
	}
	for _, limit := range []int{64, 256} {
		for _, load := range loads {
			b.Run(fmt.Sprintf("%dMi/%s", limit, load.name), func(b *testing.B) {
				s := startSidecar(b, "--max-memory", fmt.Sprint(limit, "Mi"))
				ctx, cancel := context.WithTimeout(b.Context(), cmp.Or(load.lasts, time.Hour))
				defer cancel()
				var requests sync.WaitGroup
				for i := range load.requests {
					requests.Go(func() {
						err := s.read(ctx, "/api/v1/namespaces/"+namespace+"/configmaps?"+fmt.Sprintf(load.query, i), load.pause)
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
