package leader

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

var (
	errExpired  = errors.New("the Lease was not renewed in time")
	errTaken    = errors.New("the Lease was taken away")
	errFinished = errors.New("the work has ended")
)

// A Term is one unbroken spell as the leader. Once over, it stays over, even if
// a late renewal succeeds. It is safe for concurrent use.
type Term struct {
	over     context.Context //nolint:containedctx // It is the term's life, not a call's.
	end      context.CancelCauseFunc
	deadline atomic.Pointer[time.Time]
	timer    *time.Timer
}

func newTerm(deadline time.Time) *Term {
	t := new(Term)
	t.over, t.end = context.WithCancelCause(context.Background())
	t.deadline.Store(&deadline)
	t.timer = time.AfterFunc(time.Until(deadline), func() { t.end(errExpired) })
	t.AtEnd(func() { t.timer.Stop() })
	return t
}

// Check returns nil while the term lasts, and then why it ended. It reads the
// clock, since in a process that has been frozen the work may wake before any timer.
func (t *Term) Check() error {
	now, deadline := time.Now(), t.deadline.Load()
	// The monotonic clock stands still while the machine is suspended, so the wall
	// clock counts too.
	if !now.Before(*deadline) || now.UnixNano() >= deadline.UnixNano() {
		t.end(errExpired)
	}
	if t.over.Err() == nil {
		return nil
	}
	return context.Cause(t.over)
}

// AtEnd is [context.AfterFunc] for the end of the term.
func (t *Term) AtEnd(f func()) (stop func() bool) { return context.AfterFunc(t.over, f) }

func (t *Term) extend(deadline time.Time) {
	if t.Check() == nil {
		t.deadline.Store(&deadline)
		t.timer.Reset(time.Until(deadline))
	}
}
