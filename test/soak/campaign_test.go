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
	lag      atomic.Int64 // the longest that a sleeper has overslept in this round
	tally    tally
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
	c := &campaign{t: t, planner: p, world: newWorld(t), tally: newTally()}
	for _, role := range cast {
		c.subjects = append(c.subjects, newSubject(t, role, c.world.namespace, p.silence))
	}
	var meter sync.WaitGroup
	t.Cleanup(meter.Wait)
	meter.Go(func() {
		const nap = 100 * time.Millisecond
		for from := time.Now(); rig.Sleep(t.Context(), nap) == nil; from = time.Now() {
			c.lag.Store(max(c.lag.Load(), int64(time.Since(from)-nap)))
		}
	})
	c.play(schedule{ordeals: make([]ordeal, len(cast))})
	c.began = time.Now()
	return c
}

func (c *campaign) play(s schedule) {
	c.t.Helper()
	r := &round{schedule: s, span: span{From: time.Now()}}
	for i, subject := range c.subjects {
		r.trials = append(r.trials, &trial{subject: subject, ordeal: s.ordeals[i], campaign: c, round: r})
	}
	err := c.storm(c.t.Context(), r)
	if r.To = time.Now(); err == nil {
		err = c.calm(c.t.Context(), r)
	}
	if err != nil {
		c.t.Fatal(c.report(r, err))
	}

	failed := false
	for _, trial := range r.trials {
		trial.conclude(c.t.Context())
		failed = failed || trial.verdict != nil
	}
	c.tally.add(r, time.Duration(c.lag.Swap(0)))
	if failed {
		c.t.Error(c.report(r, errors.New("a guarantee was broken")))
		if c.failures++; c.failures == mostFailures {
			c.t.FailNow()
		}
	}
	c.t.Logf("round %d: storm %.0f s, calm %.1f s, %d faults so far", s.round, r.To.Sub(r.From).Seconds(), time.Since(r.To).Seconds(), c.tally.fired())
	c.world.forget()
	for _, trial := range r.trials {
		trial.forget()
	}
}

// storm returns once every fault is lifted, and every process is back.
func (c *campaign) storm(ctx context.Context, r *round) error {
	var group errgroup.Group
	until := func(at time.Duration) { _ = rig.Sleep(ctx, time.Until(r.From.Add(at))) } // What follows fails if ctx has ended.
	group.Go(func() error {
		for _, step := range r.steps {
			until(step.at)
			if err := c.take(ctx, r, step); err != nil {
				return err
			}
		}
		until(r.storm)
		return nil
	})
	for _, trial := range r.trials {
		trial.hits = make([]hit, len(trial.blows))
		for i, b := range trial.blows {
			group.Go(func() error {
				until(b.at)
				trial.hits[i] = b.strike(trial.path, func() { until(b.at + b.lasts) })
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
	if s.upset == "" {
		return c.world.write(ctx, s.write)
	}
	if s.upset.restores() {
		r.restoredAt = time.Now()
	}
	return c.world.suffer(ctx, s.upset)
}

// A hit is a blow that has been struck.
type hit struct {
	mishap
	span
	fired []string // the names of those of its faults that met a request
}

func (b blow) strike(path *faults.Proxy, wait func()) hit {
	rules := slices.Clone(b.aim)
	if b.counted {
		rules = append(rules, faults.Times(b.times))
	}
	var injections []*faults.Injection
	for _, fault := range b.faults {
		injections = append(injections, path.Inject(fault, rules...))
	}
	h := hit{mishap: b.mishap, span: span{From: time.Now()}}
	wait()
	h.To = time.Now()
	for i, in := range injections {
		if in.Lift(); in.Fired() > 0 {
			h.fired = append(h.fired, b.faults[i].String())
		}
	}
	return h
}

// calm first waits for every subject to catch up with no further write, which
// might shake one awake. Then it writes fences until all see one on a watch: a
// stream that still owes a list would spoil the next round.
func (c *campaign) calm(ctx context.Context, r *round) error {
	for _, trial := range r.trials {
		trial.beginCalm()
	}
	c.await(ctx, r)
	for deadline := time.Now().Add(rig.Patience); ; {
		if err := c.world.raiseFences(ctx); err != nil {
			return err
		}
		c.await(ctx, r)
		i := slices.IndexFunc(r.trials, func(t *trial) bool { return t.verdict == nil && !t.watching() })
		if i < 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s does not come back to its watch", r.trials[i].name)
		}
	}
}

// await gives a verdict to each subject that has not caught up in time.
func (c *campaign) await(ctx context.Context, r *round) {
	var group sync.WaitGroup
	for _, trial := range r.trials {
		if trial.verdict == nil {
			group.Go(func() { trial.verdict = rig.Poll(ctx, func() error { return trial.caughtUp(ctx) }) })
		}
	}
	group.Wait()
}
