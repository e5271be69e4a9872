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

// A probeStatus is what the tries of a probe add up to.
type probeStatus struct {
	state              probeState
	err                error     // of the last try
	passedAt, failedAt time.Time // when it last changed to each state
}

// A prober keeps making the health check of one run of the client. The zero value has none.
type prober struct {
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	failures int // in a row
	status   probeStatus
}

// start begins with a probe that fails, as a readiness probe does.
func (p *prober) start(ctx context.Context, probe func(context.Context) error) {
	ctx, p.cancel = context.WithCancel(ctx)
	p.status = probeStatus{state: probeFails, err: errors.New("no answer yet")}
	p.running.Go(func() {
		for wait := time.Duration(0); backoff.Sleep(ctx, wait) == nil; wait = probePeriod {
			p.note(probe(ctx))
		}
	})
}

func (p *prober) note(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status.err = err
	p.failures++
	if err == nil {
		p.failures = 0
	}
	switch {
	case err == nil && p.status.state == probeFails:
		p.status.state, p.status.passedAt = probePasses, time.Now()
	case p.failures >= failureThreshold && p.status.state == probePasses:
		p.status.state, p.status.failedAt = probeFails, time.Now()
	}
}

func (p *prober) current() probeStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status
}

func (p *prober) stop() {
	if p.cancel != nil {
		p.cancel()
		p.running.Wait()
	}
}

// probeTells reports whether the probe fails, and does so steadily. One that has lately begun to
// pass while the client was blind comes and goes for other reasons.
func (c *watchCheck) probeTells(v snapshot) bool {
	flaps := v.probe.passedAt.After(c.waitingSince) && v.now.Sub(v.probe.passedAt) < c.probePatience/2
	return v.probe.state == probeFails && !flaps
}

// judgeProbe finishes a watch that has failed. If it stays blind, the probe is judged when the
// patience is over. What it said earlier does not count, since it may have stopped.
func (c *watchCheck) judgeProbe(v snapshot, recovered bool) {
	switch blind := v.now.Sub(c.waitingSince); {
	case v.probe.state == noProbe, v.exited, recovered:
	case blind >= c.patience && c.probeTells(v):
		c.outcome.ProbeFailed = true
	case blind >= c.probePatience:
		c.outcome.Verdict = DeadAndGreen
	default:
		return
	}
	c.closed = true
}

// judgeOutage judges a watch that cannot come back, and so can only fail its probe and keep failing it.
func (c *watchCheck) judgeOutage(traffic watchTraffic) {
	switch {
	case !traffic.exited && traffic.now.Sub(c.waitingSince) < c.patience:
	case c.probeTells(traffic.snapshot):
		c.pass(traffic, traffic.probe.failedAt)
		c.outcome.ProbeFailed, c.closed = true, true
	case traffic.exited:
		c.fail(traffic, failure{reason: Exited, args: []any{traffic.status}})
	default:
		c.fail(traffic, failure{reason: Blind, args: []any{c.patience}})
	}
}
