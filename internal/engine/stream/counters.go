package stream

import (
	"maps"
	"sync"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Counts says how often things have gone wrong, and been checked.
type Counts struct {
	Failures                                                map[api.Cause]uint64
	Relists, Rollbacks, Audits, AuditRepairs, AuditFailures uint64
}

// Counters gathers the counts of any number of streams. The zero value is ready.
type Counters struct {
	mu     sync.Mutex
	counts Counts
}

// Snapshot returns a copy.
func (c *Counters) Snapshot() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	counts.Failures = maps.Clone(counts.Failures)
	return counts
}

func (c *Counters) add(change func(*Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.counts)
}

// Failed counts a request that has to be made again.
func (c *Counters) Failed(cause api.Cause) {
	c.add(func(c *Counts) {
		if c.Failures == nil {
			c.Failures = map[api.Cause]uint64{}
		}
		c.Failures[cause]++
	})
}
