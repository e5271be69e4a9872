package stream

import (
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// listing reads all objects, in as many attempts as that takes.
type listing struct {
	// resume is the watch that a repair has interrupted, and may go back to. It is nil if
	// the position is of no use.
	resume *watching

	paged   bool // a streaming list has failed
	endless bool // it had no end bookmark, and that was the only failure
	tries   int  // since the list last got further
	pager   pager
	began   time.Time // its first page

	timesBehind int // that the server contradicted the past
	altered     alteration
}

func (*listing) name() State { return Listing }

type listOutcome struct {
	outcome
	streamed bool // the list was asked for as a watch
	resynced bool // it was of the position, not of the present
	required bool // no watch can follow without one; see [Checkpoint.needsList]
}

// hadNoEnd reports whether a streaming list has failed as if it had been taken for a plain watch.
func (o listOutcome) hadNoEnd() bool {
	return o.streamed && o.opened && (o.err.Cause == api.Stalled || o.err.Cause == api.Invalid && o.err.Code == 0)
}

// cannotStream reports whether the server has no streaming lists, or its watch cache cannot serve one.
// https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/internalversion/validation/validation.go#L61
func (o listOutcome) cannotStream() bool {
	cause := o.err.Cause
	return o.streamed && (cause == api.Invalid || cause == api.Behind && o.err.Code != 0 || cause == api.ServerError && o.opened)
}

// contradictsPast reports whether the stream, and not the server, has failed the list; see rollback.go.
func (o listOutcome) contradictsPast() bool { return o.err.Cause == api.Behind && o.err.Code == 0 }

func (m *machine) afterList(l *listing, o listOutcome) step {
	switch {
	case o.interrupted:
		return step{}
	case o.err != nil:
		return m.failed(o.outcome, m.listFailed(l, o))
	}
	m.state, m.listed = &watching{unproven: m.failures.degraded || o.resynced}, true
	if m.streamed = o.streamed; o.streamed {
		m.history.suspect = false
	} else if l.endless {
		m.path.noStreaming, m.history.suspect = m.path.noStreaming || m.history.suspect, true
	}
	if !m.history.absent || !m.failures.degraded { // Otherwise it is only a part of an attempt to watch.
		m.failures.stalls, m.failures.healthySince, m.path.failures = 0, o.ended, 0
	}
	if l.endless && !o.streamed && !m.history.absent {
		return step{doubt: doubtAll} // The watch may ignore its resourceVersion too.
	}
	if o.lasted() > m.timing.grace() {
		return step{doubt: doubtVersion} // The server may have been away since it made the list.
	}
	return step{}
}

func (m *machine) listFailed(l *listing, o listOutcome) step {
	st := m.failures.add(o.outcome, m.timing)
	if o.progress {
		m.failures.progressed()
		m.failures.stalls, st.queue = min(m.failures.stalls, 1), ""
	}
	l.endless = l.tries == 0 && o.hadNoEnd()
	l.chooseWay(o, &m.path)
	switch cause := o.err.Cause; {
	case o.cannotStream(): // The next attempt will show any other problem.
		m.failures.recent--
		st.quiet, st.doubt, st.redial, st.queue = true, noDoubt, false, ""
		if m.failures.count == 1 {
			st.delay = backoff.Jitter(o.err.RetryAfter) // This happens at every start on such a server.
		}
		return st
	case o.streamed && l.paged && m.failures.recent == 1 && cause != api.Unreachable:
		// Pages may work. A 403 may hold for every watch, so one must be seen to work.
		st.quiet, m.failures.degraded = true, m.failures.degraded || cause == api.Forbidden
	case o.contradictsPast():
		return l.contradicted(st)
	case cause == api.Expired:
		st.quiet = m.failures.recent == 1
	}
	if l.resume != nil && !o.required && m.watched {
		// A repair that has changed nothing yet must not keep the watch waiting.
		m.state, st.doubt = &watching{unproven: true, repair: l}, doubtAll
	}
	return st
}

// chooseWay chooses between a streaming list and pages, after a failure.
func (l *listing) chooseWay(o listOutcome, p *path) {
	if l.tries++; o.progress {
		l.tries = 1
	}
	cause := o.err.Cause
	switch cause {
	case api.Unauthorized, api.NotFound:
		return // The answer would be the same.
	case api.Behind:
		if o.contradictsPast() {
			return
		}
	case api.Unreachable:
		if l.tries%triesBeforeChange != 0 {
			return
		}
	case api.Broken, api.Closed, api.Malformed, api.Stalled, api.Expired, api.Forbidden, api.Invalid, api.ServerError,
		api.Throttled, api.Unsupported:
		if !o.streamed || cause != api.Invalid {
			p.attemptFailed(o.outcome)
		}
	}
	switch again := l.tries%(2*triesBeforeChange) == 0; {
	case o.streamed:
		// Pages can be resumed, so one failure is reason enough.
		l.paged, p.noStreaming = true, cause == api.Invalid && o.err.Explained != nil
	case cause == api.Forbidden:
		// The user may have the right to watch and not to list.
		l.paged, p.noStreaming = false, p.noStreaming && !again
	case again, cause == api.Invalid, cause == api.Unsupported:
		l.paged = false
	}
}

// leaveWatch changes to a list. An answer of the server has led to that, so it is not known to be
// slow to list, however often the watch has stalled.
func (m *machine) leaveWatch(l *listing) { m.state, m.failures.stalls = l, min(m.failures.stalls, 1) }

// repair is leaveWatch for a watch that may go on if the list fails.
func (m *machine) repair(w *watching) {
	l := w.repair
	if l == nil {
		l = new(listing)
	}
	l.resume = w
	l.pager.restart() // The pages of a list that was given up are now out of date.
	m.leaveWatch(l)
}
