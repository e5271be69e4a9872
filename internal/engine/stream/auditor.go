package stream

import (
	"math/rand/v2"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// auditor decides when to audit and what an audit's findings mean. It reads no clock and no
// socket. An audit goes through start, watchEnded for each watch after its list, judge until
// that has an answer, and conclude.
type auditor struct {
	every  time.Duration
	timing timing
	synced bool // the stream has caught up once
	costly bool // a repair makes a proxy's client list, and handle each object again

	due      time.Time // of the next audit; zero for none
	required bool      // it has a cause, and is not routine
	earliest time.Time // so that a path that keeps failing does not cause a list each time
	calm     time.Time // before this, events out of order cause no audit

	trial trial

	failures   int // in a row
	repairs    int // in a row
	unrepaired int // differences that are counted, and wait for a list
}

// findings are what an audit's list has shown.
type findings struct {
	began, ended time.Time
	paused       time.Duration // of that time; it is no cost to the server
	err          error
	version      ledger.Version
	differences  int  // that the watch has not cleared so far
	missed       bool // the list has a change from before the position, which no watch will bring

	// movesCache says that the list brings a healthy watch cache up to date, and so the bookmark of a watch.
	// One that stays quiet is then most likely on an API server that lags.
	movesCache bool
}

// trial counts the chances that watches have had to clear the differences.
type trial struct {
	onTime int           // watches that began after the list, and ended on time
	idle   int           // of those: the consumer was idle at times, so no events were waiting
	quiet  time.Duration // the length of those since the last change
}

// auditResult is what a finished audit requires.
type auditResult int

const (
	pending auditResult = iota // the watch still has a chance
	failed                     // try again later
	agreed                     // ledger and server agree
	differs                    // list, to repair the differences
)

// auditGap is the least time between two audits.
const auditGap = briefWatch

func newAuditor(every time.Duration, t timing, now time.Time) auditor {
	a := auditor{every: every, timing: t}
	a.schedule(now, every)
	return a
}

// schedule sets the next routine audit, with jitter so that streams do not audit together.
func (a *auditor) schedule(now time.Time, every time.Duration) {
	a.due, a.required = time.Time{}, false
	if every <= 0 {
		return
	}
	spread := every / 10
	if a.earliest.IsZero() && every >= DefaultAuditEvery {
		spread = every / 2 // Streams that have started together are not yet apart.
	}
	a.due = now.Add(max(every-a.slack()-rand.N(spread+1), auditGap))
}

// slack is how long a routine audit may wait for an event or a bookmark, before it ends a watch.
func (a *auditor) slack() time.Duration { return min(max(a.every/40, 0), bookmarkSilence) }

// deadline returns by when the next audit should start, or the zero time.
func (a *auditor) deadline() time.Time {
	if a.due.IsZero() || a.required && a.failures < triesBeforeChange {
		return a.due
	}
	return a.due.Add(a.slack())
}

// require asks for an audit as soon as may be. Earlier failures say nothing of a server that is back.
func (a *auditor) require() { a.requireAt(a.earliest) }

// outOfOrder requires an audit, but not soon after one that found nothing.
func (a *auditor) outOfOrder() {
	if !a.required {
		a.requireAt(backoff.Later(a.earliest, a.calm))
	}
}

func (a *auditor) requireAt(at time.Time) {
	if at = backoff.Later(at, time.Unix(0, 0)); a.due.IsZero() || at.Before(a.due) {
		a.due = at
	}
	a.required = true
}

// isDue reports whether to start an audit.
func (a *auditor) isDue(now time.Time) bool { return !a.due.IsZero() && !now.Before(a.due) }

// start reports whether the audit must wait for the budget: an outage requires one of all streams at once.
func (a *auditor) start() (waits bool) {
	waits = a.required && a.synced
	a.due, a.required, a.trial = time.Time{}, false, trial{}
	return waits
}

// watchEnded counts a watch that has ended after the list.
func (a *auditor) watchEnded(o watchOutcome, f findings) {
	if o.err == nil && !o.interrupted && !o.began.Before(f.ended) {
		if a.trial.onTime++; o.busy < o.timeout*9/10 {
			a.trial.idle++
		}
		a.trial.quiet += o.timeout
	}
	if o.changes {
		a.trial.quiet = 0
	}
}

func (a *auditor) judge(f findings, at *Checkpoint) auditResult {
	switch {
	case f.err != nil && !a.synced && a.trial.onTime == 0:
		return pending // A quiet watch is the next best sign of having caught up.
	case f.err != nil:
		return failed
	case a.awaitsHistory(f) && !a.hasHistory(f, at):
		return pending
	case f.differences == 0:
		return agreed
	case f.version.AtMost(at.complete()), f.missed, a.trial.quiet >= a.patience(f, at), a.trial.idle > 0 && !orderedPair(f.version, at.ResourceVersion):
		return differs
	}
	return pending
}

// patience is how long watches must bring nothing before the differences count.
func (a *auditor) patience(f findings, at *Checkpoint) time.Duration {
	if f.movesCache && !f.version.AtMost(at.ResourceVersion) {
		return 2 * a.timing.settle() // The second may reach another API server, which has the history.
	}
	return a.timing.settle()
}

// wantsOtherServer reports whether the next watch is the last chance, and should have a new connection.
func (a *auditor) wantsOtherServer(f findings, at *Checkpoint) bool {
	return f.differences > 0 && a.trial.quiet >= a.timing.settle() && a.judge(f, at) == pending
}

// trialWatch returns how long the next watch may last, so that it helps to judge the findings.
func (a *auditor) trialWatch(f findings, at *Checkpoint) time.Duration {
	switch {
	case a.awaitsHistory(f):
		return a.quietEnough(f, at)
	case f.version.AtMost(at.ResourceVersion) && !at.Replay.IsZero():
		return briefWatch // The result waits only for the replay.
	case f.version.Ordered() && f.differences > 0:
		return a.timing.settle() // Without a watch cache, each new watch starts to catch up all over again.
	}
	return a.timing.grace()
}

// awaitsHistory reports whether the stream has caught up, except perhaps for objects that were
// created and deleted before the audit's list. No list shows those.
func (a *auditor) awaitsHistory(f findings) bool {
	return !a.synced && f.err == nil && f.differences == 0
}

// hasHistory reports whether the watch has brought all that happened before the
// audit's list. A later event or bookmark proves that. The server promises neither,
// so a long enough silence is accepted too.
// https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/apis/meta/v1/types.go#L344
func (a *auditor) hasHistory(f findings, at *Checkpoint) bool {
	return f.version.AtMost(at.complete()) || a.trial.quiet >= a.quietEnough(f, at) || !orderedPair(f.version, at.ResourceVersion) && a.trial.idle > 0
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
func (a *auditor) quietEnough(f findings, at *Checkpoint) time.Duration {
	if f.version.AtMost(at.ResourceVersion) {
		return briefWatch
	}
	searching := time.Duration(min(f.version.Since(at.ResourceVersion)/searchRate, 3600)) * time.Second
	return min(bookmarkWatch+searching, a.timing.settle())
}

// conclude ends an audit and plans the next. It reports whether the stream has caught up.
func (a *auditor) conclude(f findings, result auditResult) (caughtUp bool) {
	a.earliest = f.ended.Add(max(a.timing.grace(), 4*(f.ended.Sub(f.began)-f.paused)))
	if result == failed {
		a.retry(f)
		// A resource that is never quiet must not wait for ever.
		return api.CauseOf(f.err) != api.Behind && (a.trial.quiet > 0 || a.failures >= triesBeforeChange && a.trial.idle > 0)
	}
	tries := min(a.failures+1, 4)
	a.failures = 0
	if result == agreed {
		wait := time.Duration(tries) * a.timing.settle()
		if a.every > 0 {
			wait = min(wait, a.every)
		}
		a.calm, a.repairs = f.began.Add(wait), 0
	}
	switch {
	case a.required: // While the audit was in progress.
		a.due = backoff.Later(a.due, a.earliest)
	case result == agreed:
		a.agreed(f.ended) // A quiet stream may conclude the audit much later.
	}
	return result == agreed
}

func (a *auditor) retry(f findings) {
	a.failures++
	limit := time.Duration(a.timing)
	if api.CauseOf(f.err) == api.Forbidden || a.failures > 20 {
		limit *= 20
	}
	wait := max(backoff.Delay(a.failures+3, limit), backoff.Jitter(api.RetryAfter(f.err)))
	a.earliest = f.ended.Add(min(wait, a.timing.grace()))
	a.due = backoff.Later(a.due, a.earliest)
	if !a.required {
		a.due, a.required = f.ended.Add(wait), true
	}
}

// agreed notes that ledger and server agree, as after a list. A server that has left out events
// may go on doing so, and is checked again soon. Costly repairs come ever more slowly.
func (a *auditor) agreed(now time.Time) {
	a.unrepaired = 0
	doublings := 2
	if a.costly {
		doublings = 8
	}
	if soon := a.timing.settle() << min(max(a.repairs-1, 0), doublings); a.repairs > 0 && (a.every <= 0 || soon < a.every) {
		a.due, a.required = now.Add(backoff.Jitter(soon*9/10)), true
		return
	}
	if a.schedule(now, a.every); a.costly && a.repairs > 0 {
		a.calm = a.due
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

func orderedPair(v, w ledger.Version) bool { return v.Ordered() && w.Ordered() }
