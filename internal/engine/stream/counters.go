package stream

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Counts says what has happened to one resource. See steadywatch.Stats.
type Counts struct {
	Failures                                                      map[api.Cause]uint64
	Relists, Gaps, Rollbacks, Audits, AuditRepairs, AuditFailures uint64

	// The receiver of the streams counts these.
	Events                                  map[string]uint64 // by type
	Abandoned, HandlerCalls, HandlerRetries uint64
	HandlerTime                             time.Duration
}

// Counters holds the counts of any number of streams. Get one from a [CounterTable].
type Counters struct {
	mu     sync.Mutex
	counts Counts
}

// Add changes the counts under a lock.
func (c *Counters) Add(change func(*Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.counts)
}

// Failed counts a request that has to be made again.
func (c *Counters) Failed(cause api.Cause) { c.Add(func(c *Counts) { c.Failures[cause]++ }) }

// CounterTable has the counters of each resource. The zero value is ready.
type CounterTable struct {
	Limit int // if not zero, further resources are counted together as "other"

	mu         sync.Mutex
	byResource map[schema.GroupResource]*Counters
}

// Of returns the same counters for the same resource.
func (t *CounterTable) Of(resource schema.GroupResource) *Counters {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byResource[resource]; c != nil {
		return c
	}
	if t.byResource == nil {
		t.byResource = map[schema.GroupResource]*Counters{}
	} else if t.Limit > 0 && len(t.byResource) >= t.Limit {
		resource = schema.GroupResource{Resource: "other"}
	}
	if t.byResource[resource] == nil {
		t.byResource[resource] = &Counters{counts: Counts{Failures: map[api.Cause]uint64{}, Events: map[string]uint64{}}}
	}
	return t.byResource[resource]
}

// Each calls read with the counts of each resource. read must not keep their maps.
func (t *CounterTable) Each(read func(schema.GroupResource, *Counts)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for resource, c := range t.byResource {
		c.Add(func(c *Counts) { read(resource, c) })
	}
}
