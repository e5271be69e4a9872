package stream

import "time"

// watchPlan says how long a watch lasts, and how long it may be silent. It has all that
// [Stream.renewIfSilent] needs of the machine, which that goroutine must not read.
type watchPlan struct {
	timeout    time.Duration
	stallAfter time.Duration // how late it may end
	renewal    renewal
	long       bool          // its end would come too late as proof
	latest     time.Duration // the longest silence that it allows before it is called stalled

	quiet time.Duration // see [timing.quiet]
	first time.Duration // the same, for a stream that has had no event yet
}

func (s *Stream) planWatch(w *watching) watchPlan {
	m := &s.machine
	short := m.timing.shortWatch(m.path.lateness)
	p := watchPlan{renewal: s.renewal(), quiet: m.timing.quiet(m.path.lateness)}
	// By changing over early, an idle stream has no minute with more requests than the later ones.
	p.first = min(short/2, p.quiet)

	silent, sinceEvent := s.report.silence()
	quiet := sinceEvent >= p.quiet
	switch proof := s.chooseProof(p, quiet); {
	case w.unproven:
		p.timeout = m.provingWatch()
	case s.deselect.due(), s.wantsBriefWatch(), proof != byShortWatches && silent > m.timing.grace():
		p.timeout = briefWatch // In the last case, the last watch was ended without proof.
	case proof == byShortWatches && quiet && (m.watched || silent >= p.first):
		p.timeout = max((short - silent).Round(time.Second), briefWatch)
	default:
		p.timeout = s.client.watchFor(longWatch(silent + m.watchStallAfter() - m.timing.grace()))
	}
	if !w.unproven { // To prove life, a watch needs the exact length that the machine chose.
		p.timeout = min(m.path.limit(s.limitForAudit(p.timeout, quiet)), s.client.watchFor(longestWatch))
		p.long = p.timeout > briefWatch && silent+p.timeout > short+time.Second/2
	}
	if p.stallAfter = m.watchStallAfter(); p.timeout > bookmarkSilence {
		p.stallAfter += decisionTime // The timeout counts only from when a busy server got to the request.
	}
	p.latest = (silent + p.timeout + p.stallAfter).Truncate(time.Second) + time.Second
	return p
}

// renewal says what else the end of a watch costs. The budget allows short watches only if that is nothing.
type renewal int

const (
	renewalIsFree renewal = iota
	renewalTests          // a test watch
	renewalLists          // a list or an audit
)

func (s *Stream) renewal() renewal {
	switch m := &s.machine; {
	case m.history.absent, m.timeouts.confirmed && !s.canTest():
		return renewalLists
	case m.timeouts.confirmed:
		return renewalTests
	}
	return renewalIsFree
}
