package steadywatch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// Stats counts what has happened to one resource, in all its streams, since
// [New]. No count ever goes down.
type Stats struct {
	Resource schema.GroupResource

	// Events counts acknowledged events. One that comes again, after a failed
	// Flush or in another Run, counts again.
	Events map[EventType]uint64

	// Reconnects counts lists and watches that had to be made again, by cause. The
	// causes are a short, fixed list of words, such as "unreachable" and "stalled".
	Reconnects map[string]uint64

	Relists       uint64 // complete lists after the first
	Rollbacks     uint64 // times that the server went back in time
	Audits        uint64 // completed audits
	AuditRepairs  uint64 // objects that an audit found to differ
	AuditFailures uint64 // audits that could not be completed

	// Abandoned counts the watches that a [Healer]'s client did not open again.
	Abandoned uint64

	HandlerCalls   uint64
	HandlerRetries uint64        // calls with an Attempt above 1
	HandlerTime    time.Duration // spent in all calls that have returned
}

// Stats returns the counts of each resource that has had a stream, by name.
// Package metrics gives them to Prometheus.
func (w *Watcher[T]) Stats() []Stats { return w.tallies.snapshot() }

// BusyTime is how long a [Watcher] has spent in each kind of call since [New], the
// calls in progress included. The handler and Flush never run at the same time, but
// the Store's commits run concurrently with the handler.
type BusyTime struct{ Handler, Flush, Commit time.Duration }

// BusyTime is for all resources together, since they share each Flush and commit.
func (w *Watcher[T]) BusyTime() BusyTime {
	t := &w.tallies.timers
	return BusyTime{Handler: t.Handler.Total(), Flush: t.Flush.Total(), Commit: t.Commit.Total()}
}

// tallies outlive streams and runs.
type tallies struct {
	timers dispatch.Timers

	mu         sync.Mutex
	byResource map[schema.GroupResource]*tally
}

type tally struct {
	streams stream.Counters
	handler Stats
}

// of needs t.mu.
func (t *tallies) of(resource schema.GroupResource) *tally {
	if found := t.byResource[resource]; found != nil {
		return found
	}
	if t.byResource == nil {
		t.byResource = map[schema.GroupResource]*tally{}
	}
	t.byResource[resource] = &tally{handler: Stats{Resource: resource, Events: map[EventType]uint64{}}}
	return t.byResource[resource]
}

func (t *tallies) streams(resource schema.GroupResource) *stream.Counters {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &t.of(resource).streams
}

func (t *tallies) snapshot() []Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]Stats, 0, len(t.byResource))
	for _, tally := range t.byResource {
		s := tally.handler
		s.Events = maps.Clone(s.Events)
		s.add(tally.streams.Snapshot())
		all = append(all, s)
	}
	slices.SortFunc(all, byResource)
	return all
}

func byResource(a, b Stats) int { return cmp.Compare(a.Resource.String(), b.Resource.String()) }

func (s *Stats) add(c stream.Counts) {
	s.Relists, s.Rollbacks = c.Relists, c.Rollbacks
	s.Audits, s.AuditRepairs, s.AuditFailures = c.Audits, c.AuditRepairs, c.AuditFailures
	s.Reconnects = make(map[string]uint64, len(c.Failures))
	for cause, n := range c.Failures {
		s.Reconnects[string(cause)] = n
	}
}

// counted numbers the attempts, and counts the calls.
func (w *Watcher[T]) counted(handler func(context.Context, Event[T]) error) func(context.Context, Event[T], int) error {
	return func(ctx context.Context, e Event[T], attempt int) error {
		e.Attempt = attempt
		began := time.Now()
		err := handler(ctx, e)
		took := time.Since(began)

		w.tallies.mu.Lock()
		defer w.tallies.mu.Unlock()
		s := &w.tallies.of(e.Resource.GroupResource()).handler
		s.HandlerCalls++
		s.HandlerTime += took
		if attempt > 1 {
			s.HandlerRetries++
		}
		if err == nil {
			s.Events[e.Type]++
		}
		return err
	}
}
