package stream

import (
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// Handover is passed from one stream of a proxy's client to its next, so that short watches are
// checked and retried as one long watch would be. With the zero value, a stream begins with an audit.
type Handover struct {
	at       time.Time // when the ledger was last known to agree with the server
	auditDue time.Time
	trouble  trouble

	timeoutsKept bool // see [timeouts]
}

// trouble is a failure that outlasts the client's watch.
type trouble struct {
	err      error
	outage   outage.Tracker
	unproven time.Duration // the length of the watches in a row that could not prove life
	failures failures
	queue    api.Queue

	allAfter, listsAfter time.Time // see [pace]: the client has not seen the Retry-After
}

// JustListed returns the Handover for a ledger that a list has just filled.
func JustListed() Handover { return Handover{at: time.Now()} }

// Handover may be called only after Run has returned.
func (s *Stream) Handover() Handover {
	status := s.report.snapshot()
	unchecked := s.auditor.required || s.member.Asked() || s.member.HasNews()
	var h Handover
	switch {
	case unchecked || status.Err != nil || s.machine.state.name() != Watching:
	case status.LastProof.IsZero():
		h = s.client.Handover
	default:
		h = Handover{at: time.Now(), auditDue: s.auditor.due}
	}
	h.trouble, h.timeoutsKept = trouble{}, s.machine.timeouts.kept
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
	t.allAfter, t.listsAfter = s.pace.allAfter, s.pace.listsAfter // Nothing else runs now.
	s.report.mu.Lock()
	defer s.report.mu.Unlock()
	t.err, t.outage = s.report.status.Err, s.report.outage
	return t
}

// takeOver goes on from the client's last stream.
func (s *Stream) takeOver(h Handover) {
	s.watchedUntil, s.machine.timeouts.kept = h.at, h.timeoutsKept
	if !h.auditDue.IsZero() {
		s.auditor.due = h.auditDue
	}
	away := time.Since(h.at)
	if s.doubt != noDoubt {
		s.doubt = doubtVersion.afterAbsence(away, s.machine.timing)
	}
	if w, ok := s.machine.state.(*watching); ok && away < briefWatch {
		s.doubt, w.unproven = noDoubt, false
	}
	s.pace.allAfter, s.pace.listsAfter = h.trouble.allAfter, h.trouble.listsAfter
	s.machine.failures, s.queue = h.trouble.failures, h.trouble.queue
	s.report.status.Err, s.report.outage = h.trouble.err, h.trouble.outage
}
