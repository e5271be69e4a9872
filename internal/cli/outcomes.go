package cli

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/expr"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// A mishap is something other than a plain delivery that can become of an event.
// Each is a counter, and a gauge with the time of the last for alerts to read.
type mishap struct{ name, last, help string }

var (
	setAside = &mishap{"steadywatch_dead_letters_total", "steadywatch_last_dead_letter_timestamp_seconds", "Events that were set aside in the dead-letter file."}

	expressionFailed = &mishap{
		"steadywatch_expression_failures_total", "steadywatch_last_expression_failure_timestamp_seconds",
		"Evaluations of --when, --on-change or --filter that failed.",
	}

	// These are counted for each resource.
	mishaps = []*mishap{bodyOmitted, setAside}
)

// outcomes counts what has become of the events, in all terms. The library cannot:
// the handler also returns nil for an event that is filtered out, set aside, or in
// a batch that has yet to be sent. The zero value is ready.
type outcomes struct {
	mu         sync.Mutex
	byResource map[schema.GroupResource]outcome
}

type outcome struct {
	acknowledged map[steadywatch.EventType]uint64
	mishaps      map[*mishap]occurrences
}

type occurrences struct {
	count uint64
	last  time.Time
}

// collector exposes what read yields: the occurrences of m under each value of the labels.
func (m *mishap) collector(watcher string, labels []string, read func(yield func(o occurrences, values ...string))) prometheus.Collector {
	count := prometheus.NewDesc(m.name, m.help, labels, prometheus.Labels{"watcher": watcher})
	last := prometheus.NewDesc(m.last, "When "+m.name+" last increased, or 0.", labels, prometheus.Labels{"watcher": watcher})
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		read(func(o occurrences, values ...string) {
			out <- prometheus.MustNewConstMetric(count, prometheus.CounterValue, float64(o.count), values...)
			out <- prometheus.MustNewConstMetric(last, prometheus.GaugeValue, float64(max(o.last.UnixMilli(), 0))/1000, values...)
		})
	})
}

// of needs o.mu.
func (o *outcomes) of(resource schema.GroupResource) outcome {
	counts, ok := o.byResource[resource]
	if !ok {
		if o.byResource == nil {
			o.byResource = map[schema.GroupResource]outcome{}
		}
		counts = outcome{map[steadywatch.EventType]uint64{}, map[*mishap]occurrences{}}
		o.byResource[resource] = counts
	}
	return counts
}

func (o *outcomes) acknowledge(e *output.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.of(e.Resource.GroupResource()).acknowledged[e.Type]++
}

func (o *outcomes) add(m *mishap, e *output.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	counts := o.of(e.Resource.GroupResource()).mishaps
	counts[m] = occurrences{counts[m].count + 1, time.Now()}
}

// withOutcomes is what follow shows on --listen.
type withOutcomes struct {
	worker
	outcomes *outcomes
}

func (w withOutcomes) Stats() []steadywatch.Stats {
	all := slices.Clone(w.worker.Stats())
	w.outcomes.mu.Lock()
	defer w.outcomes.mu.Unlock()
	for i, s := range all {
		all[i].Events = maps.Clone(w.outcomes.of(s.Resource).acknowledged)
	}
	return all
}

func (w withOutcomes) collectors(name string) (all []prometheus.Collector) {
	if r, ok := w.worker.(*replica); ok {
		all = r.collectors(name)
	}
	for _, m := range mishaps {
		all = append(all, m.collector(name, []string{"resource"}, func(yield func(occurrences, ...string)) {
			for _, s := range w.worker.Stats() { // So each resource has a series before it counts.
				w.outcomes.mu.Lock()
				o := w.outcomes.of(s.Resource).mishaps[m]
				w.outcomes.mu.Unlock()
				yield(o, s.Resource.String())
			}
		}))
	}
	return append(all, expressionFailed.collector(name, nil, func(yield func(occurrences, ...string)) {
		count, last := expr.Failures()
		yield(occurrences{count, last})
	}))
}
