package rule

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// outcomes counts what happened to one resource's events. The library cannot: the
// handler also returns nil for an event that is filtered out, set aside, or in a
// batch that is not yet sent.
type outcomes struct {
	arrived                    map[steadywatch.EventType]uint64
	deadLetters, omittedBodies counter
}

// A counter also has the time of its last increase, for alerts to read.
type counter struct{ count, lastMilli atomic.Int64 }

func (c *counter) add() {
	c.lastMilli.Store(time.Now().UnixMilli())
	c.count.Add(1)
}

// outcomesOf needs m.mu.
func (m *Monitor) outcomesOf(resource schema.GroupResource) *outcomes {
	o := m.outcomes[resource]
	if o == nil {
		o = &outcomes{arrived: map[steadywatch.EventType]uint64{}}
		m.outcomes[resource] = o
	}
	return o
}

func (m *Monitor) countArrived(e *output.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outcomesOf(e.Resource.GroupResource()).arrived[e.Type]++
}

func (m *Monitor) counters(resource schema.GroupResource) *outcomes {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.outcomesOf(resource)
}

// Collector returns the metrics that a rule has and a watcher has not. name is the
// value of the label watcher.
func (m *Monitor) Collector(name string) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		send := func(metric, help string, kind prometheus.ValueType, value float64, labels prometheus.Labels) {
			labels["watcher"] = name
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metric, help, nil, labels), kind, value)
		}
		sendCounter := func(c *counter, total, last, help string, labels prometheus.Labels) {
			send(total, help, prometheus.CounterValue, float64(c.count.Load()), labels)
			send(last, "When "+total+" last increased, or 0.", prometheus.GaugeValue, float64(c.lastMilli.Load())/1000, labels)
		}
		sendCounter(m.failures, "steadywatch_expression_failures_total", "steadywatch_last_expression_failure_timestamp_seconds",
			"Evaluations of --when, --on-change or --filter that failed.", prometheus.Labels{})
		for _, s := range m.Stats() { // So each resource has a series before it counts.
			o, labels := m.counters(s.Resource), prometheus.Labels{"resource": s.Resource.String()}
			sendCounter(&o.deadLetters, "steadywatch_dead_letters_total", "steadywatch_last_dead_letter_timestamp_seconds",
				"Events that were set aside in the dead-letter file.", labels)
			sendCounter(&o.omittedBodies, "steadywatch_nats_bodies_omitted_total", "steadywatch_last_nats_body_omitted_timestamp_seconds",
				"Events that were too large for NATS, and were published without their body.", labels)
		}
		if m.standby != nil {
			election, one := m.standby.election(), map[bool]float64{true: 1}
			labels, notReady := prometheus.Labels{"lease": election.Lease}, m.watcher() == nil && len(m.standby.problems()) > 0
			send("steadywatch_leader", "1 while this replica leads, and 0 while it stands by.", prometheus.GaugeValue, one[election.Leading], labels)
			send("steadywatch_standby_not_ready", "1 while this replica stands by and could not take over.", prometheus.GaugeValue, one[notReady], labels)
		}
	})
}
