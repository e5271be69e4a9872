package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// A family is one metric. Dashboards and alerts depend on its name and labels,
// so they never change.
type family struct {
	name, help string
	label      string // beside watcher and resource, if any
	collect    func(series, *resource)
}

var families = []family{
	{
		name: "steadywatch_streams", label: "live", help: "Streams, by whether they are live. A resource that is not resolved yet is one that is not.",
		collect: func(s series, r *resource) {
			s.gauge(float64(r.live), "true")
			s.gauge(float64(r.notLive), "false")
		},
	},
	{
		name: "steadywatch_silence_seconds", help: "Time since the last proof of life, of the stream that has gone longest without one.",
		collect: func(s series, r *resource) { s.gauge(r.silence.Seconds()) },
	},
	{
		name: "steadywatch_objects", help: "Objects in the selection.",
		collect: func(s series, r *resource) { s.gauge(float64(r.objects)) },
	},
	{
		name: "steadywatch_events_total", label: "type", help: "Events that the handler has acknowledged, by type.",
		collect: func(s series, r *resource) { counters(s, r.Events, eventTypes) },
	},
	{
		name: "steadywatch_reconnects_total", label: "cause", help: "Lists and watches that had to be made again, by cause.",
		collect: func(s series, r *resource) { counters(s, r.Reconnects, causes) },
	},
	{
		name: "steadywatch_relists_total", help: "Complete lists after a stream's first.",
		collect: func(s series, r *resource) { s.counter(r.Relists) },
	},
	{
		name: "steadywatch_stalls_total", help: "Requests given up for lack of progress.",
		collect: func(s series, r *resource) { s.counter(r.Reconnects[string(api.Stalled)]) },
	},
	{
		name: "steadywatch_rollbacks_total", help: "Times that a stream found the server to have gone back in time.",
		collect: func(s series, r *resource) { s.counter(r.Rollbacks) },
	},
	{
		name: "steadywatch_last_rollback_timestamp_seconds", help: "When a scrape first showed the last rollback, or 0.",
		collect: func(s series, r *resource) { s.lastIncrease(r.Rollbacks) },
	},
	{
		name: "steadywatch_audits_total", help: "Completed audits.",
		collect: func(s series, r *resource) { s.counter(r.Audits) },
	},
	{
		name: "steadywatch_audit_failures_total", help: "Audits that could not be completed.",
		collect: func(s series, r *resource) { s.counter(r.AuditFailures) },
	},
	{
		name: "steadywatch_audit_repairs_total", help: "Objects that an audit found to differ from the server.",
		collect: func(s series, r *resource) { s.counter(r.AuditRepairs) },
	},
	{
		name: "steadywatch_last_audit_repair_timestamp_seconds", help: "When a scrape first showed the last repair by an audit, or 0.",
		collect: func(s series, r *resource) { s.lastIncrease(r.AuditRepairs) },
	},
	{
		name: "steadywatch_abandoned_watches_total", help: "Watches that the client of a proxy or a Healer did not open again.",
		collect: func(s series, r *resource) { s.counter(r.Abandoned) },
	},
	{
		name: "steadywatch_last_abandoned_watch_timestamp_seconds", help: "When a scrape first showed the last abandoned watch, or 0.",
		collect: func(s series, r *resource) { s.lastIncrease(r.Abandoned) },
	},
	{
		name: "steadywatch_handler_duration_seconds", help: "Time spent in calls of the handler that have returned.",
		collect: func(s series, r *resource) {
			s.send(prometheus.NewConstSummary(s.desc, r.HandlerCalls, r.HandlerTime.Seconds(), nil, s.resource))
		},
	},
	{
		name: "steadywatch_handler_retries_total", help: "Calls of the handler with an event that it had been given before.",
		collect: func(s series, r *resource) { s.counter(r.HandlerRetries) },
	},
}

// These values have a series before they first occur: increase() does not see a
// counter that starts at 1.
var (
	eventTypes = []steadywatch.EventType{steadywatch.Added, steadywatch.Modified, steadywatch.Deleted, steadywatch.Synced}

	causes = []string{
		string(api.Unreachable), string(api.Broken), string(api.Closed), string(api.Malformed), string(api.Stalled),
		string(api.Expired), string(api.Behind), string(api.Throttled), string(api.Unauthorized), string(api.Forbidden),
		string(api.NotFound), string(api.Unsupported), string(api.Invalid), string(api.ServerError),
	}
)

// series sends the samples of one family for one resource.
type series struct {
	out       chan<- prometheus.Metric
	desc      *prometheus.Desc
	resource  string
	increases map[string]increase // of this family, by resource
}

// An increase is a count, and when it was first seen.
type increase struct {
	count uint64
	at    float64 // in Unix time
}

// lastIncrease sends the time at which a scrape first saw count. A rare event
// needs that beside its counter: increase() misses what was counted before the
// first scrape, and a restart that comes back to the same count.
func (s series) lastIncrease(count uint64) {
	if count > 0 && count != s.increases[s.resource].count {
		s.increases[s.resource] = increase{count, float64(time.Now().UnixMilli()) / 1000}
	}
	s.gauge(s.increases[s.resource].at)
}

func (s series) gauge(value float64, label ...string) { s.sample(prometheus.GaugeValue, value, label) }

func (s series) counter(value uint64, label ...string) {
	s.sample(prometheus.CounterValue, float64(value), label)
}

func (s series) sample(kind prometheus.ValueType, value float64, label []string) {
	s.send(prometheus.NewConstMetric(s.desc, kind, value, append([]string{s.resource}, label...)...))
}

// send makes a bad label an error of the scrape, and not a panic of the program.
func (s series) send(m prometheus.Metric, err error) {
	if err != nil {
		m = prometheus.NewInvalidMetric(s.desc, err)
	}
	s.out <- m
}

// counters sends one counter for each key that is known or counted.
func counters[K ~string](s series, counts map[K]uint64, known []K) {
	for _, key := range known {
		s.counter(counts[key], string(key))
	}
	for key, n := range counts {
		if !slices.Contains(known, key) {
			s.counter(n, string(key))
		}
	}
}
