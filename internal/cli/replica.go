package cli

import (
	"bytes"
	"encoding/json"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/support/health"
)

// A replica is what --listen shows with --leader-elect: the election, the watcher
// while there is one at work, and the counts of all its terms.
type replica struct {
	candidate *leader.Candidate
	standby   *standby

	mu      sync.Mutex
	working worker // nil between terms
	past    []steadywatch.Stats
	busy    steadywatch.BusyTime
}

// A worker is a [steadywatch.Watcher] of any type.
type worker interface {
	monitored
	BusyTime() steadywatch.BusyTime
}

// show shows w until done is called, and its counts from then on: what a term has
// found may not have been scraped yet.
func (r *replica) show(w worker) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.working = w
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.past, r.busy, r.working = addStats(r.past, w.Stats()), addBusy(r.busy, w.BusyTime()), nil
	}
}

func (r *replica) worker() worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.working
}

func (r *replica) Status() []steadywatch.Status {
	if w := r.worker(); w != nil {
		return w.Status()
	}
	return nil
}

func (r *replica) Stats() []steadywatch.Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.working == nil {
		return r.past
	}
	return addStats(r.past, r.working.Stats())
}

func (r *replica) BusyTime() steadywatch.BusyTime {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.working == nil {
		return r.busy
	}
	return addBusy(r.busy, r.working.BusyTime())
}

func (r *replica) collectors(name string) []prometheus.Collector {
	labels := prometheus.Labels{"watcher": name, "lease": r.candidate.Status().Lease}
	gauge := func(name, help string, holds func() bool) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 {
			if holds() {
				return 1
			}
			return 0
		})
	}
	return []prometheus.Collector{
		gauge("steadywatch_leader", "1 while this replica leads, and 0 while it stands by.",
			func() bool { return r.candidate.Status().Leading }),
		gauge("steadywatch_standby_not_ready", "1 while this replica stands by and could not take over.",
			func() bool { return r.worker() == nil && len(r.standby.obstacles()) > 0 }),
	}
}

func (r *replica) Handler() http.Handler {
	standby := health.Handler(func() []string { return nil }, r.standby.obstacles)
	routes := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if working := r.worker(); working != nil {
			working.Handler().ServeHTTP(w, req)
		} else {
			standby.ServeHTTP(w, req)
		}
	})
	mux := http.NewServeMux()
	mux.Handle("/", routes)
	mux.HandleFunc("GET /statusz", func(w http.ResponseWriter, req *http.Request) {
		// The library knows of no election, so its report is added to.
		var report struct {
			Election leader.Status `json:"election"`
			health.Report
		}
		held := heldBody{ResponseWriter: w}
		routes(&held, req)
		if err := json.Unmarshal(held.body.Bytes(), &report.Report); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		report.Election = r.candidate.Status()
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(report) // It fails only if the client has gone.
	})
	return mux
}

type heldBody struct {
	http.ResponseWriter
	body bytes.Buffer
}

func (h *heldBody) Write(p []byte) (int, error) { return h.body.Write(p) }
