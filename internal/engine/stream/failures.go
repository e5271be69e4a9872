package stream

import (
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// triesBeforeChange is how often a request may fail in a row before the stream tries something
// else, or waits for the budget.
const triesBeforeChange = 3

// failures counts what has gone wrong lately, in any state, and sets the delays from that.
type failures struct {
	count    int       // since the last healthy period: sets the delay
	since    time.Time // of the first of those
	expiries int       // the same, of the position alone
	recent   int       // since the last sign of life: the first may be routine
	degraded bool      // one of those was not routine
	stalls   int       // in a row: each doubles the time allowed
	repeats  int       // of cause, in a row
	cause    api.Cause

	healthySince time.Time
}

// add counts a failed attempt, and returns the step that any state would take.
func (f *failures) add(o outcome, t timing) step {
	if !f.healthySince.IsZero() && o.ended.Sub(f.healthySince) >= t.grace() {
		f.count, f.expiries = 0, 0
	}
	if f.count == 0 {
		f.since = o.ended
	}
	f.healthySince = time.Time{}
	f.count++
	f.recent++
	cause := o.err.Cause
	if f.repeats++; cause != f.cause {
		f.repeats, f.cause = 1, cause
	}
	if cause == api.Stalled {
		f.stalls++
	}

	st := step{delay: f.delay(o, t), doubt: doubtAfter(cause)}
	errorEvent := cause == api.ServerError && o.err.Header == nil // The client itself acts on an HTTP status.
	st.redial = cause == api.Behind || (cause == api.Closed || errorEvent) && f.repeats%triesBeforeChange == 0
	lasting := f.count > triesBeforeChange
	switch {
	case cause == api.NotFound && o.state == Resolving:
		lasting = false // The search is shared, and has its own place in the budget.
	case cause == api.Expired && o.state == Watching:
		lasting = f.expiries >= triesBeforeChange // After an outage, it is a sign that the server is back.
	}
	if lasting {
		st.queue, st.failing = queueOf(cause), o.ended.Sub(f.since)
	}
	return st
}

// redialAge is how old a connection must be to be replaced. It grows while new ones do not help.
func (f *failures) redialAge(o outcome, t timing) time.Duration {
	return max(o.lasted(), time.Duration(min(f.repeats/triesBeforeChange-1, 6))*t.backoff())
}

func (f *failures) delay(o outcome, t timing) time.Duration {
	count, limit := f.count, t.backoff()
	switch {
	case o.err.Cause == api.NotFound:
		// A search that had to wait for discovery has used up a part of the pause.
		poll := max(missingPoll-o.lasted(), missingPoll/8)
		return backoff.Jitter(max(min(backoff.Delay(count, 2*missingPoll), poll), o.err.RetryAfter))
	case o.err.Cause == api.Expired && o.state == Watching:
		// One 410 is normal. Many in a row cost a list each, so they wait longer.
		count, limit = f.expiries+1, 3*limit
	}
	return max(backoff.Delay(count, limit), backoff.Jitter(o.err.RetryAfter))
}

// progressed shortens the delays. A path that cuts after every event is not healthy, but
// waiting long on it would lose the history.
func (f *failures) progressed() { f.count = min(f.count, triesBeforeChange-1) }

// alive notes that a watch which began at the given time has worked.
func (f *failures) alive(since time.Time) {
	f.recent, f.degraded, f.stalls, f.repeats = 0, false, 0, 0
	if f.healthySince.IsZero() {
		f.healthySince = since
	}
}

// The queues for outages. Each other cause has one of its own name.
const (
	connectionQueue api.Queue = "connection"
	serverQueue     api.Queue = "server"
)

// queueOf puts failures together that are likely to end together.
func queueOf(cause api.Cause) api.Queue {
	switch cause {
	case api.Unreachable, api.Broken, api.Closed, api.Stalled, api.Malformed:
		return connectionQueue
	case api.ServerError, api.Throttled:
		return serverQueue
	default:
		return api.Queue(cause)
	}
}

// isOutage reports whether a failure says nothing about the request that met it.
func isOutage(queue api.Queue) bool { return queue == connectionQueue || queue == serverQueue }

// isRefusal reports whether a failure is over as soon as a request is accepted.
func isRefusal(queue api.Queue) bool {
	return queue == api.Queue(api.Unauthorized) || queue == api.Queue(api.Forbidden) || queue == api.Queue(api.NotFound)
}

// ends reports whether an attempt shows that the failure for which it waited in a queue is over.
func (o outcome) ends(queue api.Queue) bool {
	if o.state == Resolving && queue == api.Queue(api.NotFound) {
		return false // A gateway may give 404 for the watches of a resource that a search finds.
	}
	return o.err == nil || o.progress || isOutage(queue) && queueOf(o.err.Cause) != queue
}
