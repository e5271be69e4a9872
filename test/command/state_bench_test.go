package command_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/bench/replay"
	"github.com/steadywatch/steadywatch/test/rig"
)

// serveBacklog serves copies of a Pod. The next watch after a list finds as many
// changes as have been stored in backlog.
func serveBacklog(b *testing.B, pods int, pod corev1.Pod, backlog *atomic.Int64) *rest.Config {
	b.Helper()
	server := replay.New(pods, pod)
	server.Sorted = true
	listener, ca := replay.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case r.URL.Path != "/api/v1/pods", query.Has("sendInitialEvents"), query.Get("limit") == "1":
		case query.Has("watch"):
			server.Advance(int(backlog.Swap(0)), false)
		default:
			<-r.Context().Done() // An audit runs beside the events, and is not measured.
			return
		}
		server.ServeHTTP(w, r)
	}))
	b.Cleanup(listener.Close)
	return &rest.Config{Host: listener.URL, BearerToken: "any", TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

// cpuOf waits for a run to succeed, however long it takes.
func cpuOf(r *rig.Process) time.Duration {
	<-r.Done()
	state := r.Exits(0).Cmd.ProcessState
	return state.UserTime() + state.SystemTime()
}

// BenchmarkEvents times the whole process as it prints a list of 8.7 KB Pods, and
// then a backlog of changes to them, into a pipe.
func BenchmarkEvents(b *testing.B) {
	const pods, events = 20_000, 200_000
	var backlog atomic.Int64
	cfg := serveBacklog(b, pods, testkit.Value(replay.ReadPod("../testdata/pod.json")), &backlog)

	for _, variant := range []struct{ name, flags string }{{"without state", ""}, {"with state", "--state=state"}} {
		b.Run(variant.name, func(b *testing.B) {
			j := newJob(b, cfg, strings.Fields(fmt.Sprint("pods -A -o=json --exit-after=", events, " ", variant.flags))...)
			j.stdout = io.Discard
			var cpu time.Duration
			for b.Loop() {
				rig.Must(b, os.RemoveAll(filepath.Join(j.dir, "state")))
				backlog.Store(events - pods)
				cpu += cpuOf(j.start())
			}
			b.ReportMetric(float64(b.N*events)/b.Elapsed().Seconds(), "events/s")
			b.ReportMetric(float64(cpu.Microseconds())/float64(b.N*events), "cpu-µs/event")
		})
	}
}

// BenchmarkStart times a process that opens a million saved objects, prints one
// new event, saves that and exits.
func BenchmarkStart(b *testing.B) {
	// No body is saved, so none need be sent.
	pod := corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}}
	var backlog atomic.Int64
	j := newJob(b, serveBacklog(b, 1_000_000, pod, &backlog), "pods", "-A", "-o=json", "--state=state", "--skip-existing")
	cpuOf(j.start("--exit-on-sync"))

	var cpu time.Duration
	for b.Loop() {
		backlog.Store(1)
		cpu += cpuOf(j.start("--exit-after=1"))
	}
	if events := j.events(); len(events) != b.N || events[0].Type != "MODIFIED" || events[0].Inferred {
		b.Fatalf("the runs did not resume: %d events", len(events))
	}
	file, err := os.Stat(filepath.Join(j.dir, "state", "state.db"))
	rig.Must(b, err)
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/start")
	b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/start")
	b.ReportMetric(float64(file.Size())/1e6, "file-MB")
}
