package command_test

import (
	"bufio"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A firehose serves Pods faster than a real server can. Versions 1 to pods
// create them, and each later one changes one of them.
type firehose struct {
	pods     int
	rest     string // of a Pod's JSON, after its identity
	revision atomic.Int64
}

func (f *firehose) start(b *testing.B) *rest.Config {
	b.Helper()
	mux := http.NewServeMux()
	mux.Handle("/", simapi.New())
	mux.Handle("/api/v1/pods", f)
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.StartTLS()
	b.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return &rest.Config{Host: server.URL, BearerToken: "any", TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

func (f *firehose) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query, revision := r.URL.Query(), int(f.revision.Load())
	w.Header().Set("Content-Type", "application/json")
	if !query.Has("watch") {
		if query.Get("limit") != "1" {
			<-r.Context().Done() // An audit runs beside the events, and is not measured.
		}
		fmt.Fprintf(w, `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"%d"},"items":[]}`, revision)
		return
	}

	out := bufio.NewWriterSize(w, 64<<10)
	defer out.Flush()
	if query.Has("sendInitialEvents") {
		f.send(r.Context(), out, "ADDED", 0, f.pods)
		fmt.Fprintf(out, `{"type":"BOOKMARK","object":{"kind":"Pod","apiVersion":"v1","metadata":{"resourceVersion":"%d",`+
			`"annotations":{"k8s.io/initial-events-end":"true"}}}}`+"\n", f.pods)
		return
	}
	from, _ := strconv.Atoi(query.Get("resourceVersion"))
	seconds, _ := strconv.Atoi(query.Get("timeoutSeconds"))
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	f.send(ctx, out, "MODIFIED", from, revision)
	if out.Flush() == nil && http.NewResponseController(w).Flush() == nil {
		<-ctx.Done()
	}
}

func (f *firehose) send(ctx context.Context, out *bufio.Writer, typ string, after, last int) {
	for version := after + 1; version <= last && ctx.Err() == nil; version++ {
		pod := (version - 1) % f.pods
		if version > f.pods {
			pod = pod * 7919 % f.pods // Changes are scattered over the file.
		}
		fmt.Fprintf(out, `{"type":%q,"object":{"kind":"Pod","apiVersion":"v1","metadata":{"name":"orders-6d8f7c9b54-%07d",`+
			`"namespace":"shop","uid":"b81e4d07-2c93-4a6f-8e15-%012d","resourceVersion":"%d"`, typ, pod, pod, version)
		_, _ = out.WriteString(f.rest) // An error ends ctx too.
	}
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
	pod, err := os.ReadFile("../testdata/pod.json")
	rig.Must(b, err)
	tail := string(pod[strings.Index(string(pod), `,"generation"`):])
	server := &firehose{pods: pods, rest: strings.TrimSpace(tail) + "}\n"}
	server.revision.Store(events)
	cfg := server.start(b)

	for _, variant := range []struct{ name, flags string }{{"without state", ""}, {"with state", "--state=state"}} {
		b.Run(variant.name, func(b *testing.B) {
			j := newJob(b, cfg, strings.Fields(fmt.Sprint("pods -A -o=json --exit-after=", events, " ", variant.flags))...)
			j.stdout = io.Discard
			var cpu time.Duration
			for b.Loop() {
				rig.Must(b, os.RemoveAll(filepath.Join(j.dir, "state")))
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
	server := &firehose{pods: 1_000_000, rest: "}}}\n"} // No body is saved, so none need be sent.
	server.revision.Store(int64(server.pods))
	j := newJob(b, server.start(b), "pods", "-A", "-o=json", "--state=state", "--skip-existing")
	cpuOf(j.start("--exit-on-sync"))

	var cpu time.Duration
	for b.Loop() {
		server.revision.Add(1)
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
