package rule

import (
	"context"
	"encoding/json"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// parallelFlushEvery is how long a stream takes new events before it lets its calls finish, and commits.
const parallelFlushEvery = time.Second

// withReceivers gives each stream an outbox of its own. All share the worker's sink, and its slots.
func withReceivers[T any](ctx context.Context, w *worker, object func(*T) *json.RawMessage) context.Context {
	slots := sink.NewSlots(max(w.Parallel, 1))
	// A call may begin long after its event was taken, so the term and the run are checked then.
	shared := sink.Func(func(_ context.Context, e *output.Event) error {
		return w.inTerm(func() error { return w.outbox.sink.Deliver(ctx, e) })
	})
	return dispatch.WithReceivers(ctx, func() (r dispatch.Receiver[steadywatch.Event[T]]) {
		share := slots.NewShare(shared)
		o := &outbox{sink: share, tally: w.outbox.tally, showSynced: w.ShowSynced, oneStream: true}
		if w.Parallel > 1 {
			parallel := sink.NewParallel(share)
			o.sink, r.Flush, r.FlushEvery, r.Close = parallel, w.flusher(o), parallelFlushEvery, parallel.Close
		}
		r.Handle = func(ctx context.Context, e steadywatch.Event[T]) error { return w.handle(ctx, o, asJSON(&e, object)) }
		return r
	})
}
