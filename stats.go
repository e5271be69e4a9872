package steadywatch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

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
	Gaps          uint64 // times that a list took the place of history, so that events may have been lost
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
func (w *Watcher[T]) Stats() []Stats { return statsOf(&w.counters) }

// BusyTime is how long a [Watcher] has spent in each kind of call since [New], the
// calls in progress included. The handler and Flush never run at the same time, but
// the Store's commits run concurrently with the handler.
type BusyTime struct{ Handler, Flush, Commit time.Duration }

// BusyTime is for all resources together, since they share each Flush and commit.
func (w *Watcher[T]) BusyTime() BusyTime {
	t := &w.timers
	return BusyTime{Handler: t.Handler.Total(), Flush: t.Flush.Total(), Commit: t.Commit.Total()}
}

func statsOf(table *stream.CounterTable) []Stats {
	var all []Stats
	table.Each(func(resource schema.GroupResource, c *stream.Counts) {
		all = append(all, Stats{
			Resource: resource, Events: convertKeys[EventType](c.Events), Reconnects: convertKeys[string](c.Failures),
			Relists: c.Relists, Gaps: c.Gaps, Rollbacks: c.Rollbacks, Abandoned: c.Abandoned,
			Audits: c.Audits, AuditRepairs: c.AuditRepairs, AuditFailures: c.AuditFailures,
			HandlerCalls: c.HandlerCalls, HandlerRetries: c.HandlerRetries, HandlerTime: c.HandlerTime,
		})
	})
	slices.SortFunc(all, func(a, b Stats) int { return cmp.Compare(a.Resource.String(), b.Resource.String()) })
	return all
}

func convertKeys[To, From ~string](counts map[From]uint64) map[To]uint64 {
	converted := make(map[To]uint64, len(counts))
	for key, n := range counts {
		converted[To(key)] = n
	}
	return converted
}

// counted numbers the attempts, and counts the calls.
func (w *Watcher[T]) counted(handler func(context.Context, Event[T]) error) func(context.Context, Event[T], int) error {
	return func(ctx context.Context, e Event[T], attempt int) error {
		e.Attempt = attempt
		began := time.Now()
		err := handler(ctx, e)
		took := time.Since(began)
		w.counters.Of(e.Resource.GroupResource()).Add(func(c *stream.Counts) {
			c.HandlerCalls++
			c.HandlerTime += took
			if attempt > 1 {
				c.HandlerRetries++
			}
			if err == nil {
				c.Events[string(e.Type)]++
			}
		})
		return err
	}
}
