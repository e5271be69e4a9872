package stream

import (
	"strings"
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
	into   *Counters // if not nil, it gets the counts
}

// Add changes the counts under a lock.
func (c *Counters) Add(change func(*Counts)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.into != nil {
		c.into.Add(change)
		return
	}
	change(&c.counts)
}

// Failed counts a request that has to be made again.
func (c *Counters) Failed(cause api.Cause) { c.Add(func(c *Counts) { c.Failures[cause]++ }) }

// OtherResources is the name for all resources that a [CounterTable] has no room for.
const OtherResources = "other"

// maxUnconfirmed is how many resources have counters of their own before the server has served them.
const maxUnconfirmed = 50

// CounterTable has the counters of each resource. The zero value is ready.
type CounterTable struct {
	Limit int // if not zero, further resources are counted together as [OtherResources]

	mu          sync.Mutex
	byResource  map[schema.GroupResource]*Counters
	unconfirmed map[schema.GroupResource]bool // Limit does not apply to these.
}

// Of returns the same counters for the same resource, which the server has served.
func (t *CounterTable) Of(resource schema.GroupResource) *Counters {
	t.mu.Lock()
	defer t.mu.Unlock()
	room := t.Limit == 0 || len(t.byResource)-len(t.unconfirmed) < t.Limit
	if room {
		delete(t.unconfirmed, resource)
	}
	return t.find(resource, room)
}

// Unconfirmed is [CounterTable.Of] for a name that a client chose, and that the server may not know.
// Such names never take the place of others. Call confirm when the server has served it.
func (t *CounterTable) Unconfirmed(resource schema.GroupResource) (_ *Counters, confirm func()) {
	resource = schema.GroupResource{Group: strings.Clone(resource.Group), Resource: strings.Clone(resource.Resource)} // not the whole request
	t.mu.Lock()
	defer t.mu.Unlock()
	room := t.byResource[resource] == nil && len(t.unconfirmed) < maxUnconfirmed
	if room {
		if t.unconfirmed == nil {
			t.unconfirmed = map[schema.GroupResource]bool{}
		}
		t.unconfirmed[resource] = true
	}
	c := &Counters{into: t.find(resource, room)}
	return c, sync.OnceFunc(func() {
		own := t.Of(resource)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.into = own
	})
}

// find needs t.mu.
func (t *CounterTable) find(resource schema.GroupResource, room bool) *Counters {
	if c := t.byResource[resource]; c != nil {
		return c
	}
	if !room {
		return t.find(schema.GroupResource{Resource: OtherResources}, true)
	}
	if t.byResource == nil {
		t.byResource = map[schema.GroupResource]*Counters{}
	}
	t.byResource[resource] = &Counters{counts: Counts{Failures: map[api.Cause]uint64{}, Events: map[string]uint64{}}}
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
