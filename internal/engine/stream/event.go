package stream

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// observe acts on one event of a watch, which was read at now.
func (s *Stream) observe(ctx context.Context, e *wire.Event, now time.Time, w *watching, o *watchOutcome) error {
	if s.deselect.due() && s.afterDeselection(ctx, ledger.ParseVersion(e.Object.ResourceVersion)) {
		return errInterrupted
	}
	from, hadChanges := s.checkpoint.ResourceVersion, o.changes
	var err error
	if e.Type == watch.Bookmark {
		version := ledger.ParseVersion(e.Object.ResourceVersion)
		if s.sawBookmark(version); s.checkpoint.sawBookmark(version) {
			err = s.advance(ctx)
		}
	} else {
		o.events++
		err = s.applyEvent(ctx, e, now, o)
	}
	o.progress = o.progress || o.changes || s.checkpoint.ResourceVersion != from
	if o.changes && !s.auditor.synced && s.checkpoint.ResourceVersion.Ordered() && s.awaitsHistory() {
		s.watchdog.interruptWhenIdle() // Only a watch without changes can show that none are left.
	}
	if err == nil && o.changes && !hadChanges {
		s.checkReplay(ctx, w, o)
	}
	return err
}

// repeated notes an event that tells nothing new.
func (s *Stream) repeated(version ledger.Version, o *watchOutcome) {
	if version == o.replay.of || o.replay.of.Opaque() && !o.changes {
		o.replay.came = true // It proves no life: the path may let nothing else through.
		return
	}
	s.report.proved(true)
	if h := &s.machine.history; !h.absent { // Otherwise the watch is older than the list.
		h.repeats = true
		s.outOfOrder() // A server that repeats itself may also leave deletions out.
	}
}

// applyEvent decides from the ledger, not from the event's type, what is new.
func (s *Stream) applyEvent(ctx context.Context, e *wire.Event, now time.Time, o *watchOutcome) error {
	entry, err := s.entryOf(&e.Object)
	if err != nil {
		return err
	}
	if entry.Version.IsZero() && !s.machine.history.absent && !s.positionOnly {
		return api.Errorf(api.Malformed, "a %s event has no resourceVersion", e.Type)
	}
	unseen := !entry.Version.Before(s.checkpoint.ResourceVersion) && s.client.Hooks.Unseen(entry.Version, e.Type, s.key)
	if s.bypassesLedger(entry.Version) {
		return s.passEvent(ctx, e, now, entry, unseen, o)
	}
	previous, known := s.ledger.Get(s.key)
	deleted := e.Type == watch.Deleted
	if deleted && known && len(e.Object.UID) == 0 && entry.Version.IsZero() {
		entry = identifyDeleted(&e.Object, previous)
	}
	same := known && previous.UID == entry.UID

	superseded := entry.Version.Before(previous.Version)
	repeated := same && !deleted && entry.Version == previous.Version
	// With the version in another format, only a list can tell if the object has changed.
	relisted := same && e.Type == watch.Added && (s.sameContent(previous, entry) || previous.Version.Opaque() != entry.Version.Opaque())
	stale := !same && (entry.Version.Before(s.checkpoint.ResourceVersion) || deleted && entry.Version == s.checkpoint.ResourceVersion)
	unlisted := s.checkOpenedEvent(e.Type, entry) && !same
	if superseded || repeated || relisted || stale || unlisted {
		s.repeated(entry.Version, o)
		return nil
	}
	s.report.sawEvent(now, s.ahead.asOf(now))
	// An ADDED for a known object is a replay, and anything else for an unknown
	// one follows an event that is missing. Either may hide several changes.
	origin := Watched
	if added := e.Type == watch.Added; added && same || !added && !same {
		origin = Inferred
	}
	if origin == Inferred || known && !same {
		s.outOfOrder()
	}
	if !o.changes {
		o.changes = true
		s.report.setFault(missingEvents, nil)
	}
	if a := s.audits.current; a != nil {
		a.saw(s.key, entry.Version, deleted)
	}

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
		s.report.moved(&s.checkpoint)
	}
	return err
}
