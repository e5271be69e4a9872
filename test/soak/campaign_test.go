package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/rig"
)

// mostFailures is how many rounds may fail before a campaign gives up.
const mostFailures = 3

type campaign struct {
	t *testing.T
	planner
	world    *world
	subjects []*subject
	began    time.Time
	lag      atomic.Int64 // the worst delay of a sleep in this round
	totals   totals
	failures int
}

// A round is a schedule, and what came of it.
type round struct {
	schedule
	span
	restoredAt time.Time
	trials     []*trial
}

// newCampaign returns once every subject has listed.
func newCampaign(t *testing.T, p planner) *campaign {
	t.Helper()
	c := &campaign{t: t, planner: p, world: newWorld(t), totals: newTotals()}
	for _, role := range roles {
		c.subjects = append(c.subjects, newSubject(t, role, c.world.namespace, p.silence))
	}
	var meter sync.WaitGroup
	t.Cleanup(meter.Wait)
	meter.Go(func() {
		const interval = 100 * time.Millisecond
		for from := time.Now(); rig.Sleep(t.Context(), interval) == nil; from = time.Now() {
			c.lag.Store(max(c.lag.Load(), int64(time.Since(from)-interval)))
		}
	})
	c.play(schedule{plans: make([]subjectPlan, len(roles))})
	c.began = time.Now()
	return c
}

func (c *campaign) play(s schedule) {
	c.t.Helper()
	r := &round{schedule: s, span: span{From: time.Now()}}
	for i, subject := range c.subjects {
		r.trials = append(r.trials, &trial{subject: subject, subjectPlan: s.plans[i], campaign: c, round: r})
	}
	err := c.runFaults(c.t.Context(), r)
	if r.To = time.Now(); err == nil {
		err = c.runRecovery(c.t.Context(), r)
	}
	if err != nil {
		c.t.Fatal(c.report(r, err))
	}

	failed := false
	for _, trial := range r.trials {
		trial.conclude(c.t.Context())
		failed = failed || trial.failure != nil
	}
	c.totals.add(r, time.Duration(c.lag.Swap(0)))
	if failed {
		c.t.Error(c.report(r, errors.New("a guarantee was broken")))
		if c.failures++; c.failures == mostFailures {
			c.t.FailNow()
		}
	}
	c.t.Logf("round %d: faults %.0f s, recovery %.1f s, %d faults so far", s.round, r.To.Sub(r.From).Seconds(), time.Since(r.To).Seconds(), c.totals.fired())
	c.world.forget()
	for _, trial := range r.trials {
		trial.forget()
	}
}

// runFaults returns once every fault is lifted, and every process is back.
func (c *campaign) runFaults(ctx context.Context, r *round) error {
	var group errgroup.Group
	until := func(at time.Duration) { _ = rig.Sleep(ctx, time.Until(r.From.Add(at))) } // What follows fails if ctx has ended.
	group.Go(func() error {
		for _, step := range r.steps {
			until(step.at)
			if err := c.take(ctx, r, step); err != nil {
				return err
			}
		}
		until(r.faultTime)
		return nil
	})
	for _, trial := range r.trials {
		trial.hits = make([]hit, len(trial.injections))
		for i, b := range trial.injections {
			group.Go(func() error {
				until(b.at)
				trial.hits[i] = b.inject(trial.path, func() { until(b.at + b.lasts) })
				return nil
			})
		}
		group.Go(func() error {
			for _, signal := range trial.signals {
				until(signal.at)
				from := time.Now()
				if err := trial.receive(ctx, signal); err != nil {
					return fmt.Errorf("signal %q: %w", signal.Signal, err)
				}
				trial.restarts = append(trial.restarts, span{From: from, To: time.Now()})
				trial.runs = append(trial.runs, trial.began)
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *campaign) take(ctx context.Context, r *round, s step) error {
	if s.serverFault == "" {
		return c.world.write(ctx, s.write)
	}
	if s.serverFault.restores() {
		r.restoredAt = time.Now()
	}
	return c.world.cause(ctx, s.serverFault)
}

// A hit is what came of an injection.
type hit struct {
	pathFault
	span
	fired []string // the names of those of its faults that met a request
}

func (b injection) inject(path *faults.Proxy, wait func()) hit {
	rules := slices.Clone(b.rules)
	if b.counted {
		rules = append(rules, faults.Times(b.times))
	}
	var injections []*faults.Injection
	for _, fault := range b.faults {
		injections = append(injections, path.Inject(fault, rules...))
	}
	h := hit{pathFault: b.pathFault, span: span{From: time.Now()}}
	wait()
	h.To = time.Now()
	for i, in := range injections {
		if in.Lift(); in.Fired() > 0 {
			h.fired = append(h.fired, b.faults[i].String())
		}
	}
	return h
}

// runRecovery first waits for every subject to catch up with no further write, which
// might hide a stall. Then it writes markers until all see one on a watch: a
// stream that still needs a list would disturb the next round.
func (c *campaign) runRecovery(ctx context.Context, r *round) error {
	for _, trial := range r.trials {
		trial.beginRecovery()
	}
	c.await(ctx, r)
	for deadline := time.Now().Add(rig.Timeout); ; {
		if err := c.world.writeMarkers(ctx); err != nil {
			return err
		}
		c.await(ctx, r)
		i := slices.IndexFunc(r.trials, func(t *trial) bool { return t.failure == nil && !t.watching() })
		if i < 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s does not come back to its watch", r.trials[i].name)
		}
	}
}

// await records a failure for each subject that has not caught up in time.
func (c *campaign) await(ctx context.Context, r *round) {
	var group sync.WaitGroup
	for _, trial := range r.trials {
		if trial.failure == nil {
			group.Go(func() { trial.failure = rig.Poll(ctx, func() error { return trial.caughtUp(ctx) }) })
		}
	}
	group.Wait()
}
