package stream

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Memory is how much is remembered of what a proxy's client has seen.
type Memory int

// From the least to the most.
const (
	Position   Memory = iota // enough to resume
	Identities               // and each object's key, UID and version: enough to find a difference
	Bodies                   // and its last body: enough to send the difference
)

// ErrGap ends a stream whose client must list, since the stream cannot tell it what has changed.
var ErrGap = errors.New("changes may be missing, and only a new list can bring them")

// limitMemory drops the bodies at once, and the ledger as soon as no list needs it.
func (s *Stream) limitMemory(m Memory) {
	if m < Bodies && !s.clientRepairs {
		s.config.KeepBodies, s.clientRepairs, s.auditor.costly = false, true, true
		s.ledger.DropBodies()
	}
	if m == Position {
		s.ledgerDisabled = true
		s.dropLedgerIfIdle()
	}
}

// smallLedger is how many entries take less memory than a list's buffers.
const smallLedger = 1000

// dropLedgerIfIdle drops a disabled ledger, unless a list is in progress and there is memory for it.
func (s *Stream) dropLedgerIfIdle() {
	if !s.ledgerDisabled {
		return
	}
	if s.checkpoint.HasPendingList() && (s.ledger.Len() <= smallLedger || !s.positionOnly && !s.client.OverLimit()) {
		return
	}
	if !s.positionOnly {
		s.stopAudit()
		s.auditor, s.positionOnly = auditor{synced: true}, true
		s.report.setFault(missingEvents, nil) // No audit is left to clear it.
	}
	s.ledger.Clear()
}

// listIsInVain reports whether the client would have to list, whatever the stream's own list showed.
// Without bodies, that can only show that nothing differs.
func (s *Stream) listIsInVain() bool {
	return s.positionOnly || s.ledgerAhead.Ordered() || s.clientRepairs && s.checkpoint.PendingList == Inferred
}

// leaveRepairToClient makes the client list for the differences of an audit. No list of the stream's
// own can tell a rollback, so the audit does, unless its differences keep coming back.
func (s *Stream) leaveRepairToClient(a *audit) {
	if !s.clientRepairs {
		return
	}
	if s.checkpoint.requireList(); s.auditor.repairs == 1 && a.wentBack() {
		s.rolledBack(errors.New("an object has an older resourceVersion than before"))
		s.auditor.repairs = 1 // The audit may be what is wrong.
	}
}

// wentBack reports whether the audit has found an object in an older state than the ledger's.
func (a *audit) wentBack() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.mismatches {
		if m.version.Before(m.known) {
			return true
		}
	}
	return false
}

// bypassesLedger reports whether the ledger cannot tell if the client has had an event.
func (s *Stream) bypassesLedger(version ledger.Version) bool {
	return s.positionOnly || s.ledgerAhead.Ordered() && version.AtMost(s.ledgerAhead)
}

// passEvent is applyEvent without a ledger: only the position and the events at it
// show a repeat.
func (s *Stream) passEvent(ctx context.Context, e *wire.Event, now time.Time, entry ledger.Entry, unseen bool, o *watchOutcome) error {
	if !unseen {
		s.repeated(entry.Version, o)
		return nil
	}
	s.report.sawEvent(now, s.ahead.asOf(now))
	s.checkpoint.sawEvent(entry.Version, e.Type == watch.Deleted)
	o.changes = true
	s.report.moved(&s.checkpoint)
	change := s.prepare(e.Type, Watched, &e.Object, entry, ledger.Entry{})
	if !s.positionOnly && entry.Version == s.ledgerAhead { // The ledger may lack the later events of its last version.
		if a := s.audits.current; a != nil {
			a.saw(s.key, entry.Version, e.Type == watch.Deleted)
		}
		return s.deliver(ctx, change)
	}
	defer s.report.pauseSilenceTimer()()
	return s.giveConsumer(ctx, change)
}
