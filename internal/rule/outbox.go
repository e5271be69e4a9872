package rule

import (
	"context"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// An outbox gives events to the sink, and knows which changes have really arrived.
//
// It can also flush before the library does, for the event that is to end the run.
// Such a flush is retried like any other failure of the handler, but the flush
// after the end of a run gets a single attempt.
type outbox struct {
	sink       sink.Sink
	showSynced bool
	arrived    func(*output.Event)
	aside      map[string]bool // by ID: the sink is done with it, but it has not arrived

	// For a [sink.Flusher].
	unflushed []*output.Event
	changes   int             // among unflushed
	dropped   bool            // the sink has dropped unflushed, and the library does not know
	early     map[string]bool // by ID: flushed, and the library does not know
}

func newOutbox(s sink.Sink, showSynced bool, arrived func(*output.Event)) outbox {
	return outbox{sink: s, showSynced: showSynced, arrived: arrived, aside: map[string]bool{}, early: map[string]bool{}}
}

func isChange(e *output.Event) bool { return e.Type != steadywatch.Synced }

// put gives e to the sink. If it is the last, nil means that all has arrived.
func (o *outbox) put(ctx context.Context, e *output.Event, last bool) error {
	var taken []*output.Event
	changes := 0
	if (isChange(e) || o.showSynced) && (e.Attempt == 1 || !o.early[e.ID]) {
		if err := o.redeliver(ctx); err != nil {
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
		o.finish(taken...)
		return nil
	}
	if last {
		if err := o.flushSink(ctx); err != nil {
			o.dropped = true // The library delivers only e again.
			return err
		}
		for _, e := range append(o.unflushed, taken...) {
			o.early[e.ID] = true
			o.finish(e)
		}
		o.unflushed, o.changes = nil, 0
		return nil
	}
	o.unflushed, o.changes = append(o.unflushed, taken...), o.changes+changes
	return nil
}

// flush is for the library, which delivers every event again if it fails.
func (o *outbox) flush(ctx context.Context) error {
	err := o.flushSink(ctx)
	if err == nil {
		o.finish(o.unflushed...)
		clear(o.early)
	}
	o.unflushed, o.changes, o.dropped = nil, 0, false
	return err
}

// finish takes the events that the sink is done with.
func (o *outbox) finish(events ...*output.Event) {
	for _, e := range events {
		if o.aside[e.ID] {
			delete(o.aside, e.ID)
		} else {
			o.arrived(e)
		}
	}
}

func (o *outbox) flushSink(ctx context.Context) error {
	if err := o.redeliver(ctx); err != nil {
		return err
	}
	return o.sink.(sink.Flusher).Flush(ctx)
}

// redeliver gives the sink again what it dropped when an early flush failed.
func (o *outbox) redeliver(ctx context.Context) error {
	if !o.dropped {
		return nil
	}
	for _, e := range o.unflushed {
		if err := o.sink.Deliver(ctx, e); err != nil {
			return err
		}
	}
	o.dropped = false
	return nil
}
