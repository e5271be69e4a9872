package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadywatch/steadywatch"
)

// unprotected describes the metrics that only a Healer has. A client that does not get
// through has named no resource, so they have no such label.
type unprotected struct{ now, total *prometheus.Desc }

func newUnprotected(watcher prometheus.Labels) unprotected {
	return unprotected{
		prometheus.NewDesc("steadywatch_unprotected", "Open watches that are not healed, expected resources that are not found, and recent causes for which a client did not get through.", nil, watcher),
		prometheus.NewDesc("steadywatch_unprotected_total", "Watches passed on unhealed, expected resources that were not found, and clients that did not get through, by cause.", []string{"cause"}, watcher),
	}
}

// collect returns the streams that are left for the other metrics.
func (u unprotected) collect(out chan<- prometheus.Metric, all []steadywatch.Status, counts map[string]uint64) (streams []steadywatch.Status) {
	for _, s := range all {
		if s.State != steadywatch.Unprotected {
			streams = append(streams, s)
		}
	}
	m, err := prometheus.NewConstMetric(u.now, prometheus.GaugeValue, float64(len(all)-len(streams)))
	series{out: out}.send(u.now, m, err)
	for cause, n := range counts {
		m, err := prometheus.NewConstMetric(u.total, prometheus.CounterValue, float64(n), cause)
		series{out: out}.send(u.total, m, err)
	}
	return streams
}
