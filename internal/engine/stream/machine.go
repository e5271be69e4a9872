package stream

import (
	"cmp"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// State names what a stream is doing.
type State string

// The states.
const (
	Resolving  State = "resolving"
	Listing    State = "listing"
	Watching   State = "watching"
	BackingOff State = "backing-off"
	Stopped    State = "stopped"
)

// outcome is how one attempt went.
type outcome struct {
	state        State
	began, ended time.Time

	// With neither err nor interrupted, the resource was found, the list was
	// complete, or the watch ended on time.
	err         *api.Error
	interrupted bool // by the stream itself

	streamed  bool          // the list was asked for as a watch
	probed    bool          // the failure is that of a watch, tried after the list
	timeout   time.Duration // that the watch asked for
	busy      time.Duration // spent in the consumer during the watch
	lastEvent time.Time     // when the watch last had an event, if it had any
	opened    bool          // the watch was answered with 200
	progress  bool          // the position moved, or the list got further
	changes   bool          // the watch brought a change
	resynced  bool          // the list was of the position, not of the present
	needsList bool          // see [Checkpoint.PendingList] and [Checkpoint.Resync]

	replaying ledger.Version // whose events the watch asked to have again, if any
	replayed  bool           // and some came
	events    int            // that the watch brought, new or not
}

// verb returns the RBAC verb that the attempt needed.
func (o outcome) verb() string {
	switch {
	case o.state == Resolving:
		return "find"
	case o.state == Listing && !o.streamed && !o.probed:
		return "list"
	}
	return "watch"
}

// step is what to do before the next attempt.
type step struct {
	delay     time.Duration
	quiet     bool       // the failure is routine, and the stream stays live
	audit     auditLevel // what to check once the server is back
	redial    bool       // another backend may do better
	trustList bool       // trust a list that contradicts earlier events
	stuck     bool       // watches make no progress: see whether a list would
	fatal     string     // why no retry can help
}

// machine chooses a stream's next attempt, and the delay before it. It reads no clock and no
// socket.
type machine struct {
	timing    timing
	selectors bool
	state     State // of the next attempt
	strategy  requestStrategy

	expired  bool // the position is of no use, so only a list will do
	unproven bool // the server has not shown since the last failure that it serves the watch
	degraded bool // that failure was not routine
	listed   bool // a list has been complete
	watched  bool // a watch has worked

	replaysFail bool // the path lets only one event through on each watch

	failures       int // since the last healthy period: sets the delay
	expiries       int // the same, of the position alone
	recentFailures int // since the last sign of life: the first may be routine
	stalls         int // in a row: each doubles the time allowed
	repeats        int // of lastCause, in a row
	behindCount    int // times that the server was behind, since the last list
	lastCause      api.Cause

	lateness     time.Duration // of the last watch that ended by itself
	closedAfter  time.Duration // the age of the last watch that was closed with nothing in it
	healthySince time.Time
	absentSince  time.Time // the last sign of life before watches began to fail
	stuckSince   time.Time
}

func newMachine(config Config, from Checkpoint) machine {
	m := machine{
		timing:    timing(config.MaxSilence),
		selectors: config.Labels != "" || config.Fields != "",
		state:     Watching,
		unproven:  true,
	}
	if from.HasPendingList() || from.needsResync() {
		m.state = Listing
	}
	return m
}

// next maps every outcome to the next state, and to the step that leads there.
func (m *machine) next(o outcome) step {
	m.replaysFail = m.replaysFail && o.events <= 1
	if o.state == Watching && o.progress {
		m.alive(o.began)
		m.closedAfter = 0
		// A path that cuts after every event is not healthy, but waiting long on
		// it would lose the history.
		m.failures = min(m.failures, 2)
	}
	switch {
	case o.interrupted:
		return step{}
	case o.err == nil:
		return m.succeeded(o)
	}

	if !m.healthySince.IsZero() && o.ended.Sub(m.healthySince) >= m.timing.grace() {
		m.failures, m.expiries = 0, 0
	}
	m.healthySince, m.unproven = time.Time{}, true
	m.failures++
	m.recentFailures++
	if m.repeats++; o.err.Cause != m.lastCause {
		m.repeats, m.lastCause = 1, o.err.Cause
	}
	if o.err.Cause == api.Stalled {
		m.stalls++
	}

	st := step{delay: m.delay(o), audit: auditAfter(o)}
	st.redial = o.err.Cause == api.Behind || o.err.Cause == api.Closed && m.repeats%triesBeforeChange == 0
	switch o.state {
	case Listing:
		m.listFailed(o, &st)
	case Watching:
		m.watchFailed(o, &st)
	case Resolving, BackingOff, Stopped:
	}
	if o.err.Cause == api.NotFound {
		// Resolving will give a better error than a 404 does.
		m.state, st.quiet = Resolving, m.recentFailures == 1 && o.state != Resolving
	}
	m.degraded = m.degraded || !st.quiet
	st.fatal = m.fatalReason(o)
	return st
}

func (m *machine) succeeded(o outcome) step {
	m.state = Watching
	switch o.state {
	case Resolving:
		if o.needsList || m.expired {
			m.state = Listing
		}
	case Listing:
		m.listed, m.expired, m.unproven = true, false, m.degraded || o.resynced
		m.stalls, m.behindCount = 0, 0
		m.healthySince, m.absentSince, m.stuckSince = o.ended, time.Time{}, time.Time{}
		m.strategy.listed()
		if o.ended.Sub(o.began) > m.timing.grace() {
			return step{audit: auditVersion} // The server may have been away since it made the list.
		}
	case Watching:
		m.alive(o.began)
		m.replaysFail = false
		m.lateness = min(max(o.ended.Sub(o.began)-o.busy-o.timeout, 0), time.Duration(m.timing))
		m.strategy.watched(o)
		if o.timeout >= m.strategy.limit(m.timing.watch()) {
			m.closedAfter = 0
		}
		// The server's timeout never fires early, so a shorter watch had another end, such as
		// a shutdown. And one that kept the consumer busy may have ended long ago.
		// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/handlers/watch.go#L250
		if o.ended.Sub(o.began) < o.timeout*995/1000 || o.busy > m.timing.grace() {
			return step{audit: auditVersion}
		}
	case BackingOff, Stopped:
	}
	return step{}
}

// alive notes that a watch which began at the given time has worked.
func (m *machine) alive(since time.Time) {
	m.watched, m.unproven, m.degraded = true, false, false
	m.recentFailures, m.stalls, m.repeats = 0, 0, 0
	m.absentSince, m.stuckSince = time.Time{}, time.Time{}
	if m.healthySince.IsZero() {
		m.healthySince = since
	}
}

func (m *machine) watchFailed(o outcome, st *step) {
	m.strategy.watchFailed(o)
	if m.absentSince.IsZero() {
		// The server may have gone long before the watch failed. Round leaves the wall
		// clock alone, which also counts while the machine sleeps.
		m.absentSince = cmp.Or(o.lastEvent, o.began).Add(-o.busy).Round(0)
	}
	if st.audit == auditVersion && o.ended.Add(st.delay).Sub(m.absentSince) > m.timing.grace() {
		// That is time enough for a restore, and for new writes to hide it from a probe.
		st.audit = auditFull
	}
	switch o.err.Cause {
	case api.Expired, api.Behind:
		// A 410 Gone, or a server that is behind the position: only a list can help.
		// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/storage/cacher/watch_cache_history.go#L237
		m.state, m.expired = Listing, true
		m.expiries++
		st.quiet = m.recentFailures == 1
		return
	case api.Throttled, api.Unauthorized, api.Forbidden, api.NotFound:
		// A refusal is no reason to give up the history.
		m.stuckSince = time.Time{}
		return
	case api.Closed:
		st.quiet = m.recentFailures == 1 && m.closedAfter == 0
		if !o.progress {
			m.closedAfter = o.ended.Sub(o.began)
		}
	case api.Unreachable, api.Broken, api.Malformed, api.Stalled, api.Unsupported, api.Invalid, api.ServerError:
	}

	if m.stuckSince.IsZero() {
		m.stuckSince = o.ended
	}
	limit := m.timing.stuck()
	if !o.opened && o.err.Cause != api.Stalled {
		limit *= 4 // It looks like an outage, and those pass.
	}
	st.stuck = o.ended.Sub(m.stuckSince) >= limit-m.timing.stuck()/2 // The auditor waits for the rest.
	if st.stuck && o.replayed && o.events == 1 && !m.replaysFail {
		// To go without the replay gives up less history than a list does.
		m.replaysFail, m.stuckSince, st.stuck = true, o.ended, false
	}
}

// confirmations is how often a server must be seen behind before a rollback is accepted. Once
// may be a lagging replica.
const confirmations = 3

// recheckDelay is the wait after the server was seen behind so many times.
func recheckDelay(behindCount int) time.Duration { return backoff.Delay(behindCount+1, time.Second) }

func (m *machine) listFailed(o outcome, st *step) {
	if o.progress {
		m.failures, m.stalls = min(m.failures, 2), min(m.stalls, 1)
	}
	m.strategy.listFailed(o)
	switch cause := o.err.Cause; {
	case o.streamed && (cause == api.Invalid || cause == api.ServerError && o.opened):
		// The server has no streaming lists. The next attempt will show any other problem.
		// https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/internalversion/validation/validation.go#L61
		m.recentFailures--
		st.quiet, st.audit = true, auditNone
		if m.failures == 1 {
			st.delay = backoff.Jitter(o.err.RetryAfter) // This happens at every start on such a server.
		}
		return
	case cause == api.Behind && o.err.Code == 0:
		m.behindCount++
		st.quiet, st.trustList = true, m.behindCount >= confirmations
		if m.behindCount <= confirmations {
			st.delay = recheckDelay(m.behindCount) // The server is answering, however long it was away.
		}
		return
	case cause == api.Expired:
		st.quiet = m.recentFailures == 1
	}
	if !o.needsList && !m.expired && m.watched {
		// A repair that has changed nothing yet must not keep the watch waiting.
		m.state, st.audit = Watching, auditFull
	}
}

// repair changes from watching to listing. An audit has just shown that the server is not
// slow to list, however often the watch has stalled.
func (m *machine) repair() { m.state, m.stalls = Listing, min(m.stalls, 1) }

func (m *machine) delay(o outcome) time.Duration {
	failures, limit := m.failures, m.timing.backoff()
	switch {
	case o.err.Cause == api.NotFound:
		// A search that had to wait for discovery has used up a part of the pause.
		poll := max(missingPoll-o.ended.Sub(o.began), missingPoll/8)
		return backoff.Jitter(max(min(backoff.Delay(m.failures, 2*missingPoll), poll), o.err.RetryAfter))
	case o.err.Cause == api.Expired && o.state == Watching:
		// One 410 is normal. Many in a row cost a list each, so they wait longer.
		failures, limit = m.expiries+1, 3*limit
	}
	return max(backoff.Delay(failures, limit), backoff.Jitter(o.err.RetryAfter))
}

// auditAfter says what a failure may have hidden.
func auditAfter(o outcome) auditLevel {
	switch o.err.Cause {
	case api.Unreachable, api.Stalled, api.ServerError, api.NotFound, api.Behind:
		return auditFull
	case api.Broken, api.Closed, api.Malformed, api.Throttled, api.Unauthorized, api.Forbidden, api.Unsupported, api.Invalid:
		return auditVersion
	case api.Expired: // A list follows.
	}
	return auditNone
}

// fatalReason names the user's mistake, if the failure is one. The server itself must have
// refused, twice, a request that has never worked.
func (m *machine) fatalReason(o outcome) string {
	if o.err.Explained == nil || m.watched || m.repeats < 2 {
		return ""
	}
	message := o.err.Explained.Message
	switch {
	case o.err.Cause == api.Unsupported && o.verb() == "watch":
		return "the resource cannot be watched"
	case o.err.Cause == api.Invalid && m.selectors && !m.listed &&
		(strings.Contains(message, "label") || strings.Contains(message, "selector")):
		return "the server does not accept the selector"
	}
	return ""
}

// paced reports whether the next attempt is more than a routine renewal. Streams
// share one search for their resource, which paces itself.
func (m *machine) paced() bool { return m.state == Listing || m.state == Watching && m.unproven }

// watchTimeout is how long to ask the next watch to last.
func (m *machine) watchTimeout() time.Duration {
	full := m.strategy.limit(m.timing.watch())
	switch {
	case !m.unproven:
		return full
	case m.closedAfter < briefWatch/2:
		return briefWatch
	case m.closedAfter < 2*briefWatch || m.repeats%2 == 0:
		// Ask for an end that cannot be mistaken for another such close.
		return min(full, (m.closedAfter + 3*briefWatch/2).Truncate(time.Second))
	}
	return briefWatch
}

// endedOnTime reports whether a watch ended because its timeout said so. A gateway
// that delays an empty answer ends every watch at the same age,
// whatever was asked.
func (m *machine) endedOnTime(o outcome, lasted time.Duration) bool {
	late := lasted - o.timeout
	// The path may have stopped being slow since its lateness was measured.
	off := min((late - m.lateness).Abs(), max(late.Abs(), briefWatch/2))
	sameAgeAsLastClose := !o.progress && m.closedAfter > 0 && (lasted-m.closedAfter).Abs() < off
	return lasted >= o.timeout*9/10 && !sameAgeAsLastClose
}

// watchStallAfter is how long after its end a watch is called stalled.
func (m *machine) watchStallAfter() time.Duration {
	// The first stall is most likely a dead connection, not a slow server.
	return m.timing.grace()<<min(max(m.stalls-1, 0), 2) + m.lateness
}

// listStallAfter is how long a list may go without an object. A large list on a
// slow server must get through in the end.
func (m *machine) listStallAfter() time.Duration {
	return m.timing.progress() << min(max(m.stalls-1, 0), 4)
}
