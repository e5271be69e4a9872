package stream

import (
	"cmp"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// watching reads changes, in one watch after another.
type watching struct {
	unproven bool     // the server has not shown since the last failure that it serves the watch
	repair   *listing // one that was given up; the next goes on with what it learned

	absentSince time.Time // the last sign of life before watches began to fail
	stuck       stuck
	replaysFail bool // the path lets only one event through on each watch
}

// stuck is the evidence that watches fail, although the server is there.
type stuck struct {
	since       time.Time
	failures    int       // of watches, since then or since listWorked
	replaysOnly int       // watches that brought one event, which was their replay
	listWorked  time.Time // when a version read was answered, if one was
}

func (*watching) name() State { return Watching }

type watchOutcome struct {
	outcome
	timeout   time.Duration // that the watch asked for
	busy      time.Duration // spent in the consumer
	lastEvent time.Time     // when it last had an event, if it had any
	events    int           // that it brought, new or not
	replay    replay

	spread      time.Duration // the wait for its events, from the first
	lastSilence time.Duration // between its end and what came before

	lateNews     bool // a change or a bookmark came well after the timeout
	endedInEvent bool // see [source]
	overdue      bool // it did not end on time, but the path is known to work
}

func (m *machine) afterWatch(w *watching, o watchOutcome) step {
	w.replaysFail = w.replaysFail && o.events <= 1
	if o.progress {
		m.alive(w, o)
		m.failures.progressed()
	}
	if o.progress || o.lasted() > m.timing.settle() {
		m.path.closedAfter = 0
	}
	switch {
	case o.interrupted:
		return step{}
	case o.err != nil:
		return m.failed(o.outcome, m.watchFailed(w, o))
	}

	m.alive(w, o)
	w.replaysFail = false
	m.path.watched(o, m.timing)
	// The server's timeout never fires early, so a shorter watch had another end, such as
	// a shutdown. And one that kept the consumer busy may have ended long ago.
	// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/handlers/watch.go#L250
	early := !o.overdue && o.lasted() < o.timeout-min(o.timeout/200, briefWatch/4)
	if readLate := o.busy > max(m.timing.grace(), o.timeout/3); early || readLate {
		return step{doubt: doubtVersion}
	}
	return step{}
}

func (m *machine) alive(w *watching, o watchOutcome) {
	m.watched, w.unproven, w.absentSince, w.stuck = true, false, time.Time{}, stuck{}
	m.failures.alive(o.began)
}

func (m *machine) watchFailed(w *watching, o watchOutcome) step {
	st := m.failures.add(o.outcome, m.timing)
	m.path.watchFailed(o)
	w.unproven = true

	cause, first := o.err.Cause, m.failures.recent == 1
	// Gateways end long requests. The next watch shows at once whether that was all.
	cut := o.lasted() > m.timing.settle() && (cause == api.Closed || cause == api.Broken && !o.err.TimedOut())
	if w.absentSince.IsZero() {
		w.absentSince = o.lastSeen(cut, m.timing)
	}
	st.doubt = st.doubt.afterAbsence(o.ended.Add(st.delay).Sub(w.absentSince), m.timing)

	switch cause {
	case api.Expired, api.Behind:
		// A 410 Gone, or a server that is behind the position: only a list can help.
		// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/storage/cacher/watch_cache_history.go#L237
		m.leaveWatch(new(listing))
		st.quiet = first
		m.failures.expiries++
		return st
	case api.Throttled, api.Unauthorized, api.Forbidden, api.NotFound:
		w.stuck = stuck{} // A refusal is no reason to give up the history.
		return st
	case api.Closed, api.Broken:
		st.quiet = first && (cut || cause == api.Closed && m.path.closedAfter == 0)
		if cause == api.Closed && !cut && !o.progress {
			m.path.closedAfter = o.lasted()
		}
	case api.Unreachable, api.Malformed, api.Stalled, api.Unsupported, api.Invalid, api.ServerError:
	}
	st.tryList = m.checkStuck(w, o)
	return st
}

// lastSeen returns when the server was last known to be there, before a watch failed. It is a time
// of the wall clock alone, since only that one goes on while the machine sleeps.
func (o watchOutcome) lastSeen(cut bool, t timing) time.Time {
	last := cmp.Or(o.lastEvent, o.began)
	if awake := o.ended.Sub(last); cut && awake > time.Duration(t) {
		return last.Round(0).Add(awake) // In so long a silence, version reads have seen the server.
	}
	return last.Add(-o.busy).Round(0)
}

// checkStuck gives up the history once watches have gone on failing after a list has worked.
// Until then it may be an outage. It reports whether to try a list.
func (m *machine) checkStuck(w *watching, o watchOutcome) (tryList bool) {
	s, limit := &w.stuck, m.timing.stuck()
	if s.since.IsZero() {
		s.since = o.ended
	}
	replayOnly := o.replay.came && o.events == 1
	if replayOnly {
		s.replaysOnly++
	}
	wait := limit / 2
	if !o.opened && o.err.Cause != api.Stalled {
		wait += 3 * limit // It looks like an outage, and those pass.
	}
	if o.ended.Sub(s.since) < wait {
		return false
	}
	s.failures++
	switch {
	case replayOnly && s.replaysOnly >= triesBeforeChange && !w.replaysFail:
		// To go without the replay gives up less history than a list does.
		w.replaysFail, w.stuck = true, stuck{since: o.ended}
	case s.listWorked.IsZero():
		return s.failures%triesBeforeChange == 1
	case s.failures >= 2 && o.ended.Sub(s.listWorked) >= limit/2:
		m.repair(w)
	}
	return false
}

// provingWatch is how long to ask a watch to last whose end is to prove life after a failure.
func (m *machine) provingWatch() time.Duration {
	closedAfter := m.path.closedAfter
	if closedAfter >= briefWatch/2 && (closedAfter < 2*briefWatch || m.failures.repeats%2 == 0) {
		// Ask for an end that cannot be mistaken for another such close.
		return min(m.path.limit(m.timing.settle()), (closedAfter + 3*briefWatch/2).Truncate(time.Second))
	}
	return briefWatch
}

// watchStallAfter is how long after its end a watch is called stalled.
func (m *machine) watchStallAfter() time.Duration {
	// The first stall is most likely a dead connection, not a slow server.
	return m.timing.grace()<<min(max(m.failures.stalls-1, 0), 2) + m.path.lateness
}
