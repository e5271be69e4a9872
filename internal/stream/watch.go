package stream

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/api"
	"github.com/steadywatch/steadywatch/internal/ledger"
	"github.com/steadywatch/steadywatch/internal/wire"
)

// watch runs one watch from the position. It returns nil only if the watch ended
// when it was asked to, which is the proof of life that a quiet resource gives.
func (s *Stream) watch(ctx context.Context, o *outcome) error {
	s.pager.restart() // The pages of a list that was given up are now out of date.
	// A watch that is to prove life needs the very length that the machine chose.
	if o.timeout = s.machine.watchTimeout(); !s.machine.unproven {
		o.timeout = s.auditor.limit(o.timeout)
	}
	from := s.source(limits{o.timeout, s.machine.watchPatience()})
	err := from.events(ctx, from.selection.Watch(s.checkpoint.Position.String(), o.timeout), func(e *wire.Event) error {
		return s.observe(ctx, e, o)
	})
	o.opened, o.busy, o.heard = from.opened, from.busy, from.heard
	if err != nil {
		return err
	}
	if lasted := time.Since(o.began); !s.machine.punctual(*o, lasted) {
		return api.Errorf(api.Closed, "the watch was closed after %v, and not at its timeout of %v", lasted.Round(time.Millisecond), o.timeout)
	}
	s.report.proved(true)
	return nil
}

// observe acts on one event of a watch.
func (s *Stream) observe(ctx context.Context, e *wire.Event, o *outcome) error {
	version := ledger.ParseVersion(e.Object.ResourceVersion)
	if s.retirement.passed(version) {
		return errInterrupted
	}
	from := s.checkpoint.Position
	var err error
	if e.Type == watch.Bookmark {
		s.report.proved(true)
		if s.moveTo(version) {
			err = s.advance(ctx)
		}
	} else {
		err = s.applyEvent(ctx, e, o)
	}
	if err != nil {
		return err
	}
	o.progress = o.progress || s.checkpoint.Position != from
	return s.tendAudit(ctx, o.progress || !s.machine.unproven)
}

// moveTo moves the position, but never backwards.
func (s *Stream) moveTo(version ledger.Version) bool {
	if version.AtMost(s.checkpoint.Position) {
		return false
	}
	s.checkpoint.Position = version
	return true
}

// applyEvent takes the ledger's word, not the event's, for what is new.
func (s *Stream) applyEvent(ctx context.Context, e *wire.Event, o *outcome) error {
	entry, err := s.entryOf(&e.Object)
	if err != nil {
		return err
	}
	s.report.proved(true)
	if s.blind {
		return s.passEvent(ctx, e, entry, o)
	}
	previous, known := s.ledger.Get(s.key)
	same, deleted := known && previous.UID == entry.UID, e.Type == watch.Deleted

	superseded := entry.Version.Before(previous.Version)
	repeated := same && !deleted && entry.Version == previous.Version
	bygone := !same && entry.Version.AtMost(s.checkpoint.Position)
	if superseded || repeated || bygone {
		// A server that repeats itself may also leave deletions out.
		s.auditor.disorder()
		return nil
	}
	// An ADDED for a known object is a replay, and anything else for an unknown
	// one follows an event that is missing. Either may stand for several changes.
	origin := Watched
	if added := e.Type == watch.Added; added && same || !added && !same {
		origin = Inferred
	}
	if origin == Inferred || known && !same {
		s.auditor.disorder()
	}
	if !o.changes {
		o.changes = true
		s.report.withholding(nil)
	}
	s.auditor.saw(s.key, entry.Version, deleted)

	if known && !same {
		if err := s.inferDeleted(ctx, previous); err != nil {
			return err
		}
		previous = ledger.Entry{}
	}
	s.moveTo(entry.Version)
	switch {
	case deleted && !same:
		err = s.advance(ctx)
	case deleted:
		err = s.deliver(ctx, s.prepare(watch.Deleted, Watched, &e.Object, entry, previous))
	case same:
		err = s.deliver(ctx, s.prepare(watch.Modified, origin, &e.Object, entry, previous))
	default:
		err = s.deliver(ctx, s.prepare(watch.Added, origin, &e.Object, entry, previous))
	}
	if err == nil {
		s.report.moved(s.checkpoint.Position)
	}
	return err
}
