// Package leader owns the election of one replica among several, on a Lease.
//
// A leader must never overlap with its successor. So a [Term] ends by the
// replica's own clock, and the release waits for the work. After a loss, the
// replica stands by again.
package leader

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Timing holds the durations of an election.
type Timing struct {
	// LeaseDuration is how long the others wait for a leader that has gone silent.
	// A Lease holds it in whole seconds.
	LeaseDuration time.Duration

	// RenewDeadline is how long a leader works on after its last renewal.
	RenewDeadline time.Duration

	// RetryPeriod is the pause between renewals. A standby pauses for up to 2.2
	// times as long between its reads of the Lease.
	RetryPeriod time.Duration
}

// Status is what a candidate knows of the election.
type Status struct {
	Lease    string `json:"lease"`
	Identity string `json:"identity"`
	Holder   string `json:"holder,omitempty"` // as last seen
	Leading  bool   `json:"leading"`
	Error    string `json:"error,omitempty"` // why the Lease cannot be used
}

// A Candidate is one replica in an election.
type Candidate struct {
	lock   *observedLock
	timing Timing
	log    *slog.Logger
}

// New returns a candidate for lock, such as a [Lease]. It does no I/O.
func New(lock Lock, timing Timing, log *slog.Logger) *Candidate {
	log = log.With("lease", lock.Describe())
	return &Candidate{lock: &observedLock{Lock: lock, validFor: timing.RenewDeadline, log: log}, timing: timing, log: log}
}

// Status may be called from any goroutine.
func (c *Candidate) Status() Status { return c.lock.status() }

// Run calls lead each time that the Lease is won, with a context that ends when
// ctx or the term does. After a lost term it stands by again. Otherwise it
// releases the Lease and returns lead's error, or ctx's cause.
//
// The Lease is renewed until lead returns, so lead can finish its work after ctx
// has ended.
func (c *Candidate) Run(ctx context.Context, lead func(context.Context, *Term) error) error {
	defer c.lock.release(ctx)
	for {
		if lost, err := c.runTerm(ctx, lead); !lost || ctx.Err() != nil {
			return err
		}
	}
}

// runTerm waits until this replica leads, and calls lead for that term.
func (c *Candidate) runTerm(ctx context.Context, lead func(context.Context, *Term) error) (lost bool, _ error) {
	won := c.lock.nextTerm()
	electing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { (&elector{lock: c.lock, timing: c.timing}).run(electing) })

	var term *Term
	select {
	case <-ctx.Done():
		return false, context.Cause(ctx)
	case term = <-won:
	}
	defer term.end(errFinished)
	c.log.Info("leading", "identity", c.lock.Identity())

	leading, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer term.AtEnd(func() {
		stop() // Work that is slow to end must not keep the others waiting.
		cancel(term.Check())
	})()
	err := lead(leading, term)
	if cause := term.Check(); cause != nil {
		c.log.Warn("lost the lead; delivery has stopped", "error", cause)
		return true, err
	}
	return false, err
}
