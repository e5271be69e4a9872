package limits_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

var mirrorIdle = flag.Duration("mirror-idle", time.Minute, "how long BenchmarkMirror leaves the mirror idle")

// BenchmarkMirror mirrors 1,000 ConfigMaps of 50 KB, changes some, loses the folder, and is then idle.
func BenchmarkMirror(b *testing.B) {
	const objects, size, changes = 1000, 50_000, 200
	namespace, dir := plane.Namespace(b), filepath.Join(b.TempDir(), "files")
	client := plane.Client.CoreV1().ConfigMaps(namespace)
	object := func(i int, letter string) *corev1.ConfigMap {
		name := fmt.Sprint("dashboard-", i)
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{name: strings.Repeat(`{"`+letter+`":"b"},`, size/10)}}
	}
	for i := range objects {
		testkit.Value(client.Create(b.Context(), object(i, "a"), metav1.CreateOptions{}))
	}
	secondsUntilFull := func() float64 {
		began := time.Now()
		rig.Await(b, func() error {
			if files, _ := filepath.Glob(dir + "/dashboard-*"); len(files) < objects {
				return fmt.Errorf("%d files", len(files))
			}
			return nil
		})
		return time.Since(began).Seconds()
	}
	var bodyLists atomic.Int64
	upstream := plane.Config()
	upstream.Wrap(func(next http.RoundTripper) http.RoundTripper { return listCounter{next, &bodyLists} })
	proxy := rig.NewProxy(b, upstream, faults.Options{})
	// An audit is due in every idle time, as it is in every hour by default.
	p := start(b, proxy.Config(), "mirror", "configmaps", "-n", namespace, "--dir", dir, "--listen", "127.0.0.1:0", "--audit-every", (*mirrorIdle / 2).String())
	b.ReportMetric(secondsUntilFull(), "start-s")

	var delays []float64
	for i := range changes {
		changed, began := object(i, "c"), time.Now()
		testkit.Value(client.Update(b.Context(), changed, metav1.UpdateOptions{}))
		for testkit.Read(b, filepath.Join(dir, changed.Name)) != changed.Data[changed.Name] {
			time.Sleep(200 * time.Microsecond)
		}
		delays = append(delays, float64(time.Since(began).Microseconds())/1000)
	}
	slices.Sort(delays)
	b.ReportMetric(delays[changes/2], "change-median-ms")
	b.ReportMetric(delays[changes-1], "change-max-ms")

	rig.Must(b, os.Rename(dir, dir+"-lost"))
	b.ReportMetric(secondsUntilFull(), "repair-s")

	idle, before := time.Now(), bodyLists.Load()
	time.Sleep(*mirrorIdle)
	replays := proxy.Matching(idle, func(r faults.Request) bool { return r.NewestChange != "" })
	b.ReportMetric(float64(bodyLists.Load()-before+int64(len(replays))), "idle-requests-with-bodies")
	b.ReportMetric(float64(resident(b, p, "VmRSS"))/1e6, "idle-MB")
	b.ReportMetric(float64(resident(b, p, "VmHWM"))/1e6, "peak-MB")
	b.ReportMetric(0, "ns/op")
}

// listCounter counts the lists that ask for more than metadata.
type listCounter struct {
	next  http.RoundTripper
	count *atomic.Int64
}

func (c listCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	if q := r.URL.Query(); (!q.Has("watch") || q.Has("sendInitialEvents")) && !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
		c.count.Add(1)
	}
	return c.next.RoundTrip(r)
}
