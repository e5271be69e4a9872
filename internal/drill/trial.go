package drill

import (
	"cmp"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// aftermath is how long a client that is back is given to show what else it does.
const aftermath = 750 * time.Millisecond

// A trial is one watch in one drill.
type trial struct {
	Drill
	watch    Watch
	seen     survey
	patience time.Duration

	names   []string            // of the faults that count as reaching it
	passing []*faults.Injection // those still to be lifted
	struck  time.Time           // when the latest blows were dealt
	reached time.Time           // when the first of all hit
	calm    time.Time           // since when the client could have been back

	backSince time.Time // when it was first seen to be back

	outcome Outcome
	closed  bool // the outcome stands, whatever follows
}

func (t *trial) copies() int { return t.seen.copies[t.watch] }

func (t *trial) wasHit(r request) bool {
	if t.atDial && r.Verb != faults.VerbDial {
		return false
	}
	return slices.ContainsFunc(r.Faults, func(name string) bool { return slices.Contains(t.names, name) })
}

// update lifts the faults that have had their time, and reports whether there is a verdict.
func (t *trial) update(v view) bool {
	if t.closed {
		return true
	}
	v.requests = filter(v.requests, func(r request) bool { return t.watch.concerns(r.Request) })
	first := slices.IndexFunc(v.requests, t.wasHit)
	if first < 0 {
		t.outcome = Outcome{Verdict: NotTried, Message: "The fault never reached the client: it needs " + cmp.Or(t.needs, "a client that asks for this watch") + "."}
		return t.isOutOfReach(v)
	}
	if t.reached.IsZero() {
		t.reached, t.calm = v.requests[first].FaultAt, v.requests[first].FaultAt
	}
	if len(t.passing) > 0 && v.now.Sub(t.reached) >= hold && v.now.Sub(t.struck) >= hold {
		t.lift(v.now)
	}

	c := caseFile{trial: t, view: v, first: first}
	back, isBack := c.back()
	requests := len(c.since())
	if f, found := c.flaw(isBack); found {
		t.outcome = Outcome{Verdict: Failed, Seconds: t.outcome.Seconds, Requests: requests, Reason: f.reason, Message: f.sentence(t.Drill)}
		t.lift(v.now) // Its loop must not crowd out the other watches.
		t.closed = true
	} else if isBack && len(t.passing) == 0 {
		if t.outcome.Verdict != Passed {
			t.outcome = Outcome{Verdict: Passed, Seconds: new(seconds(max(back.Sub(t.calm), 0))), Requests: requests}
		}
		if t.backSince.IsZero() {
			t.backSince, t.calm = v.now, v.now
		}
		t.closed = v.now.Sub(t.backSince) >= aftermath
	}
	return t.closed
}

// reopen lets a watch that has passed meet more blows.
func (t *trial) reopen() { t.closed, t.backSince = t.outcome.Verdict != Passed, time.Time{} }

func (t *trial) lift(now time.Time) {
	for _, in := range t.passing {
		in.Lift()
		t.calm = now
	}
	t.passing = nil
}

// isOutOfReach reports whether it is no use to wait any longer for the first hit.
func (t *trial) isOutOfReach(v view) bool {
	_, spins := caseFile{trial: t, view: v}.hotLoop()
	unharmed := slices.ContainsFunc(v.requests, func(r request) bool { return holds(r.Request, t.struck, v.now) })
	limit := t.patience
	if t.atStart {
		limit += t.seen.startup
	}
	return v.exited || spins || unharmed || v.now.Sub(t.struck) > limit
}
