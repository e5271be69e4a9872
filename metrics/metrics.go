// Package metrics gives a watcher's status and counts to Prometheus. It is a
// separate package so that the root package does not import the Prometheus client.
//
// No series has a namespace or an object's name, so their number does not grow
// with the cluster. All of a resource's series exist, at 0, from the moment it is
// known. docs/reference/metrics-and-logs.md lists them, and deploy/alerts.yaml has alert rules.
package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadywatch/steadywatch"
)

// Source is what is measured, such as a [steadywatch.Watcher] or a
// [steadywatch.Healer]. Its methods are called once for each scrape, from any
// goroutine. So are [steadywatch.Watcher.BusyTime] and [steadywatch.Healer.Unprotected],
// if the source has them.
type Source interface {
	Status() []steadywatch.Status
	Stats() []steadywatch.Stats
}

// NewCollector returns a collector that reads source at each scrape. name is the
// value of the label watcher: collectors with different names can share a
// registry.
func NewCollector(name string, source Source) prometheus.Collector {
	watcher := prometheus.Labels{"watcher": name}
	busy := prometheus.NewDesc("steadywatch_busy_seconds_total",
		"Time spent in the handler, in Flush and in commits to the store, the calls in progress included.", []string{"in"}, watcher)
	return &collector{
		source: source, watcher: watcher, busy: busy, unprotected: newUnprotected(watcher),
		descs: map[string]*prometheus.Desc{}, increases: map[string]increase{},
	}
}

type collector struct {
	source      Source
	watcher     prometheus.Labels
	busy        *prometheus.Desc
	unprotected unprotected

	mu        sync.Mutex                  // held for a whole scrape, so that none sees older counts than the last
	descs     map[string]*prometheus.Desc // by metric
	increases map[string]increase         // by metric and resource
	unproven  map[string]time.Time        // when a scrape first saw the resource with no proof of life
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	out <- c.busy
	out <- c.unprotected.now
	out <- c.unprotected.total
	// Even a resource with no counts has every metric.
	prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { series{c, out, ""}.collect(new(resource)) }).Describe(out)
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	streams := c.source.Status()
	if source, ok := c.source.(interface{ Unprotected() map[string]uint64 }); ok {
		streams = c.unprotected.collect(out, streams, source.Unprotected())
	}
	resources := summarize(streams, c.source.Stats())
	c.measureSilence(resources)
	for name, r := range resources {
		series{c, out, name}.collect(r)
	}
	if source, ok := c.source.(interface{ BusyTime() steadywatch.BusyTime }); ok {
		busy := source.BusyTime()
		for in, spent := range map[string]time.Duration{"handler": busy.Handler, "flush": busy.Flush, "commit": busy.Commit} {
			m, err := prometheus.NewConstMetric(c.busy, prometheus.CounterValue, spent.Seconds(), in)
			series{out: out}.send(c.busy, m, err)
		}
	}
}

// measureSilence counts from the oldest proof of life. A resource that has had
// none must not look as if it had just had one, so it counts from the first scrape.
func (c *collector) measureSilence(resources map[string]*resource) {
	now, unproven := time.Now(), map[string]time.Time{}
	for name, r := range resources {
		switch {
		case !r.oldestProof.IsZero():
			r.silence = now.Sub(r.oldestProof)
		case r.notLive > 0:
			since, ok := c.unproven[name]
			if !ok {
				since = now
			}
			unproven[name], r.silence = since, now.Sub(since)
		}
	}
	c.unproven = unproven
}
