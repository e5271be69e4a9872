package ctrlcache

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/metrics"
)

// registerMetrics takes the first name that is free: ctrlcache, ctrlcache-2 and so on.
func (c *healedCache) registerMetrics() (unregister func(), _ error) {
	registry := ctrlmetrics.Registry
	for name, n := "ctrlcache", 2; ; name, n = "ctrlcache-"+strconv.Itoa(n), n+1 {
		collector := collector{metrics.NewCollector(name, measured{c.healer, c}), c, prometheus.NewDesc(
			"steadywatch_kinds", "1 for the state that a kind of the cache is in, and 0 for the others.",
			[]string{"kind", "state"}, prometheus.Labels{"watcher": name},
		)}
		err := registry.Register(collector)
		if err == nil {
			return func() { registry.Unregister(collector) }, nil
		}
		if _, taken := errors.AsType[prometheus.AlreadyRegisteredError](err); !taken {
			return nil, fmt.Errorf("register the cache's metrics: %w", err)
		}
	}
}

// collector adds the states of kinds to the metrics of a Healer.
type collector struct {
	healer prometheus.Collector
	cache  *healedCache
	kinds  *prometheus.Desc
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	c.healer.Describe(out)
	out <- c.kinds
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.healer.Collect(out)
	for _, s := range c.cache.status() {
		for _, state := range states {
			var value float64
			if state == s.State {
				value = 1
			}
			m, err := prometheus.NewConstMetric(c.kinds, prometheus.GaugeValue, value, nameOf(s.Kind), string(state))
			if err != nil {
				m = prometheus.NewInvalidMetric(c.kinds, err)
			}
			out <- m
		}
	}
}

// measured is a Healer that also has a stream for each informer that fails by itself, as after
// a 403. The alert for streams that are not live then covers it.
type measured struct {
	*steadywatch.Healer
	cache *healedCache
}

func (m measured) Status() []steadywatch.Status {
	streams := m.Healer.Status()
	for _, i := range m.cache.all() {
		s := i.state.Load()
		failing := steadywatch.Status{Name: nameOf(i.kind), Err: s.anyFailure(nil)}
		if s.running != nil {
			failing.Resource = s.running.mapping.Resource
		}
		counted := func(s steadywatch.Status) bool {
			return !s.Live && !s.Resource.Empty() && s.Resource == failing.Resource
		}
		if failing.Err != nil && !slices.ContainsFunc(streams, counted) {
			streams = append(streams, failing)
		}
	}
	return streams
}
