package cli

import (
	"bytes"
	"encoding/json"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/health"
	"github.com/steadywatch/steadywatch/internal/leader"
)

// A replica is what --listen shows with --leader-elect: the election, and the
// watcher while there is one at work.
type replica struct {
	candidate *leader.Candidate
	working   atomic.Pointer[monitored]
}

func (r *replica) Status() []steadywatch.Status {
	if w := r.working.Load(); w != nil {
		return (*w).Status()
	}
	return nil
}

func (r *replica) Stats() []steadywatch.Stats {
	if w := r.working.Load(); w != nil {
		return (*w).Stats()
	}
	return nil
}

func (r *replica) collector(name string) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "steadywatch_leader",
		Help:        "1 while this replica leads, and 0 while it stands by.",
		ConstLabels: prometheus.Labels{"watcher": name, "lease": r.candidate.Status().Lease},
	}, func() float64 {
		if r.candidate.Status().Leading {
			return 1
		}
		return 0
	})
}

func (r *replica) Handler() http.Handler {
	standby := health.Handler(func() []string { return nil }, r.leaseTrouble)
	routes := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if working := r.working.Load(); working != nil {
			(*working).Handler().ServeHTTP(w, req)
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

// leaseTrouble keeps a standby that could not take over from being ready.
func (r *replica) leaseTrouble() []health.Stream {
	s := r.candidate.Status()
	if s.Error == "" {
		return nil
	}
	return []health.Stream{{Name: "Lease " + s.Lease, State: string(steadywatch.BackingOff), Error: s.Error}}
}

type heldBody struct {
	http.ResponseWriter
	body bytes.Buffer
}

func (h *heldBody) Write(p []byte) (int, error) { return h.body.Write(p) }
