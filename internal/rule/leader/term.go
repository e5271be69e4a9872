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

// A Term is one continuous period as the leader. Once over, it stays over, even if
// a late renewal succeeds. It is safe for concurrent use.
type Term struct {
	over     context.Context //nolint:containedctx // It lasts for the term, not for one call.
	end      context.CancelCauseFunc
	validFor time.Duration // how long one renewal extends the term
	latest   atomic.Pointer[renewal]
	timer    *time.Timer
}

// A renewal is a write of the Lease that succeeded.
type renewal struct {
	sent     time.Time     // No other replica can have seen it before that.
	replaced chan struct{} // closed at the next
}

func newTerm(sent time.Time, validFor time.Duration) *Term {
	t := &Term{validFor: validFor}
	t.over, t.end = context.WithCancelCause(context.Background())
	t.latest.Store(&renewal{sent, make(chan struct{})})
	t.timer = time.AfterFunc(time.Until(t.deadline()), func() { t.end(errExpired) })
	t.AtEnd(func() { t.timer.Stop() })
	return t
}

func (t *Term) deadline() time.Time { return t.latest.Load().sent.Add(t.validFor) }

// Check returns nil while the term lasts, and then why it ended. It reads the
// clock, since in a process that has been frozen the work may wake before any timer.
func (t *Term) Check() error {
	now, deadline := time.Now(), t.deadline()
	// The monotonic clock stands still while the machine is suspended, so the wall
	// clock counts too.
	if !now.Before(deadline) || now.UnixNano() >= deadline.UnixNano() {
		t.end(errExpired)
	}
	if t.over.Err() == nil {
		return nil
	}
	return context.Cause(t.over)
}

// Confirm waits for a renewal that was sent after the call. Check cannot know of a
// Lease that has just been taken away, and this does.
func (t *Term) Confirm(ctx context.Context) error {
	for asked := time.Now(); ; {
		latest := t.latest.Load()
		if err := t.Check(); err != nil || latest.sent.After(asked) {
			return err
		}
		select {
		case <-latest.replaced:
		case <-t.over.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// AtEnd is [context.AfterFunc] for the end of the term.
func (t *Term) AtEnd(f func()) (stop func() bool) { return context.AfterFunc(t.over, f) }

func (t *Term) extend(sent time.Time) {
	if t.Check() == nil {
		close(t.latest.Swap(&renewal{sent, make(chan struct{})}).replaced)
		t.timer.Reset(time.Until(t.deadline()))
	}
}
