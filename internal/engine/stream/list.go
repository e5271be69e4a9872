package stream

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// list reads all objects and delivers how they differ from the ledger. Deletions
// follow only a complete list, and only then does the position move.
func (s *Stream) list(ctx context.Context, l *listing, o *listOutcome) (err error) {
	s.stopAudit()
	s.member.Listing()
	s.report.expect(s.config.MaxSilence)
	if s.checkpoint.needsResync() && !s.checkpoint.HasPendingList() {
		return s.resyncAll(ctx, l, o)
	}
	defer func() {
		if err != nil {
			s.closeOpenedWatch()
		}
	}()
	if h := s.machine.history; l.tries == 0 && (h.absent || h.suspect && l.resume != nil) {
		l.paged = true // Such a server rarely has streaming lists.
	}
	if s.machine.history.absent {
		l.pager.restart() // Earlier pages are older than the watch.
		if err := s.openWatch(ctx); err != nil {
			o.verb = "watch"
			return err
		}
	}
	each := func(object *wire.Object) error { return s.applyItem(ctx, object, l, o) }
	version, err := s.readList(ctx, l, o, each)
	if err == nil && l.altered == alteredSeen && !version.Before(s.checkpoint.ResourceVersion) {
		// There is no other sign of a rollback, so only the encoding has changed.
		l.altered = alteredHarmless
		version, err = s.readList(ctx, l, o, each)
	}
	if err != nil {
		return err
	}
	if version, err = s.positionAfter(version); err != nil {
		return err
	}
	if err := s.checkListVersion(version); err != nil {
		return err
	}
	s.report.proved(false) // If the list is empty, an outage before it would count as the consumer's time.
	if !s.machine.history.absent {
		defer s.ahead.afterList(s.source(limits{stallAfter: s.machine.watchStallAfter()}), version)()
	}
	if err := s.inferDeletions(ctx, s.ledger.Unvisited()); err != nil {
		return err
	}

	s.checkGap(version, o.began, l.resume != nil)
	if origin := s.checkpoint.PendingList; origin != Initial && origin != Late {
		s.counters.Add(func(c *Counts) { c.Relists++ })
	}
	s.checkpoint.listed(version)
	if s.machine.history.absent { // That explains what audits have found.
		s.auditor.repairs = 0
		s.report.setFault(missingEvents, nil)
	}
	s.auditor.agreed(time.Now())
	s.deadlines.skippedReplay = time.Time{}
	// A list says nothing about a watch that was failing.
	s.report.proved(!s.machine.failures.degraded)
	if err := s.advance(ctx); err != nil {
		return err
	}
	s.dropLedgerIfIdle()
	return s.synced(ctx, true, l.began)
}

func (s *Stream) readList(ctx context.Context, l *listing, o *listOutcome, each func(*wire.Object) error) (ledger.Version, error) {
	if o.streamed = !l.paged && !s.machine.path.noStreaming && !s.config.PagedLists; o.streamed {
		o.verb = "watch"
		l.pager.restart()
	}
	if l.pager.token == "" {
		l.began = s.ahead.nextBegan()
		s.ledger.BeginPass()
		if l.altered == alteredSeen {
			l.altered = alteredNone
		}
	}
	if !o.streamed {
		return s.readPages(ctx, l, o, each)
	}
	from := s.source(limits{stallAfter: s.machine.listStallAfter()})
	if !s.machine.streamed && s.machine.failures.recent == 0 {
		each = from.expectEnd(s.machine.timing, each)
	}
	version, err := from.streamingList(ctx, from.selection.StreamingList(), each)
	o.opened = from.opened
	l.paged = l.paged || errors.Is(err, errNoRoom) // Pages can wait for the consumer.
	s.member.Streamed(err)
	return version, err
}

// expectEnd prepares for a server that takes a streaming list for a plain watch, and so never
// sends its end. That shows as a silence, or as new objects that come one by one.
func (s *source) expectEnd(t timing, each func(*wire.Object) error) func(*wire.Object) error {
	s.limits.stallAfter = max(t.grace(), time.Second)
	allowed := s.limits.stallAfter
	return func(object *wire.Object) error {
		if allowed += 10 * time.Millisecond; s.waited() > allowed {
			return api.Errorf(api.Invalid, "the streaming list is as slow as a plain watch")
		}
		return each(object)
	}
}

func (s *Stream) readPages(ctx context.Context, l *listing, o *listOutcome, each func(*wire.Object) error) (ledger.Version, error) {
	before := l.pager.pages
	version, err := l.pager.read(ctx, s.source(limits{stallAfter: s.machine.listStallAfter()}), each)
	o.progress = o.progress || l.pager.pages > before
	return version, err
}

// applyItem compares one listed object with the ledger.
func (s *Stream) applyItem(ctx context.Context, object *wire.Object, l *listing, o *listOutcome) error {
	if s.deselect.due() {
		return errInterrupted
	}
	entry, err := s.entryOf(object)
	if err != nil {
		return err
	}
	s.report.proved(false)
	previous, known := s.ledger.Visit(s.key)
	same := known && previous.UID == entry.UID
	if s.checkpoint.FilterStale {
		previous.FilterState = 0
	}

	if same && previous.Version == entry.Version {
		altered := s.isAltered(object, entry, previous)
		switch {
		case altered && s.checkpoint.TrustNextList: // The version has been used again.
		case altered && l.altered != alteredHarmless:
			l.altered = alteredSeen
			return nil
		case s.checkpoint.Resync || previous.Digest != entry.Digest || s.unread.has(s.key):
			return s.resync(ctx, object, entry, previous)
		default:
			return nil
		}
	}
	if same && s.onlyFormatDiffers(l, object, entry, previous) {
		s.checkpoint.MixedFormats = true
		return s.resync(ctx, object, entry, previous)
	}
	if err := s.checkListedChange(previous, entry); err != nil {
		return err
	}

	o.progress = true
	s.checkpoint.requireList()
	if same {
		return s.deliver(ctx, s.prepare(watch.Modified, Inferred, object, entry, previous))
	}
	if known {
		if err := s.inferDeleted(ctx, previous); err != nil {
			return err
		}
	}
	if err := s.deliver(ctx, s.prepare(watch.Added, s.checkpoint.PendingList, object, entry, ledger.Entry{})); err != nil {
		return err
	}
	s.ledger.Visit(s.key)
	return nil
}
