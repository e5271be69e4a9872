package mirror

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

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

// unready says why the files may differ from what the streams have delivered.
func (m *Mirror) unready() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.synced {
		return errors.New("the first lists are not complete")
	}
	for path, r := range m.pending {
		if !errors.Is(r.err, errDownload) {
			return fmt.Errorf("%s is not up to date: %w", path, r.err)
		}
	}
	return nil
}

// Handler serves the routes of [steadywatch.Watcher.Handler], with one more entry for the files.
// /healthz is /readyz under the name that k8s-sidecar has for it.
func (m *Mirror) Handler() http.Handler {
	report := func() (all health.Report) {
		for _, w := range m.watchers {
			r := w.Handler().(health.Routes).Report()
			all.Problems, all.Streams = slices.Concat(all.Problems, r.Problems), slices.Concat(all.Streams, r.Streams)
		}
		return all
	}
	routes := health.Handler(func() []string { return report().Problems }, func() []health.Stream {
		streams, files := report().Streams, health.Stream{Name: "the folder", State: "mirroring", Live: true, Synced: true}
		if err := m.unready(); err != nil {
			files.Live, files.Synced, files.Error = false, false, err.Error()
		}
		return append(streams, files)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" {
			r = r.Clone(r.Context())
			r.URL.Path = "/readyz"
		}
		routes.ServeHTTP(w, r)
	})
}

// Collector returns the metrics that a watcher has not.
func (m *Mirror) Collector() prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		m.mu.Lock()
		var clashes, refused int
		for _, f := range m.files {
			clashes += len(f.losers)
		}
		for _, s := range m.objects {
			refused += s.refused
		}
		files, pending, counts := len(m.files), len(m.pending), m.counts
		m.mu.Unlock()
		send := func(name, help string, kind prometheus.ValueType, value float64) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("steadywatch_mirror_"+name, help, nil, prometheus.Labels{"watcher": "mirror"}), kind, value)
		}
		send("files", "Paths that objects claim.", prometheus.GaugeValue, float64(files))
		send("pending_files", "Files that are not up to date.", prometheus.GaugeValue, float64(pending))
		send("clashes", "Keys that have lost their path to another object.", prometheus.GaugeValue, float64(clashes))
		send("refused_keys", "Keys whose path or URL is not allowed.", prometheus.GaugeValue, float64(refused))
		send("reloads_total", "Reloads that succeeded.", prometheus.CounterValue, float64(counts.reloads))
		send("reload_failures_total", "Attempts to reload that failed.", prometheus.CounterValue, float64(counts.failedReloads))
	})
}
