package drill

import (
	"cmp"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// observationTime is how long a client is still observed after it has recovered.
const observationTime = 750 * time.Millisecond

// A watchCheck is one watch in one drill.
type watchCheck struct {
	Drill
	watch    Watch
	base     baseline
	patience time.Duration

	names        []string            // of the faults that count as reaching it
	temporary    []*faults.Injection // those still to be lifted
	injectedAt   time.Time           // when the latest steps were injected
	firstHitAt   time.Time           // when a fault first hit the watch
	waitingSince time.Time           // since when the client could have recovered

	recoveredSince time.Time // when it was first seen to have recovered

	outcome Outcome
	closed  bool // the outcome is final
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
	v.requests = filter(v.requests, func(r request) bool { return c.watch.concerns(r.Request) })
	first := slices.IndexFunc(v.requests, c.wasHit)
	if first < 0 {
		c.outcome = Outcome{Verdict: NotTried, Message: "The fault never reached the client: it needs " + cmp.Or(c.needs, "a client that asks for this watch") + "."}
		return c.cannotBeHit(v)
	}
	if c.firstHitAt.IsZero() {
		c.firstHitAt, c.waitingSince = v.requests[first].FaultAt, v.requests[first].FaultAt
	}
	if len(c.temporary) > 0 && v.now.Sub(c.firstHitAt) >= faultDuration && v.now.Sub(c.injectedAt) >= faultDuration {
		c.lift(v.now)
	}

	traffic := watchTraffic{watchCheck: c, snapshot: v, first: first}
	recoveredAt, recovered := traffic.recoveredAt()
	requests := len(traffic.since())
	if f, found := traffic.failure(recovered); found {
		c.outcome = Outcome{Verdict: Failed, Seconds: c.outcome.Seconds, Requests: requests, Reason: f.reason, Message: f.sentence(c.Drill)}
		c.lift(v.now) // Its loop must not slow down the other watches.
		c.closed = true
	} else if recovered && len(c.temporary) == 0 {
		if c.outcome.Verdict != Passed {
			c.outcome = Outcome{Verdict: Passed, Seconds: new(seconds(max(recoveredAt.Sub(c.waitingSince), 0))), Requests: requests}
		}
		if c.recoveredSince.IsZero() {
			c.recoveredSince, c.waitingSince = v.now, v.now
		}
		c.closed = v.now.Sub(c.recoveredSince) >= observationTime
	}
	return c.closed
}

// reopen prepares a watch that has passed for more steps.
func (c *watchCheck) reopen() { c.closed, c.recoveredSince = c.outcome.Verdict != Passed, time.Time{} }

func (c *watchCheck) lift(now time.Time) {
	for _, in := range c.temporary {
		in.Lift()
		c.waitingSince = now
	}
	c.temporary = nil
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
