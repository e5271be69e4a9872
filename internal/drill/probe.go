package drill

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	probePeriod = 500 * time.Millisecond

	// failureThreshold is how many failures in a row count, as by default for the kubelet.
	failureThreshold = 3
)

type probeState int

const (
	noProbe probeState = iota
	probePasses
	probeFails
)

// A prober keeps making the health check of one run of the client. The zero value has none.
type prober struct {
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	failures int   // in a row
	err      error // the last of them
}

// start begins with a probe that fails, as a readiness probe does.
func (p *prober) start(ctx context.Context, probe func(context.Context) error) {
	ctx, p.cancel = context.WithCancel(ctx)
	p.failures, p.err = failureThreshold, errors.New("no answer yet")
	p.running.Go(func() {
		for wait := time.Duration(0); backoff.Sleep(ctx, wait) == nil; wait = probePeriod {
			p.note(probe(ctx))
		}
	})
}

func (p *prober) note(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failures, p.err = p.failures+1, err; err == nil {
		p.failures = 0
	}
}

func (p *prober) state() (_ probeState, why error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.cancel == nil:
		return noProbe, nil
	case p.failures < failureThreshold:
		return probePasses, nil
	}
	return probeFails, p.err
}

func (p *prober) stop() {
	if p.cancel != nil {
		p.cancel()
		p.running.Wait()
	}
}

// judgeProbe finishes a watch that has failed. If it stays blind, the probe has the rest
// of the patience to say so. What the probe said earlier does not count, since it may have stopped.
func (c *watchCheck) judgeProbe(v snapshot, recovered bool) {
	switch {
	case v.probe == noProbe, v.exited, recovered:
	case v.now.Sub(c.waitingSince) < c.patience:
		return
	case v.probe == probePasses:
		c.outcome.Verdict = DeadAndGreen
	default:
		c.outcome.ProbeFailed = true
	}
	c.closed = true
}

// judgeOutage judges a watch that cannot come back, and so can only fail its probe in time.
func (c *watchCheck) judgeOutage(traffic watchTraffic) {
	switch {
	case traffic.exited:
		c.fail(traffic, failure{reason: Exited, args: []any{traffic.status}})
	case traffic.probe == probeFails:
		c.pass(traffic, traffic.now)
		c.outcome.ProbeFailed, c.closed = true, true
	case traffic.now.Sub(c.waitingSince) >= c.patience:
		c.fail(traffic, failure{reason: Blind, args: []any{c.patience}})
	}
}
