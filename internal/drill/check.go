package drill

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// observationTime is how long a client is still observed after it has recovered.
const observationTime = 750 * time.Millisecond

// A watchCheck is one watch in one drill.
type watchCheck struct {
	Drill
	watch Watch
	base  baseline

	names        []string         // of the faults that count as reaching it
	temporary    []temporaryFault // those still to be lifted
	injectedAt   time.Time        // when the latest steps were injected
	firstHitAt   time.Time        // when a fault first hit the watch
	waitingSince time.Time        // since when the client could have recovered

	recoveredSince time.Time // when it was first seen to have recovered

	outcome    Outcome
	beganWrong bool // it has failed for a version that it chose before the fault
	closed     bool // the outcome is final
}

type temporaryFault struct {
	*faults.Injection
	duration time.Duration
}

func (c *watchCheck) copies() int { return c.base.copies[c.watch] }

func (c *watchCheck) wasHit(r request) bool {
	if c.atDial && r.Verb != faults.VerbDial {
		return false
	}
	return slices.ContainsFunc(r.Faults, func(name string) bool { return slices.Contains(c.names, name) })
}

// update lifts the faults whose time is over, and reports whether there is a verdict.
func (c *watchCheck) update(v snapshot) bool {
	if c.closed {
		return true
	}
	v.requests = filter(v.requests, func(r request) bool { return c.watch.concerns(r.Request) && !isTestWatch(r.Request) })
	first := slices.IndexFunc(v.requests, c.wasHit)
	if first < 0 {
		c.outcome = c.neverReached()
		return c.cannotBeHit(v)
	}
	if c.firstHitAt.IsZero() {
		c.firstHitAt, c.waitingSince = v.requests[first].FaultAt, v.requests[first].FaultAt
	}
	c.lift(v.now, min(v.now.Sub(c.firstHitAt), v.now.Sub(c.injectedAt)))

	traffic := watchTraffic{watchCheck: c, snapshot: v, first: first}
	recoveredAt, recovered := traffic.recoveredAt()
	switch {
	case c.probeOnly:
		c.judgeOutage(traffic)
	case c.outcome.Verdict != Failed:
		c.judgeRecovery(traffic, recoveredAt, recovered)
	}
	if c.outcome.Verdict == Failed {
		c.judgeProbe(v, recovered)
	}
	return c.closed
}

func (c *watchCheck) judgeRecovery(traffic watchTraffic, recoveredAt time.Time, recovered bool) {
	if f, found := traffic.failure(recovered); found {
		c.fail(traffic, f)
	} else if recovered && len(c.temporary) == 0 {
		if c.outcome.Verdict != Passed {
			c.pass(traffic, recoveredAt)
		}
		if c.recoveredSince.IsZero() {
			c.recoveredSince, c.waitingSince = traffic.now, traffic.now
		}
		c.closed = traffic.now.Sub(c.recoveredSince) >= observationTime
	}
}

func (c *watchCheck) pass(traffic watchTraffic, at time.Time) {
	c.outcome = Outcome{Verdict: Passed, Seconds: new(seconds(max(at.Sub(c.waitingSince), 0))), Requests: len(traffic.since())}
}

func (c *watchCheck) fail(traffic watchTraffic, f failure) {
	c.outcome = Outcome{Verdict: Failed, Seconds: c.outcome.Seconds, Requests: len(traffic.since()), Reason: f.reason, Message: f.sentence(c.Drill)}
	c.beganWrong = f.beganWrong
	c.lift(traffic.now, math.MaxInt64) // Its loop must not slow down the other watches.
}

func (d Drill) neverReached() Outcome {
	return Outcome{Verdict: NotTried, Message: "The fault never reached the client: it needs " + cmp.Or(d.needs, "a client that asks for this watch") + "."}
}

// reopen prepares a watch that has passed for more steps.
func (c *watchCheck) reopen() { c.closed, c.recoveredSince = c.outcome.Verdict != Passed, time.Time{} }

// lift lifts the temporary faults that last no longer than age.
func (c *watchCheck) lift(now time.Time, age time.Duration) {
	c.temporary = slices.DeleteFunc(c.temporary, func(f temporaryFault) bool {
		if f.duration <= age {
			f.Lift()
			c.waitingSince = now
		}
		return f.duration <= age
	})
}

// cannotBeHit reports whether to stop waiting for the first hit.
func (c *watchCheck) cannotBeHit(v snapshot) bool {
	_, loops := watchTraffic{watchCheck: c, snapshot: v}.hotLoop()
	unaffected := slices.ContainsFunc(v.requests, func(r request) bool { return isStable(r.Request, c.injectedAt, v.now) })
	limit := c.patience
	if c.atStart {
		limit += c.base.startup
	}
	return v.exited || loops || unaffected || v.now.Sub(c.injectedAt) > limit
}
