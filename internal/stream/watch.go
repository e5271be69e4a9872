package stream

import (
	"context"
	"errors"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/api"
	"github.com/steadywatch/steadywatch/internal/ledger"
	"github.com/steadywatch/steadywatch/internal/wire"
)

// watch runs one watch from the position. It returns nil only if the watch ended
// when it was asked to, which is the proof of life that a quiet resource gives.
func (s *Stream) watch(ctx context.Context, o *outcome) error {
	o.timeout = s.auditor.limit(s.machine.watchTimeout())
	request := s.selection().Watch(s.checkpoint.Position.String(), o.timeout)
	err := s.readEvents(ctx, request, limits{o.timeout, s.machine.watchPatience()}, o, func(e *wire.Event) error {
		return s.observe(ctx, e, o)
	})
	if err != nil {
		return err
	}
	if lasted := time.Since(o.began); lasted < o.timeout*9/10 {
		return api.Errorf(api.Closed, "the watch was closed after %v of %v", lasted.Round(time.Millisecond), o.timeout)
	}
	s.report.proved(true)
	return nil
}

// readEvents gives each the events of a watch, and returns nil at a clean end.
func (s *Stream) readEvents(ctx context.Context, r api.Request, l limits, o *outcome, each func(*wire.Event) error) error {
	return s.dog.fetch(ctx, s.config.Client, r, l, func(resp *api.Response) (own, failure error) {
		o.opened = true
		events := wire.NewEventReader(resp.Body, resp.Format, s.resource.TypeMeta())
		for {
			e, err := events.Next()
			switch {
			case errors.Is(err, io.EOF):
				return nil, nil
			case err != nil:
				return nil, err
			case e.Type == watch.Error:
				return api.StatusError(e.Status), nil
			}
			s.dog.rest()
			began := time.Now()
			if err := each(e); err != nil {
				return err, nil
			}
			now := time.Now()
			o.busy += now.Sub(began)
			s.dog.wait(now)
		}
	})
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
	s.machine.unproven = s.machine.unproven && !o.progress
	return s.tendAudit(ctx)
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
	previous, known := s.ledger.Get(s.key)
	same, deleted := known && previous.UID == entry.UID, e.Type == watch.Deleted

	if entry.Version.Before(previous.Version) ||
		same && !deleted && entry.Version == previous.Version ||
		!same && entry.Version.AtMost(s.checkpoint.Position) {
		// A server that repeats itself may also leave deletions out.
		s.auditor.doubt(doubtLedger)
		return nil
	}
	// An ADDED for a known object is a replay, and anything else for an unknown
	// one follows an event that is missing. Either may stand for several changes.
	origin := Watched
	if same == (e.Type == watch.Added) {
		origin = Inferred
	}
	if origin == Inferred || known && !same {
		s.auditor.doubt(doubtLedger)
	}
	o.changes = true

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
		s.auditor.saw(s.key, entry.Version, deleted)
	}
	return err
}
