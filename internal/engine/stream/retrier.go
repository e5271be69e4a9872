package stream

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Retrier retries requests that belong to no stream, such as discovery before the streams exist.
// It waits, logs and reports its status as a stream does.
type Retrier struct {
	client  *api.Client
	machine machine
	report  *reporter
}

// NewRetrier returns a Retrier for the resource that the user called name.
func NewRetrier(config Config, name string) *Retrier {
	r := &Retrier{client: config.Client, machine: newMachine(config, Checkpoint{}), report: newReporter(config, name, "")}
	r.report.enter(Resolving)
	return r
}

// Status returns a snapshot. It may be called from any goroutine.
func (r *Retrier) Status() Status { return r.report.snapshot() }

// Retry calls try until it returns anything but an [*api.Error].
func (r *Retrier) Retry(ctx context.Context, try func(context.Context) error) error {
	return r.RetryUntil(ctx, func() time.Time { return time.Time{} }, try)
}

// RetryUntil is [Retrier.Retry] with a time for the last try, which it asks for after each failure.
// Then it returns the last failure.
func (r *Retrier) RetryUntil(ctx context.Context, until func() time.Time, try func(context.Context) error) error {
	var st step
	for {
		r.report.enter(Resolving)
		o := outcome{state: Resolving, began: time.Now()}
		err := try(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		o.err, _ = err.(*api.Error) //nolint:errorlint // A fatal error may wrap one.
		o.ended = time.Now()
		releaseQueue(r.client, st.queue, o)
		if o.err == nil {
			return err
		}
		st = r.machine.afterResolve(nil, o)
		if err := r.pause(ctx, o, st, until()); err != nil {
			return err
		}
	}
}

// pause waits for the next try. If that cannot begin by until, which may be zero, it returns the failure.
func (r *Retrier) pause(ctx context.Context, o outcome, st step, until time.Time) error {
	if !until.IsZero() {
		left := time.Until(until)
		if left <= o.err.RetryAfter {
			return o.err
		}
		st.delay = min(st.delay, left)
		var cancel context.CancelFunc
		// The margin lets the delay end first. Only the wait for the budget can be longer.
		ctx, cancel = context.WithDeadlineCause(ctx, until.Add(10*time.Millisecond), o.err)
		defer cancel()
	}
	r.report.failed(o, o.err, st)
	return pause(ctx, r.client, o.err, st, nil)
}

// StallAfter returns how long the next try may go without progress.
func (r *Retrier) StallAfter() time.Duration { return r.machine.listStallAfter() }

// Done ends the outage that the Retrier reported, where no stream will follow.
func (r *Retrier) Done() {
	r.report.synced(time.Time{})
	r.report.proved(true)
}

// HandOver lets a stream that has not started end the outage that the Retrier reported. Only the
// first stream need do so.
func (r *Retrier) HandOver(s *Stream) { s.report.inherit(r.report) }
