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
		r.report.failed(o, o.err, st)
		if err := pause(ctx, r.client, o.err, st, nil); err != nil {
			return err
		}
	}
}

// Fetch makes one request for Retry, and gives up on it when it stops making
// progress. Only retries wait for the client's shared rate.
func (r *Retrier) Fetch(ctx context.Context, request api.Request, out Flusher, read func(*api.Response) error) error {
	if r.machine.failures.count > 0 {
		if err := r.client.Pace(ctx); err != nil {
			return err
		}
	}
	return new(watchdog).fetch(ctx, r.client, request, limits{stallAfter: r.machine.listStallAfter()}, out, func(resp *api.Response) (own, failure error) {
		return nil, read(resp)
	})
}

// Done ends the outage that the Retrier reported, where no stream will follow.
func (r *Retrier) Done() {
	r.report.synced()
	r.report.proved(true)
}

// HandOver lets a stream that has not started end the outage that the Retrier reported. Only the
// first stream need do so.
func (r *Retrier) HandOver(s *Stream) { s.report.inherit(r.report) }
