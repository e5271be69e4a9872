package mirror

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/support/health"
)

// Status returns that of all streams.
func (m *Mirror) Status() (all []steadywatch.Status) {
	for _, w := range m.watchers {
		all = append(all, w.Status()...)
	}
	return all
}

// Stats returns the sums for each resource.
func (m *Mirror) Stats() (all []steadywatch.Stats) {
	for _, w := range m.watchers {
		all = rule.AddStats(all, w.Stats())
	}
	return all
}

func (m *Mirror) report() (all health.Report) {
	for _, w := range m.watchers {
		r := w.Handler().(health.Routes).Report()
		all.Problems, all.Streams = append(all.Problems, r.Problems...), append(all.Streams, r.Streams...)
	}
	return all
}

// Handler serves the routes of [steadywatch.Watcher.Handler], with one more entry for the files.
// /healthz is /readyz, under the name that k8s-sidecar has for it.
func (m *Mirror) Handler() http.Handler {
	routes := health.Handler(func() []string { return m.report().Problems }, func() []health.Stream {
		files := health.Stream{Name: "the folder", State: "mirroring", Live: true, Synced: true}
		if r := m.worst(); r != nil {
			files.Live, files.Synced, files.Error = false, false, r.err.Error()
		}
		return append(m.report().Streams, files)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = strings.Replace(r.URL.Path, "/healthz", "/readyz", 1)
		routes.ServeHTTP(w, r)
	})
}

// Metrics sends those that a watcher has not.
func (m *Mirror) Metrics(out chan<- prometheus.Metric) {
	m.mu.Lock()
	clashes, refused, pending, counts := 0, 0, len(m.pending), m.counts
	for _, f := range m.files {
		clashes += len(f.losers)
	}
	for _, s := range m.objects {
		refused += s.refused
	}
	m.mu.Unlock()
	send := func(name, help string, kind prometheus.ValueType, value int) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, prometheus.Labels{"watcher": "mirror"}), kind, float64(value))
	}
	send("steadywatch_mirror_pending_files", "Files that are not up to date.", prometheus.GaugeValue, pending)
	send("steadywatch_mirror_clashes", "Keys that have lost their path to another object.", prometheus.GaugeValue, clashes)
	send("steadywatch_mirror_refused_keys", "Keys whose path or URL is not allowed.", prometheus.GaugeValue, refused)
	send("steadywatch_mirror_reloads_total", "Reloads that succeeded.", prometheus.CounterValue, counts.reloads)
	send("steadywatch_mirror_reload_failures_total", "Attempts to reload that failed.", prometheus.CounterValue, counts.failedReloads)
}
