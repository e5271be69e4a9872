package cli

import (
	"context"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// An outbox stands before the sink and knows which changes have really arrived.
//
// It can also flush ahead of the library, for the event that is to end the run.
// Such a flush is retried like any other failure of the handler, where the one
// that follows the end of a run gets a single attempt.
type outbox struct {
	sink       sink.Sink
	showSynced bool
	arrived    func(*output.Event)
	aside      map[string]bool // by ID: the sink is done with it, but it has not arrived

	// For a [sink.Flusher].
	unflushed []*output.Event
	changes   int             // among unflushed
	forgotten bool            // the sink has lost unflushed, and the library does not know
	early     map[string]bool // by ID: flushed, and the library does not know
}

func newOutbox(showSynced bool, arrived func(*output.Event)) outbox {
	return outbox{showSynced: showSynced, arrived: arrived, aside: map[string]bool{}, early: map[string]bool{}}
}

func isChange(e *output.Event) bool { return e.Type != steadywatch.Synced }

// put hands e to the sink. If it is the last, nil means that all has arrived.
func (o *outbox) put(ctx context.Context, e *output.Event, last bool) error {
	var taken []*output.Event
	changes := 0
	if (isChange(e) || o.showSynced) && (e.Attempt == 1 || !o.early[e.ID]) {
		if err := o.remind(ctx); err != nil {
			return err
		}
		if err := o.sink.Deliver(ctx, e); err != nil {
			return err
		}
		if taken = append(taken, e); isChange(e) {
			changes++
		}
	}
	if _, batches := o.sink.(sink.Flusher); !batches {
		o.settle(taken...)
		return nil
	}
	if last {
		if err := o.flushSink(ctx); err != nil {
			o.forgotten = true // The library brings back e alone.
			return err
		}
		for _, e := range append(o.unflushed, taken...) {
			o.early[e.ID] = true
			o.settle(e)
		}
		o.unflushed, o.changes = nil, 0
		return nil
	}
	o.unflushed, o.changes = append(o.unflushed, taken...), o.changes+changes
	return nil
}

// flush is the library's, which brings back every event if it fails.
func (o *outbox) flush(ctx context.Context) error {
	err := o.flushSink(ctx)
	if err == nil {
		o.settle(o.unflushed...)
		clear(o.early)
	}
	o.unflushed, o.changes, o.forgotten = nil, 0, false
	return err
}

// settle takes the events that the sink is done with.
func (o *outbox) settle(events ...*output.Event) {
	for _, e := range events {
		if o.aside[e.ID] {
			delete(o.aside, e.ID)
		} else {
			o.arrived(e)
		}
	}
}

func (o *outbox) flushSink(ctx context.Context) error {
	if err := o.remind(ctx); err != nil {
		return err
	}
	return o.sink.(sink.Flusher).Flush(ctx)
}

// remind gives the sink again what a failed early flush made it forget.
func (o *outbox) remind(ctx context.Context) error {
	if !o.forgotten {
		return nil
	}
	for _, e := range o.unflushed {
		if err := o.sink.Deliver(ctx, e); err != nil {
			return err
		}
	}
	o.forgotten = false
	return nil
}
