package stream

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Retrier stands in for a resource's streams until they can be made, which needs
// answers from the server. It retries, logs and reports just as they will.
type Retrier struct {
	client  *api.Client
	machine machine
	report  *reporter
}

// NewRetrier returns a prelude for the resource that the user called name.
func NewRetrier(config Config, name string) *Retrier {
	p := &Retrier{client: config.Client, machine: newMachine(config, Checkpoint{}), report: newReporter(config, name, "")}
	p.report.enter(Resolving)
	return p
}

// Status returns a snapshot. It may be called from any goroutine.
func (p *Retrier) Status() Status { return p.report.snapshot() }

// Retry calls try until it returns anything but an [*api.Error].
func (p *Retrier) Retry(ctx context.Context, try func(context.Context) error) error {
	for {
		p.machine.state = Resolving
		p.report.enter(Resolving)
		o := outcome{state: Resolving, began: time.Now()}
		err := try(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failure, ok := err.(*api.Error) //nolint:errorlint // A fatal error may wrap one.
		if !ok {
			return err
		}
		o.err, o.ended = failure, time.Now()
		st := p.machine.next(o)
		p.report.failed(o, failure, st)
		if err := pause(ctx, p.client, failure, st.delay, nil); err != nil {
			return err
		}
	}
}

// Fetch makes one request for Retry, and gives up on it when it stops making
// progress.
func (p *Retrier) Fetch(ctx context.Context, r api.Request, out Flusher, read func(*api.Response) error) error {
	return new(watchdog).fetch(ctx, p.client, r, limits{stallAfter: p.machine.listStallAfter()}, out, func(resp *api.Response) (own, failure error) {
		return nil, read(resp)
	})
}

// Done ends the outage that the prelude reported, where no stream will follow.
func (p *Retrier) Done() {
	p.report.synced()
	p.report.proved(true)
}

// HandOver lets a stream that has not started end the outage that the prelude
// reported. Only the first stream need do so.
func (p *Retrier) HandOver(s *Stream) { s.report.inherit(p.report) }
