package drill

import (
	"context"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// ripening takes a watch past its first second, in which client-go takes any end for a failure.
const ripening = 200 * time.Millisecond

// play runs one drill.
func play(ctx context.Context, o Options, d Drill, seen survey) (Result, error) {
	began := time.Now()
	s, err := newStage(o, d)
	if err != nil {
		return Result{}, err
	}
	trials, err := s.perform(ctx, d, seen)
	s.close(ctx)
	if err == nil {
		// Ctrl-C reaches the client too, whose end is then no verdict.
		err = context.Cause(ctx)
	}
	return conclude(d, trials, time.Since(began)), err
}

func (s *stage) perform(ctx context.Context, d Drill, seen survey) ([]*trial, error) {
	var trials []*trial
	for _, w := range seen.drilled {
		trials = append(trials, &trial{Drill: d, watch: w, seen: seen, patience: s.Patience})
	}
	if d.atStart {
		s.strike(trials, d.blows)
	}
	if err := s.launch(); err != nil {
		return nil, err
	}
	if !d.atStart {
		if err := s.awaitWatches(ctx, trials, seen); err != nil {
			return nil, err
		}
		s.strike(trials, d.blows)
	}
	if err := s.judge(ctx, trials); err != nil || d.relapse == nil {
		return trials, err
	}
	for _, t := range trials {
		t.reopen()
	}
	s.strike(trials, d.relapse)
	return trials, s.judge(ctx, trials)
}

// awaitWatches waits until the client is as the survey found it, and excuses the
// watches that it does not open this time.
func (s *stage) awaitWatches(ctx context.Context, trials []*trial, seen survey) error {
	deadline := time.Now().Add(seen.startup + s.Patience)
	absent := func(holding map[Watch]int) []*trial {
		return slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return holding[t.watch] >= seen.copies[t.watch] })
	}
	v, err := s.until(ctx, func(v view) bool {
		holding := v.holding()
		// As many watches as before, but others: their selectors change with each run.
		renamed := len(holding) >= len(seen.copies) && deadline.Sub(v.now) < s.Patience-lull
		return v.exited || v.now.After(deadline) || renamed || len(absent(holding)) == 0
	})
	if err != nil {
		return err
	}
	for _, t := range absent(v.holding()) {
		t.outcome, t.closed = Outcome{Verdict: NotTried, Message: "The client did not open this watch when it was started again."}, true
	}
	return s.pause(ctx, ripening)
}

// strike deals the blows to each watch that is still to be judged.
func (s *stage) strike(trials []*trial, blows []blow) {
	trials = slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return t.closed })
	for _, t := range trials {
		t.struck = time.Now()
	}
	for _, b := range blows {
		for _, t := range trials {
			fault := b.fault
			if b.faultFor != nil {
				fault = b.faultFor(t.watch, t.seen)
			}
			in := s.inject(fault, slices.Concat(b.rules, s.aim(t, b))...)
			if !b.aside {
				t.names = append(t.names, fault.String())
			}
			if b.span == forAWhile {
				t.passing = append(t.passing, in)
			}
		}
	}
}

func (s *stage) aim(t *trial, b blow) []faults.Rule {
	rules := []faults.Rule{faults.Matching(func(r faults.Request) bool {
		// A resource that is missing from one namespace alone would look cluster-scoped.
		// The client's other watches have blows of their own.
		other := watchOf(r)
		return t.watch.concerns(r) || b.wide && other.Resource == t.watch.Resource && t.seen.copies[other] == 0
	})}
	struck := t.struck
	if b.late {
		rules = append(rules, faults.Matching(func(r faults.Request) bool { return !r.Start.Before(struck) }))
	}
	switch b.span {
	case oneRequest:
		return append(rules, faults.Times(t.copies()))
	case untilListed:
		listed := func(r request) bool {
			return t.watch.concerns(r.Request) && asksForState(r.Request) && r.ResourceVersion == "" && !r.Start.Before(struck)
		}
		return append(rules, faults.Matching(func(faults.Request) bool { return !slices.ContainsFunc(s.traffic.all(), listed) }))
	default:
		return rules
	}
}

// judge returns when every watch has a verdict.
func (s *stage) judge(ctx context.Context, trials []*trial) error {
	_, err := s.until(ctx, func(v view) bool {
		decided := true
		for _, t := range trials {
			decided = t.update(v) && decided
		}
		return decided
	})
	return err
}
