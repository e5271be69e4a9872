package proxy

import (
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// Counts is what has happened to one resource's lists and watches.
type Counts struct {
	stream.Counts
	Added, Modified, Deleted, Abandoned uint64
}

// maxTallies bounds the resources that are counted by name, since a client can
// ask for any. The rest are counted together.
const maxTallies = 500

var otherResources = schema.GroupResource{Resource: "other"}

type tallies struct {
	mu         sync.Mutex
	byResource map[schema.GroupResource]*tally
}

type tally struct {
	streams                             stream.Counters
	added, modified, deleted, abandoned atomic.Uint64
}

func (t *tallies) of(resource schema.GroupResource) *tally {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byResource[resource] == nil && len(t.byResource) >= maxTallies {
		resource = otherResources
	}
	if t.byResource[resource] == nil {
		t.byResource[resource] = new(tally)
	}
	return t.byResource[resource]
}

func (t *tally) count(event kwatch.EventType) {
	switch event {
	case kwatch.Added:
		t.added.Add(1)
	case kwatch.Modified:
		t.modified.Add(1)
	case kwatch.Deleted:
		t.deleted.Add(1)
	case kwatch.Bookmark, kwatch.Error:
	}
}

// Counts returns a snapshot.
func (h *Healer) Counts() map[schema.GroupResource]Counts {
	h.tallies.mu.Lock()
	defer h.tallies.mu.Unlock()
	all := make(map[schema.GroupResource]Counts, len(h.tallies.byResource))
	for resource, t := range h.tallies.byResource {
		all[resource] = Counts{t.streams.Snapshot(), t.added.Load(), t.modified.Load(), t.deleted.Load(), t.abandoned.Load()}
	}
	return all
}
