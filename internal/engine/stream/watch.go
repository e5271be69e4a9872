package stream

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// watch runs one watch from the position. It returns nil only if the watch ended
// when it was asked to, which is the proof of life that a quiet resource gives.
func (s *Stream) watch(ctx context.Context, o *outcome) error {
	s.pager.restart() // The pages of a list that was given up are now out of date.
	// Without a ledger, no audit could make up for a replay.
	skippable := !s.checkpoint.Replay.IsZero() && !s.positionOnly
	if skippable && s.machine.replaysFail {
		if err := s.skipReplay(ctx); err != nil {
			return err
		}
	}
	if !s.checkpoint.Replay.IsZero() {
		o.replaying = s.checkpoint.ResourceVersion
	}
	o.timeout = s.watchTimeout()
	from := s.source(limits{o.timeout, s.machine.watchStallAfter()})
	err := from.events(ctx, from.selection.Watch(s.checkpoint.complete().String(), o.timeout), func(e *wire.Event) error {
		return s.observe(ctx, e, o)
	})
	o.began, o.opened, o.busy, o.lastEvent = from.began, from.opened, from.busy, from.lastEvent
	if skippable && !o.replaying.IsZero() && o.lastEvent.IsZero() && refusesVersion(err) {
		return cmp.Or(s.skipReplay(ctx), errInterrupted)
	}
	if err != nil {
		return err
	}
	if lasted := time.Since(o.began); !s.machine.endedOnTime(*o, lasted) {
		return api.Errorf(api.Closed, "the watch was closed after %v, and not at its timeout of %v", lasted.Round(time.Millisecond), o.timeout)
	}
	s.report.proved(true)
	if o.replayedAll() {
		return s.endReplay(ctx)
	}
	return nil
}

func (s *Stream) watchTimeout() time.Duration {
	switch timeout := s.machine.watchTimeout(); {
	case s.machine.unproven:
		return timeout // To prove life, it needs the exact length that the machine chose.
	case s.deselect.due():
		return briefWatch
	default:
		return s.auditor.limit(timeout, &s.checkpoint)
	}
}

// observe acts on one event of a watch.
func (s *Stream) observe(ctx context.Context, e *wire.Event, o *outcome) error {
	version := ledger.ParseVersion(e.Object.ResourceVersion)
	if s.afterDeselection(ctx, version) {
		return errInterrupted
	}
	from := s.checkpoint.ResourceVersion
	var err error
	if e.Type == watch.Bookmark {
		s.report.proved(true)
		if s.checkpoint.sawBookmark(version) {
			err = s.advance(ctx)
		}
	} else {
		o.events++
		err = s.applyEvent(ctx, e, o)
	}
	if err != nil {
		return err
	}
	o.progress = o.progress || o.changes || s.checkpoint.ResourceVersion != from
	if o.changes && s.checkpoint.ResourceVersion.Ordered() && s.auditor.awaitsHistory() {
		s.watchdog.interruptWhenIdle() // Only a watch without changes can show that none are left.
	}
	return s.pollAudit(ctx, o.progress || !s.machine.unproven)
}

// repeated notes an event that tells nothing new.
func (s *Stream) repeated(version ledger.Version, o *outcome) {
	if version == o.replaying || o.replaying.Opaque() && !o.changes {
		o.replayed = true // It proves no life: the path may let nothing else through.
		return
	}
	s.report.proved(true)
	if !s.positionOnly {
		s.auditor.outOfOrder() // A server that repeats itself may also leave deletions out.
	}
}

// applyEvent decides from the ledger, not from the event's type, what is new.
func (s *Stream) applyEvent(ctx context.Context, e *wire.Event, o *outcome) error {
	entry, err := s.entryOf(&e.Object)
	if err != nil {
		return err
	}
	unseen := !entry.Version.Before(s.checkpoint.ResourceVersion) && s.hooks.Unseen(entry.Version, e.Type, s.key)
	if s.positionOnly {
		return s.passEvent(ctx, e, entry, unseen, o)
	}
	previous, known := s.ledger.Get(s.key)
	same, deleted := known && previous.UID == entry.UID, e.Type == watch.Deleted

	superseded := entry.Version.Before(previous.Version)
	repeated := same && !deleted && entry.Version == previous.Version
	// With the version in another format, only a list can tell if the object has changed.
	relisted := same && e.Type == watch.Added && (s.sameContent(previous, entry) || previous.Version.Opaque() != entry.Version.Opaque())
	stale := !same && (entry.Version.Before(s.checkpoint.ResourceVersion) || deleted && entry.Version == s.checkpoint.ResourceVersion)
	if superseded || repeated || relisted || stale {
		s.repeated(entry.Version, o)
		return nil
	}
	s.report.proved(true)
	// An ADDED for a known object is a replay, and anything else for an unknown
	// one follows an event that is missing. Either may hide several changes.
	origin := Watched
	if added := e.Type == watch.Added; added && same || !added && !same {
		origin = Inferred
	}
	if origin == Inferred || known && !same {
		s.auditor.outOfOrder()
	}
	if !o.changes {
		o.changes = true
		s.report.setMissingEvents(nil)
	}
	s.auditor.saw(s.key, entry.Version, deleted)

	if known && !same {
		if err := s.inferDeleted(ctx, previous); err != nil {
			return err
		}
		previous = ledger.Entry{}
	}
	s.checkpoint.sawEvent(entry.Version, deleted)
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
		s.report.moved(s.checkpoint.ResourceVersion)
	}
	return err
}
