package stream

import (
	"context"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// alteration is what a list knows of objects whose content differs at the same
// version. After a rollback that is a change; otherwise it is not, since new
// defaults alter every body. Only the rest of the list can tell which, and until
// then the ledger must keep the old checksum.
type alteration int

const (
	alteredNone alteration = iota
	alteredSeen
	alteredHarmless
)

// list reads all objects and delivers how they differ from the ledger. Deletions
// follow only a complete list, and only then does the position move.
func (s *Stream) list(ctx context.Context, o *outcome) error {
	s.auditor.stop()
	s.auditor.repair = false
	if s.checkpoint.needsResync() && !s.checkpoint.HasPendingList() {
		return s.resyncAll(ctx, o)
	}
	each := func(object *wire.Object) error { return s.applyItem(ctx, object, o) }
	version, err := s.readList(ctx, o, each)
	if err == nil && s.altered == alteredSeen && !version.Before(s.checkpoint.ResourceVersion) {
		// There is no other sign of a rollback, so only the encoding has changed.
		s.altered = alteredHarmless
		version, err = s.readList(ctx, o, each)
	}
	switch {
	case err != nil:
		return err
	case version.IsZero():
		return s.unversioned(ctx, o)
	case version.Before(s.checkpoint.ResourceVersion) && !s.checkpoint.TrustNextList:
		return behind(version, s.checkpoint.ResourceVersion)
	case version.Before(s.checkpoint.ResourceVersion):
		s.rolledBack(behind(version, s.checkpoint.ResourceVersion))
	}
	if err := s.inferDeletions(ctx, s.ledger.Unvisited()); err != nil {
		return err
	}

	if origin := s.checkpoint.PendingList; origin != Initial && origin != Late {
		s.counters.Add(func(c *Counts) { c.Relists++ })
	}
	s.checkpoint.listed(version)
	s.altered = alteredNone
	s.auditor.markClean()
	// A list says nothing about a watch that was failing.
	s.report.proved(!s.machine.degraded)
	if err := s.advance(ctx); err != nil {
		return err
	}
	s.dropLedgerIfIdle()
	return s.synced(ctx, true)
}

// unversioned explains a list that no watch can follow. Either the path has damaged it or the
// resource cannot be watched, and only a watch can tell which.
func (s *Stream) unversioned(ctx context.Context, o *outcome) error {
	from := s.source(limits{stallAfter: s.machine.listStallAfter()})
	from.hooks = defaultHooks{}
	err := from.fetch(ctx, from.selection.Probe().Watch("", briefWatch), func(io.Reader, wire.Format) (own, failure error) {
		return nil, nil
	})
	if failure, ok := errors.AsType[*api.Error](err); ok && (failure.Cause == api.Unsupported || failure.RetryAfter > 0) {
		o.probed = true
		return failure
	}
	return api.Errorf(api.Malformed, "the list has no resourceVersion to watch from")
}

func behind(server, client ledger.Version) *api.Error {
	return api.Errorf(api.Behind, "the server is at resourceVersion %v, and was at %v before", server, client)
}

func (s *Stream) readList(ctx context.Context, o *outcome, each func(*wire.Object) error) (ledger.Version, error) {
	if o.streamed = !s.machine.strategy.paged && !s.config.PagedLists; o.streamed {
		s.pager.restart()
	}
	if s.pager.token == "" {
		s.ledger.BeginPass()
		if s.altered == alteredSeen {
			s.altered = alteredNone
		}
	}
	if !o.streamed {
		return s.readPages(ctx, o, each)
	}
	from := s.source(limits{stallAfter: s.machine.listStallAfter()})
	version, err := from.streamingList(ctx, each)
	o.opened = from.opened
	return version, err
}

func (s *Stream) readPages(ctx context.Context, o *outcome, each func(*wire.Object) error) (ledger.Version, error) {
	before := s.pager.pages
	version, err := s.pager.read(ctx, s.source(limits{stallAfter: s.machine.listStallAfter()}), each)
	o.progress = o.progress || s.pager.pages > before
	return version, err
}

// applyItem compares one listed object with the ledger.
func (s *Stream) applyItem(ctx context.Context, object *wire.Object, o *outcome) error {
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
		case altered && s.altered != alteredHarmless:
			s.altered = alteredSeen
			return nil
		case s.checkpoint.Resync || previous.Digest != entry.Digest || s.unread.has(s.key):
			return s.resync(ctx, object, entry, previous)
		default:
			return nil
		}
	}
	if same && s.onlyFormatDiffers(object, entry, previous) {
		s.checkpoint.MixedFormats = true
		return s.resync(ctx, object, entry, previous)
	}
	if err := s.contradiction(previous, entry); err != nil {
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

// contradiction returns the evidence if a changed object does not fit what the
// server sent before, so that one response alone cannot make the stream deliver an old state.
// Once the list is trusted, it only notes a rollback.
func (s *Stream) contradiction(previous, entry ledger.Entry) error {
	position := s.checkpoint.complete()
	var evidence error
	certain := entry.Version.Ordered() && entry.Version.AtMost(previous.Version)
	if certain || position.Ordered() && entry.Version.AtMost(position) {
		// Unless it is certain, the server may only have left out an event.
		evidence = api.Errorf(api.Behind, "%s has a state at resourceVersion %v that the server did not report", wire.Shorten(s.key), entry.Version)
	}
	if !s.checkpoint.TrustNextList {
		return evidence
	}
	if certain && !position.IsZero() {
		s.rolledBack(evidence)
	}
	return nil
}
