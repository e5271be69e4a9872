package stream

import (
	"cmp"
	"errors"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// Handover is passed from one stream of a proxy's client to its next, so that short watches are
// checked and retried as one long watch would be. With the zero value, a stream begins with an audit.
type Handover struct {
	at       time.Time // when the watch was last known to work
	auditing *auditing // nil for the first stream
	trouble  trouble

	ledgerAhead ledger.Version

	timeoutsKept bool // see [timeouts]
}

// auditing is where a stream's audits have got to. It is never changed.
type auditing struct {
	auditor   auditor
	unjudged  *audit // or nil
	malformed int    // see [audits]
	missing   error  // the fault [missingEvents]
}

// trouble is a failure that outlasts the client's watch.
type trouble struct {
	err      error
	outage   outage.Tracker
	unproven time.Duration // the length of the watches in a row that could not prove life
	failures failures
	queue    api.Queue

	// The client has not seen a Retry-After. It is shared, since a version read may outlast its stream.
	waits *askedWaits
}

// Relisting returns what still holds for a client that lists after [ErrGap]. A server that has left out
// events is then checked again soon, as it is after a stream's own list.
func (h Handover) Relisting() Handover {
	if h.auditing == nil || h.auditing.auditor.repairs == 0 {
		return Handover{}
	}
	return Handover{auditing: &auditing{auditor: h.auditing.auditor, missing: h.auditing.missing}}
}

// Listed returns the Handover for a ledger that a list has just filled.
func (h Handover) Listed() Handover {
	if h.at = time.Now(); h.auditing != nil {
		h.auditing = new(*h.auditing)
		h.auditing.auditor.agreed(h.at)
	}
	return h
}

// Rewind returns the Handover for a client that has not read its last events, and resumes from before
// the ledger's version. It gets them again, while the ledger waits.
func (h Handover) Rewind(ledgerAt ledger.Version) Handover {
	if !ledgerAt.Before(h.ledgerAhead) {
		h.ledgerAhead = ledgerAt
	}
	return h
}

// Handover may be called only after Run has returned.
func (s *Stream) Handover() Handover {
	status := s.report.snapshot()
	h := Handover{ledgerAhead: s.ledgerAhead, timeoutsKept: s.machine.timeouts.kept}
	missing := s.report.fault(missingEvents)
	if !s.positionOnly {
		h.auditing = &auditing{s.auditor, s.audits.current, s.audits.malformed, missing}
		if a := s.audits.current; a != nil {
			a.pager = nil // It would keep the whole stream in memory.
		}
	}
	switch failing := status.Err != nil && !errors.Is(status.Err, missing); {
	case failing || s.member.Asked() || s.member.HasNews() || s.machine.state.name() != Watching:
	case status.LastProof.IsZero():
		h.at = s.client.Handover.at
	default:
		h.at = time.Now()
	}
	if s.client.timedOut() { // Otherwise the client may not come back soon.
		h.trouble = s.trouble(status)
	}
	return h
}

func (s *Stream) trouble(status Status) (t trouble) {
	if w, ok := s.machine.state.(*watching); ok && w.unproven && status.LastProof.IsZero() {
		// The client's timeout may be too short for any one watch to be called stalled.
		silent, _ := s.report.silence()
		t.unproven = s.client.Handover.trouble.unproven + silent
		if t.unproven >= s.machine.timing.settle() && status.Err == nil {
			s.report.stalled(t.unproven.Round(time.Second))
		}
	}
	if f := &s.machine.failures; f.recent > 0 {
		t.failures, t.queue = failures{count: f.count, since: f.since}, s.queue
	}
	t.waits = s.pace.askedWaits
	s.report.mu.Lock()
	defer s.report.mu.Unlock()
	t.err, t.outage = s.report.status.Err, s.report.outage
	return t
}

// takeOver goes on from the client's last stream.
func (s *Stream) takeOver(h Handover) {
	s.watchedUntil, s.machine.timeouts.kept, s.ledgerAhead = h.at, h.timeoutsKept, h.ledgerAhead
	away := time.Since(h.at)
	if s.doubt != noDoubt {
		s.doubt = doubtVersion.afterAbsence(away, s.machine.timing)
	}
	if w, ok := s.machine.state.(*watching); ok && away < briefWatch {
		s.doubt, w.unproven = noDoubt, false
	}
	s.pace.askedWaits = cmp.Or(h.trouble.waits, s.pace.askedWaits)
	s.machine.failures, s.queue = h.trouble.failures, h.trouble.queue
	s.report.status.Err, s.report.outage = h.trouble.err, h.trouble.outage
	if a := h.auditing; a != nil {
		s.auditor, s.audits.current, s.audits.malformed = a.auditor, a.unjudged, a.malformed
		s.report.faults[missingEvents], s.report.status.Err = a.missing, cmp.Or(h.trouble.err, a.missing)
	}
}
