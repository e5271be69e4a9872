package command_test

import (
	"net/http"
	"os"
	"path"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/bench/replay"
	"github.com/steadywatch/steadywatch/test/rig"
)

// serveBacklog serves Leases. The next watch after a list finds as many
// changes as have been stored in backlog.
func serveBacklog(b *testing.B, objects int, backlog *atomic.Int64) *rest.Config {
	b.Helper()
	server := replay.New(0)
	server.Reset("leases", objects)
	server.Sorted = true
	listener, ca := replay.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case path.Base(r.URL.Path) != "leases", query.Has("sendInitialEvents"), query.Get("limit") == "1":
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

// BenchmarkStart times a process that opens a million saved objects, prints one
// new event, saves that and exits.
func BenchmarkStart(b *testing.B) {
	var backlog atomic.Int64
	j := newJob(b, serveBacklog(b, 1_000_000, &backlog), "leases", "-A", "-o=json", "--state=state", "--skip-existing")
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
