package discovery

import (
	"context"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/support/channel"
)

const (
	// turnGap is the least time between two turns in the budget, however much of it is free.
	turnGap = 1600 * time.Millisecond

	// maxAhead is by how many requests a poller that is woken may get ahead of its turns.
	// The steps that follow by themselves may use only half of that.
	maxAhead = 16
)

// A poller repeats a step as often as the budget allows. It takes one turn in the budget
// for each request of a step, before it makes the next step.
type poller struct {
	budget *api.Budget
	queue  api.Queue
	woken  chan struct{}
}

func newPoller(budget *api.Budget, queue api.Queue) poller {
	return poller{budget, queue, make(chan struct{}, 1)}
}

// wake asks for a step at once. More follow at growing intervals, since the server
// may need some time to serve a new CRD.
func (p poller) wake() {
	channel.Signal(p.woken)
}

func (p poller) run(ctx context.Context, step func(context.Context) (requests int)) {
	turns := make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for backoff.Sleep(ctx, backoff.Jitter(turnGap)) == nil && p.budget.Wait(ctx, p.queue) == nil {
			select {
			case turns <- struct{}{}:
			case <-ctx.Done():
			}
		}
	})

	var ahead int
	var interval time.Duration
	var again <-chan time.Time
	for {
		woken, early := p.woken, again
		if ahead >= maxAhead {
			woken = nil
		}
		if ahead >= maxAhead/2 {
			early = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-turns:
			if ahead--; ahead >= 0 {
				continue
			}
		case <-woken:
			interval, again = fresh, time.After(fresh)
		case <-early:
			if interval, again = 2*interval, nil; interval < p.budget.Period() {
				again = time.After(interval)
			}
		}
		ahead = max(ahead+step(ctx), 0)
		if backoff.Sleep(ctx, fresh) != nil {
			return
		}
	}
}
