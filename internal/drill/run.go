package drill

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
)

// warmUp takes a watch past its first second, in which client-go treats an end with no event as a failure.
// See https://github.com/kubernetes/client-go/blob/v0.34.3/tools/cache/reflector.go#L978
const warmUp = 200 * time.Millisecond

// runDrill runs one drill.
func runDrill(ctx context.Context, o Options, d Drill, base baseline) (Result, error) {
	began, checks := time.Now(), newChecks(o, d, base)
	if len(undecided(checks)) == 0 {
		return newResult(d, checks, 0), nil
	}
	s, err := newSession(o, d)
	if err != nil {
		return Result{}, err
	}
	err = s.run(ctx, d, base, checks)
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

func newChecks(o Options, d Drill, base baseline) (checks []*watchCheck) {
	switch {
	case o.Patience > 0, d.patience == 0:
		d.patience, d.probePatience = cmp.Or(o.Patience, DefaultPatience), 0
	case d.atStart:
		d.patience += base.startup.Truncate(time.Second) // A short one has no room for a restart.
	}
	d.probePatience = max(d.probePatience, d.patience)
	for _, w := range base.drilled {
		c := &watchCheck{Drill: d, watch: w, base: base}
		if d.customOnly && !w.isCustom() {
			c.outcome, c.closed = d.neverReached(), true
		}
		checks = append(checks, c)
	}
	return checks
}

func undecided(checks []*watchCheck) []*watchCheck {
	return slices.DeleteFunc(slices.Clone(checks), func(c *watchCheck) bool { return c.closed })
}

func (s *session) run(ctx context.Context, d Drill, base baseline, checks []*watchCheck) error {
	if d.atStart {
		s.injectSteps(checks, d.steps)
	}
	if err := s.startClient(ctx); err != nil {
		return err
	}
	if !d.atStart {
		if err := s.awaitWatches(ctx, checks, base); err != nil {
			return err
		}
		s.injectSteps(checks, d.steps)
	}
	if err := s.judge(ctx, checks); err != nil || d.afterRecovery == nil {
		return err
	}
	for _, c := range checks {
		c.reopen()
	}
	s.injectSteps(checks, d.afterRecovery)
	return s.judge(ctx, checks)
}

// awaitWatches waits until the client has the watches of the baseline, and passes its probe.
// Those that it does not open this time are not tried.
func (s *session) awaitWatches(ctx context.Context, checks []*watchCheck, base baseline) error {
	deadline := time.Now().Add(base.startup + s.startPatience())
	absent := func(stableCopies map[Watch]int) []*watchCheck {
		return slices.DeleteFunc(slices.Clone(checks), func(c *watchCheck) bool { return stableCopies[c.watch] >= base.copies[c.watch] })
	}
	v, err := s.until(ctx, func(v snapshot) bool {
		stableCopies := v.stableCopies()
		// As many watches as before, but others: their selectors change with each run.
		renamed := len(stableCopies) >= len(base.copies) && deadline.Sub(v.now) < s.startPatience()-settleTime
		return v.exited || v.now.After(deadline) || v.probe.state != probeFails && (renamed || len(absent(stableCopies)) == 0)
	})
	if err != nil {
		return err
	}
	if v.probe.state == probeFails {
		for _, c := range checks {
			c.outcome, c.closed = Outcome{Verdict: NotTried, Message: "The client did not pass its probe when it was started again."}, true
		}
	}
	for _, c := range absent(v.stableCopies()) {
		c.outcome, c.closed = Outcome{Verdict: NotTried, Message: "The client did not open this watch when it was started again."}, true
	}
	return s.pause(ctx, warmUp)
}

// injectSteps injects the steps for each watch that is still to be judged.
func (s *session) injectSteps(checks []*watchCheck, steps []faultStep) {
	checks = undecided(checks)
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
				c.temporary = append(c.temporary, temporaryFault{in, faultDuration + step.longer})
			}
		}
	}
}

func (s *session) rulesFor(c *watchCheck, step faultStep) []faults.Rule {
	rules := []faults.Rule{faults.Matching(func(r faults.Request) bool {
		// A resource that is missing from one namespace alone would look cluster-scoped.
		// The client's other watches have steps of their own.
		other := watchOf(r)
		return c.watch.concerns(r) || step.anyScope && other.Resource == c.watch.Resource && c.base.copies[other] == 0 ||
			step.crdsToo && discovery.IsCRDs(r.Resource.GroupResource())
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
