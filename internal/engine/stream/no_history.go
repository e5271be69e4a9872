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

// Some servers start each watch at the present, whatever version it asks for. What changes
// between a list and a watch, or between two watches, would be lost. So on such a server the stream
// opens each watch first, then lists, and then reads the watch.
//
// The list of OpenShift's projects has no version, and their deletions have only a name:
// https://github.com/openshift/openshift-apiserver/blob/2845ba549daeb9deee74d6e503bb478b7ddbd18e/pkg/project/auth/watch.go

// noVersion is the position after a list that has none. Events do not move it, since they
// need not come in the order of their versions.
var noVersion = ledger.ParseVersion("0")

// history is what a stream knows of the server's history.
type history struct {
	absent  bool
	suspect bool // it took a streaming list for a plain watch, which kube-apiserver never does

	// If lists have a version, the signs are a replay that does not come, and audits that
	// find only what happened before the watch's first change. A test decides.
	firstChange   ledger.Version // of the last watch
	repeats       bool           // the last watch has brought what was known
	missedReplays int            // in a row
	audited       ledger.Version // the last replay whose absence has caused an audit
}

// positionAfter returns the position after a list with the given version, which may be none.
func (s *Stream) positionAfter(version ledger.Version) (ledger.Version, error) {
	h, position := &s.machine.history, s.checkpoint.ResourceVersion
	switch {
	case !version.IsZero() && version != noVersion:
		if position.IsZero() || position == noVersion {
			h.absent = false // The path had damaged the last list.
			s.closeOpenedWatch()
			s.readsByWatch.Store(false)
		}
		return version, nil
	case !position.IsZero() && position != noVersion:
		return version, api.Errorf(api.Malformed, "the list has no resourceVersion to watch from")
	case s.opened == nil:
		// The next attempt shows whether the resource can be watched, and whether this happens again.
		h.absent = true
		return version, errInterrupted
	}
	return noVersion, nil
}

// checkReplay notes whether a watch has begun where it was asked to. It is called at the first
// change, or else at the end. After a failure, a rollback may explain a missing replay.
func (s *Stream) checkReplay(ctx context.Context, w *watching, o *watchOutcome) {
	h := &s.machine.history
	if o.changes {
		h.firstChange = s.checkpoint.ResourceVersion
	}
	switch {
	case o.replay.came:
		h.missedReplays = 0
	case o.replay.of.Ordered() && !w.unproven && !s.positionOnly:
		// Only a change shows that the watch is not just silent.
		if h.missedReplays++; o.changes && h.missedReplays > 1 && s.findsNoHistory(ctx) {
			s.watchdog.interruptWhenIdle()
		}
		if h.audited != o.replay.of {
			h.audited = o.replay.of
			s.outOfOrder()
		}
	}
}

// explainedByNoHistory reports whether an audit's differences have just shown that the server has no history.
func (s *Stream) explainedByNoHistory(ctx context.Context, a *audit) bool {
	h := &s.machine.history
	signs := s.auditor.repairs > 1 || h.suspect || h.missedReplays > 0
	return signs && (h.repeats || a.onlyBefore(h.firstChange)) && s.findsNoHistory(ctx)
}

// findsNoHistory tests a server that is not yet known to have no history, and notes if it has none.
// A path that loses events gives the same signs. But there, a watch from the oldest version brings
// an old event or a 410, and one from the position brings no old event.
func (s *Stream) findsNoHistory(ctx context.Context) bool {
	h, position := &s.machine.history, s.checkpoint.ResourceVersion
	if h.absent {
		return false
	}
	first, ok := s.firstEvent(ctx, ledger.Numbered(1))
	if h.absent = ok && !first.AtMost(position); ok && !h.absent {
		first, _ = s.firstEvent(ctx, position)
		h.absent = first.AtMost(position) // The server begins each watch with all objects.
	}
	return h.absent
}

// firstEvent returns the version of the first event of a brief watch, or zero if the watch has worked
// and brought none. If it has not worked, ok is false.
func (s *Stream) firstEvent(ctx context.Context, after ledger.Version) (first ledger.Version, ok bool) {
	m := &s.machine
	s.config.Client.Budget().Spend()
	ctx, cancel := context.WithTimeoutCause(ctx, briefWatch+max(m.timing.grace()/2, time.Second), errTestOver)
	defer cancel()
	from := s.sideSource(time.Duration(m.timing))
	err := from.events(ctx, from.selection.Watch(after.String(), briefWatch), func(e *wire.Event) error {
		if e.Type == watch.Bookmark {
			return nil
		}
		first = ledger.ParseVersion(e.Object.ResourceVersion)
		return errTestOver
	})
	endedOnTime := err == nil && time.Since(from.began) >= briefWatch*9/10
	stayedOpen := from.opened && errors.Is(err, errTestOver) && m.timeouts.ignored
	return first, first.Ordered() || endedOnTime || stayedOpen
}

// onlyBefore reports whether all that the audit has found may have happened before a version.
func (a *audit) onlyBefore(version ledger.Version) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.mismatches {
		if !m.gone && !m.version.Before(version) {
			return false
		}
	}
	return version.Ordered()
}

// checkOpenedEvent reports whether an event of an [openedWatch] is about an object that the list has deleted.
func (s *Stream) checkOpenedEvent(typ watch.EventType, entry ledger.Entry) (unlisted bool) {
	if s.opened == nil {
		return false
	}
	if h := &s.machine.history; typ != watch.Added && entry.Version.Ordered() && entry.Version.AtMost(s.opened.position) {
		h.absent, h.missedReplays = false, 0 // It happened before the watch was opened.
	}
	return s.opened.unlisted[entry.UID]
}

// identifyDeleted gives a deletion that has only a name the identity of the known object.
func identifyDeleted(o *wire.Object, known ledger.Entry) ledger.Entry {
	o.UID, o.ResourceVersion = known.UID.Append(nil), []byte(known.Version.String())
	return ledger.Entry{UID: known.UID, Version: known.Version}
}
