package sink

import (
	"context"
	"errors"
	"fmt"

	"github.com/steadywatch/steadywatch/internal/output"
)

// DeadLetterOptions says when and where an event is set aside.
type DeadLetterOptions struct {
	Path        string
	MaxAttempts int

	// Redact, if set, returns what the file gets of an event.
	Redact func(*output.Event) *output.Event

	// SetAside is told of each event that is safely in the file, and why.
	SetAside func(e *output.Event, cause error)
}

// WithDeadLetter returns a sink that appends to a file, and acknowledges, each
// event that inner has refused too often. It is a [Flusher] if inner is. The
// file is created now, so that a wrong path does not wait for a failure to show.
func WithDeadLetter(inner Sink, opts DeadLetterOptions) (Sink, error) {
	if err := appendDurably(opts.Path, nil); err != nil {
		return nil, err
	}
	if flusher, ok := inner.(Flusher); ok {
		return &sifter{inner: flusher, opts: opts, settled: map[string]bool{}}, nil
	}
	return &deadLetter{inner: inner, opts: opts, failures: map[string]int{}}, nil
}

func (o *DeadLetterOptions) setAside(e *output.Event, cause error) error {
	written := e
	if o.Redact != nil {
		written = o.Redact(e)
	}
	if err := appendDurably(o.Path, letter(written, cause)); err != nil {
		return fmt.Errorf("%w; and it cannot be set aside: %w", cause, err)
	}
	o.SetAside(e, cause)
	return nil
}

type deadLetter struct {
	inner Sink
	opts  DeadLetterOptions

	// By ID, for at most an event a stream. Event.Attempt would also count the
	// turns on which the receiver had asked for a pause.
	failures map[string]int
}

func (d *deadLetter) Deliver(ctx context.Context, e *output.Event) error {
	err := d.inner.Deliver(ctx, e)
	if err != nil && !errors.Is(err, errNotTried) {
		if d.failures[e.ID]++; d.failures[e.ID] >= d.opts.MaxAttempts {
			err = d.opts.setAside(e, err)
		}
	}
	if err == nil {
		delete(d.failures, e.ID)
	}
	return err
}

// A sifter finds the events that make a batch fail, by halving it.
type sifter struct {
	inner Flusher
	opts  DeadLetterOptions

	batch    []*output.Event
	failures int
	settled  map[string]bool // by ID: what a sifting that was cut short need not repeat
}

func (s *sifter) Deliver(ctx context.Context, e *output.Event) error {
	if s.settled[e.ID] {
		return nil
	}
	if err := s.inner.Deliver(ctx, e); err != nil {
		return err
	}
	s.batch = append(s.batch, e)
	return nil
}

func (s *sifter) Flush(ctx context.Context) error {
	batch := s.batch
	s.batch = nil
	if err := s.inner.Flush(ctx); err != nil {
		if s.failures++; s.failures < s.opts.MaxAttempts || len(batch) == 0 {
			return err
		}
		if err := s.sift(ctx, batch, err); err != nil {
			return err
		}
	}
	s.failures = 0
	clear(s.settled)
	return nil
}

// sift settles events that have just failed together. Only one that has failed
// alone is set aside.
func (s *sifter) sift(ctx context.Context, events []*output.Event, cause error) error {
	if len(events) == 1 {
		return s.settle(events, s.opts.setAside(events[0], cause))
	}
	middle := len(events) / 2
	for _, half := range [][]*output.Event{events[:middle], events[middle:]} {
		if ctx.Err() != nil {
			return cause
		}
		if failure := s.settle(half, s.try(ctx, half)); failure != nil {
			if err := s.sift(ctx, half, failure); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sifter) try(ctx context.Context, events []*output.Event) error {
	for _, e := range events {
		if err := s.inner.Deliver(ctx, e); err != nil {
			return errors.Join(err, s.inner.Flush(ctx))
		}
	}
	return s.inner.Flush(ctx)
}

// settle records that events are done with, unless err says otherwise.
func (s *sifter) settle(events []*output.Event, err error) error {
	if err == nil {
		for _, e := range events {
			s.settled[e.ID] = true
		}
	}
	return err
}
