package drill

import (
	"cmp"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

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

	outcome Outcome
	closed  bool // the outcome stands, whatever follows
}

func (t *trial) copies() int { return t.seen.copies[t.watch] }

func (t *trial) wasHit(r request) bool {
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
	t.outcome = Outcome{Verdict: Passed, Requests: len(c.since())}
	if f, found := c.flaw(isBack); found {
		t.outcome.Verdict, t.outcome.Reason, t.outcome.Message = Failed, f.reason, f.sentence(t.Drill)
		t.lift(v.now) // Its loop must not crowd out the other watches.
		t.closed = true
	}
	if isBack {
		t.outcome.Seconds = new(seconds(max(back.Sub(t.calm), 0)))
	}
	return t.closed || isBack && len(t.passing) == 0
}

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
