package stream

import (
	"errors"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// auditLevel says how much an audit must check.
type auditLevel int

const (
	auditNone    auditLevel = iota
	auditVersion            // the server may be behind it: one small read tells
	auditFull               // anything may differ: only a list tells
)

// auditor decides when to audit and what an audit's findings mean. It belongs to
// the stream's goroutine.
type auditor struct {
	every  time.Duration
	timing timing

	current  *audit
	required auditLevel
	urgent   bool      // the audit is required by more than out-of-order events
	due      time.Time // of the routine audit; zero for none

	notBefore           time.Time // after a failed audit
	soonest             time.Time // the same, if the server turns out to have been away
	listNotBefore       time.Time // so that a flapping path does not cause a list each time
	lastBegan           time.Time // of an audit; see auditGap
	outOfOrderNotBefore time.Time // of an audit that only out-of-order events require
	failures            int       // in a row
	repairs             int       // in a row
	unrepaired          int       // differences that are counted, and wait for a list

	pager     pager // what one audit learns of the path serves the next
	malformed int   // responses; every second one changes the encoding

	synced      bool // the stream has caught up once
	watchFailed bool // the last watch failed
	forced      bool // by watches that make no progress
	repair      bool // an audit requires a list, which has not started
}

func (a *auditor) require(d auditLevel) {
	a.required, a.urgent = max(a.required, d), a.urgent || d != auditNone
}

// outOfOrder requires an audit, but not soon after one that found nothing.
func (a *auditor) outOfOrder() { a.required = auditFull }

func (a *auditor) force() {
	if !a.forced {
		a.forced = true
		a.require(auditFull)
	}
}

// schedule sets the routine audit, with jitter so that streams do not audit together.
func (a *auditor) schedule(every time.Duration) {
	a.due = time.Time{}
	if every > 0 {
		a.due = time.Now().Add(backoff.Jitter(every * 9 / 10))
	}
}

// markClean notes that ledger and server agree. A server that has left out events
// may go on doing so, and is checked again soon.
func (a *auditor) markClean() {
	a.required, a.urgent, a.forced, a.unrepaired = auditNone, false, false, 0
	every := a.every
	if soon := a.timing.watch() << min(max(a.repairs-1, 0), 2); a.repairs > 0 && (every <= 0 || soon < every) {
		every = soon
	}
	a.schedule(every)
}

// stop ends the current audit. What it was to check is still required.
func (a *auditor) stop() {
	if a.current != nil {
		a.current.cancel()
		<-a.current.done
		a.require(a.current.level)
		a.current = nil
	}
}

// next returns when the next audit should start, and its level.
func (a *auditor) next() (time.Time, auditLevel) {
	at, earliest := a.due, later(a.notBefore, a.lastBegan.Add(auditGap))
	switch {
	case a.required == auditVersion:
		return earliest, auditVersion
	case a.required == auditFull && a.urgent:
		at = a.listNotBefore
	case a.required == auditFull:
		at = later(a.listNotBefore, a.outOfOrderNotBefore)
	case at.IsZero():
		return at, auditNone
	}
	return later(at, earliest), auditFull
}

func later(t, u time.Time) time.Time {
	if t.Before(u) {
		return u
	}
	return t
}

// limit shortens a watch so that it ends when the auditor has something to do.
func (a *auditor) limit(timeout time.Duration, at *Checkpoint) time.Duration {
	until := timeout
	switch due, level := a.next(); {
	case a.current == nil && level != auditNone:
		until = min(time.Until(due), timeout) + time.Second - 1
	case a.current == nil:
	case a.awaitsHistory():
		until = a.quietEnough(at)
	case a.current.finished() && a.current.version.AtMost(at.ResourceVersion) && !at.Replay.IsZero():
		until = briefWatch // The result waits only for the replay.
	case a.current.finished() && a.current.version.Ordered() && a.current.differences() > 0 && !a.forced:
		// Without a watch cache, each new watch starts to catch up all over again.
	case a.current.finished():
		until = a.timing.grace()
	case a.every > 0:
		until = a.every
	}
	return min(timeout, max(until.Truncate(time.Second), briefWatch))
}

func (a *auditor) saw(key []byte, version ledger.Version, deleted bool) {
	a.forced = false
	if a.current != nil {
		a.current.saw(key, version, deleted)
	}
}

// watchEnded counts the chances that the watch has had to clear the mismatches.
func (a *auditor) watchEnded(o outcome) {
	onTime := o.err == nil && !o.interrupted
	if onTime || o.progress {
		a.forced = false
		if a.watchFailed {
			// The audits that failed in an outage say nothing of the server that is
			// back, and that is when one is needed most.
			a.failures, a.notBefore = min(a.failures, triesBeforeChange), a.soonest
		}
	}
	if !o.interrupted || o.progress {
		a.watchFailed = o.err != nil && !o.progress
	}
	c := a.current
	switch {
	case c == nil || !c.finished() || o.began.Before(c.ended):
	case onTime:
		if c.onTimeWatches++; o.busy < o.timeout*9/10 {
			c.idleWatches++
		}
		c.quiet += o.timeout
	case o.err != nil && !o.progress:
		c.failedWatches++
	}
	if c != nil && o.changes {
		c.quiet = 0
	}
}

// awaitsHistory reports whether the stream has caught up, except perhaps for objects that were
// created and deleted before the audit's list. No list shows those.
func (a *auditor) awaitsHistory() bool {
	c := a.current
	return !a.synced && c != nil && c.finished() && c.err == nil && c.level == auditFull && c.differences() == 0
}

// hasHistory reports whether the watch has brought all that happened before the
// audit's list. A later event or bookmark proves that. The server promises neither,
// so a long enough silence is accepted too.
// https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/v1/types.go#L344
func (a *auditor) hasHistory(at *Checkpoint) bool {
	c := a.current
	return c.version.AtMost(at.complete()) || c.quiet >= a.quietEnough(at) || !orderedPair(c.version, at.ResourceVersion) && c.idleWatches > 0
}

const (
	// bookmarkWatch is the shortest watch that gets a bookmark, which comes 2 s before its end.
	// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cache_watcher.go#L250
	bookmarkWatch = 3 * time.Second

	// searchRate allows for a resource without a watch cache, whose watch is silent
	// while etcd searches its history. It is in versions a second, and on the slow side.
	// https://github.com/etcd-io/etcd/blob/v3.7.4/server/storage/mvcc/watchable_store.go
	searchRate = 5000
)

// quietEnough is how long a watch must bring nothing to show that nothing is left.
func (a *auditor) quietEnough(at *Checkpoint) time.Duration {
	if a.current.version.AtMost(at.ResourceVersion) {
		return briefWatch
	}
	searching := time.Duration(min(a.current.version.Since(at.ResourceVersion)/searchRate, 3600)) * time.Second
	return min(bookmarkWatch+searching, a.timing.watch())
}

func orderedPair(v, w ledger.Version) bool { return v.Ordered() && w.Ordered() }

// auditResult is what a finished audit requires.
type auditResult int

const (
	pending      auditResult = iota // the watch still has a chance
	failed                          // try again later
	notBehind                       // the probe found nothing
	agreed                          // ledger and server agree
	differs                         // list, to repair the differences
	watchIsStuck                    // list, since lists work and watches do not
	wentBack                        // list, in a new epoch
)

func (a *auditor) result(at *Checkpoint) auditResult {
	c := a.current
	switch {
	case c == nil || !c.finished():
		return pending
	case c.err != nil && !a.synced && !a.forced && c.onTimeWatches == 0:
		return pending // A quiet watch is the next best sign of having caught up.
	case c.err != nil:
		return failed
	case c.rolledBack:
		return wentBack
	case c.level == auditVersion && !a.forced:
		return notBehind
	case a.forced && (c.failedWatches < 2 || time.Since(c.ended) < a.timing.stuck()/2):
		return pending // Until the audit worked, it may have been an outage.
	case a.forced:
		return watchIsStuck
	case a.awaitsHistory() && !a.hasHistory(at):
		return pending
	case c.differences() == 0:
		return agreed
	case c.version.AtMost(at.complete()), c.missed, c.quiet >= a.timing.watch(), c.idleWatches > 0 && !orderedPair(c.version, at.ResourceVersion):
		return differs
	}
	return pending
}

// close ends the current audit, and sets the earliest time of the next.
func (a *auditor) close(v auditResult) {
	c := a.current
	a.current, a.repair = nil, v == differs || v == watchIsStuck || v == wentBack
	a.lastBegan = c.began
	if c.seenBehind && !c.rolledBack {
		a.require(auditFull) // A lagging replica, or a restore that new writes have just hidden.
	}
	if v == failed {
		a.retry(c)
		return
	}
	tries := min(a.failures+1, 4)
	a.failures = 0
	if c.level == auditFull {
		a.listNotBefore = c.ended.Add(max(a.timing.grace(), 4*c.ended.Sub(c.began)))
	}
	if v == agreed {
		wait := time.Duration(tries) * a.timing.watch()
		if a.every > 0 {
			wait = min(wait, a.every)
		}
		a.outOfOrderNotBefore = c.began.Add(wait)
		if a.repairs = 0; a.required == auditNone {
			a.markClean()
		}
	}
}

// found returns how many of an audit's differences are new. Those that remain after a failed
// list are not.
func (a *auditor) found(differences int) int {
	if a.unrepaired == 0 {
		a.repairs++
	}
	fresh := max(differences-a.unrepaired, 0)
	a.unrepaired += fresh
	return fresh
}

func (a *auditor) retry(c *audit) {
	a.require(c.level)
	a.failures++
	limit, asked := time.Duration(a.timing), time.Duration(0)
	if failure, ok := errors.AsType[*api.Error](c.err); ok {
		asked = backoff.Jitter(failure.RetryAfter)
		if failure.Cause == api.Forbidden || a.failures > 20 {
			limit *= 20
		}
		if failure.Cause == api.Malformed {
			a.malformed++
		}
	}
	wait := backoff.Delay(a.failures+3, limit)
	a.notBefore, a.soonest = c.ended.Add(max(wait, asked)), c.ended.Add(max(min(wait, a.timing.grace()), asked))
}
