// Package metrics gives a watcher's status and counts to Prometheus. It stands
// apart so that the root package does not import the Prometheus client.
//
// Every series has the labels watcher and resource, and none has a namespace or
// an object's name, so their number does not grow with the cluster. All of a
// resource's series exist, at 0, from the moment it is known. docs/operating.md
// lists them, with alert rules.
package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/steadywatch/steadywatch"
)

// Source is what is measured, such as a [steadywatch.Watcher] or a
// [steadywatch.Healer]. Its methods are called once for each scrape, from any
// goroutine.
type Source interface {
	Status() []steadywatch.Status
	Stats() []steadywatch.Stats
}

// NewCollector returns a collector that reads source at each scrape. name is the
// value of the label watcher: collectors with different names can share a
// registry.
func NewCollector(name string, source Source) prometheus.Collector {
	c := &collector{source: source}
	for _, f := range families {
		labels := []string{"resource"}
		if f.label != "" {
			labels = append(labels, f.label)
		}
		c.descs = append(c.descs, prometheus.NewDesc(f.name, f.help, labels, prometheus.Labels{"watcher": name}))
	}
	return c
}

type collector struct {
	source Source
	descs  []*prometheus.Desc // of families, in order

	mu       sync.Mutex
	unproven map[string]time.Time // when a scrape first saw the resource with no proof of life
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	resources := summarize(c.source.Status(), c.source.Stats())
	c.measureSilence(resources)
	for name, r := range resources {
		for i, f := range families {
			f.collect(series{out: out, desc: c.descs[i], resource: name}, r)
		}
	}
}

// measureSilence counts from the oldest proof of life. A resource that has had
// none must not look as if it had just had one, so it counts from the first scrape.
func (c *collector) measureSilence(resources map[string]*resource) {
	c.mu.Lock()
	defer c.mu.Unlock()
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
