package drill

import (
	"context"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// warmUp takes a watch past its first second, in which client-go treats an end with no event as a failure.
// See https://github.com/kubernetes/client-go/blob/v0.34.3/tools/cache/reflector.go#L978
const warmUp = 200 * time.Millisecond

// runDrill runs one drill.
func runDrill(ctx context.Context, o Options, d Drill, base baseline) (Result, error) {
	began := time.Now()
	s, err := newSession(o, d)
	if err != nil {
		return Result{}, err
	}
	checks, err := s.run(ctx, d, base)
	var late []Watch
	if err == nil {
		late = base.lateWatches(s.takeSnapshot(), o)
	}
	s.close(ctx)
	if err == nil {
		// Ctrl-C reaches the client too, whose exit is then not a failure.
		err = context.Cause(ctx)
	}
	result := newResult(d, checks, time.Since(began))
	result.late = late
	return result, err
}

func (s *session) run(ctx context.Context, d Drill, base baseline) ([]*watchCheck, error) {
	var checks []*watchCheck
	for _, w := range base.drilled {
		checks = append(checks, &watchCheck{Drill: d, watch: w, base: base, patience: s.Patience})
	}
	if d.atStart {
		s.injectSteps(checks, d.steps)
	}
	if err := s.startClient(); err != nil {
		return nil, err
	}
	if !d.atStart {
		if err := s.awaitWatches(ctx, checks, base); err != nil {
			return nil, err
		}
		s.injectSteps(checks, d.steps)
	}
	if err := s.judge(ctx, checks); err != nil || d.afterRecovery == nil {
		return checks, err
	}
	for _, c := range checks {
		c.reopen()
	}
	s.injectSteps(checks, d.afterRecovery)
	return checks, s.judge(ctx, checks)
}

// awaitWatches waits until the client has the watches of the baseline. Those that it
// does not open this time are not tried.
func (s *session) awaitWatches(ctx context.Context, checks []*watchCheck, base baseline) error {
	deadline := time.Now().Add(base.startup + s.Patience)
	absent := func(stableCopies map[Watch]int) []*watchCheck {
		return slices.DeleteFunc(slices.Clone(checks), func(c *watchCheck) bool { return stableCopies[c.watch] >= base.copies[c.watch] })
	}
	v, err := s.until(ctx, func(v snapshot) bool {
		stableCopies := v.stableCopies()
		// As many watches as before, but others: their selectors change with each run.
		renamed := len(stableCopies) >= len(base.copies) && deadline.Sub(v.now) < s.Patience-settleTime
		return v.exited || v.now.After(deadline) || renamed || len(absent(stableCopies)) == 0
	})
	if err != nil {
		return err
	}
	for _, c := range absent(v.stableCopies()) {
		c.outcome, c.closed = Outcome{Verdict: NotTried, Message: "The client did not open this watch when it was started again."}, true
	}
	return s.pause(ctx, warmUp)
}

// injectSteps injects the steps for each watch that is still to be judged.
func (s *session) injectSteps(checks []*watchCheck, steps []faultStep) {
	checks = slices.DeleteFunc(slices.Clone(checks), func(c *watchCheck) bool { return c.closed })
	for _, c := range checks {
		c.injectedAt = time.Now()
	}
	for _, step := range steps {
		for _, c := range checks {
			fault := step.fault
			if step.faultFor != nil {
				fault = step.faultFor(c.watch, c.base)
			}
			in := s.inject(fault, slices.Concat(step.rules, s.rulesFor(c, step))...)
			if !step.setupOnly {
				c.names = append(c.names, fault.String())
			}
			if step.lifetime == fixedTime {
				c.temporary = append(c.temporary, in)
			}
		}
	}
}

func (s *session) rulesFor(c *watchCheck, step faultStep) []faults.Rule {
	rules := []faults.Rule{faults.Matching(func(r faults.Request) bool {
		// A resource that is missing from one namespace alone would look cluster-scoped.
		// The client's other watches have steps of their own.
		other := watchOf(r)
		return c.watch.concerns(r) || step.anyScope && other.Resource == c.watch.Resource && c.base.copies[other] == 0
	})}
	injectedAt := c.injectedAt
	if step.newOnly {
		rules = append(rules, faults.Matching(func(r faults.Request) bool { return !r.Start.Before(injectedAt) }))
	}
	switch step.lifetime {
	case oneRequest:
		return append(rules, faults.Times(c.copies()))
	case untilListed:
		listed := func(r request) bool {
			return c.watch.concerns(r.Request) && asksForState(r.Request) && r.ResourceVersion == "" && !r.Start.Before(injectedAt)
		}
		return append(rules, faults.Matching(func(faults.Request) bool { return !slices.ContainsFunc(s.traffic.all(), listed) }))
	default:
		return rules
	}
}

// judge returns when every watch has a verdict.
func (s *session) judge(ctx context.Context, checks []*watchCheck) error {
	_, err := s.until(ctx, func(v snapshot) bool {
		decided := true
		for _, c := range checks {
			decided = c.update(v) && decided
		}
		return decided
	})
	return err
}
