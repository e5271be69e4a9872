package api

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// BudgetRequests is how many requests all idle or failing streams of a cluster may
// make in one period, beyond the routine renewals that an informer makes too.
const BudgetRequests = 40

// releasedBySuccess is how many waiting requests one success lets go. If they succeed
// too, a queue of thousands is empty after a few steps.
const releasedBySuccess = 4

// maxDebt is how many requests beyond the budget are remembered, and so delay the queues.
const maxDebt = 8

// A Queue names requests that are likely to get the same answer.
type Queue string

// Budget spaces out the requests that can wait: retries after a lasting failure, and
// checks that many streams may want at once. Each queue is served in order, and the
// queues take turns. It is safe for concurrent use.
type Budget struct {
	period  time.Duration
	limiter *rate.Limiter
	first   chan struct{} // held by the request that is next of all queues

	mu     sync.Mutex
	queues map[Queue]*queue
}

type queue struct {
	first         chan struct{}       // held by the request that is next
	firstOfAge    [ages]chan struct{} // held by the one that is next of its age
	released      chan struct{}       // lets the one go that has waited longest
	releasedOfAge [ages]chan struct{} // the same, among those of one age
}

// ages is how many classes [Budget.WaitToRetry] has. Each lasts four times as long as the one before.
const ages = 5

// newBudget has a period of one minute, or less where maxSilence asks for more speed.
func newBudget(maxSilence time.Duration) *Budget {
	b := &Budget{
		period: min(2*maxSilence, time.Minute), limiter: rate.NewLimiter(rate.Inf, BudgetRequests),
		first: make(chan struct{}, 1), queues: map[Queue]*queue{},
	}
	b.Reserve(0)
	return b
}

// Period returns the time in which [BudgetRequests] may be made.
func (b *Budget) Period() time.Duration { return b.period }

// Reserve takes so many requests of each period out of the budget, in place of any
// earlier number, for a caller that spaces them out itself.
func (b *Budget) Reserve(requests int) {
	left := max(BudgetRequests-requests, 2)
	burst := max(left/5, 1)
	b.limiter.SetBurst(burst)
	b.limiter.SetLimit(rate.Limit(float64(left-burst) / b.period.Seconds()))
}

// Wait returns when one request may be made, or with ctx's cause.
func (b *Budget) Wait(ctx context.Context, name Queue) error { return b.WaitToRetry(ctx, name, 0) }

// WaitToRetry is [Budget.Wait] for a request that has been failing for some time. Old and new
// failures take turns, so that a new one does not wait behind hundreds that may never end.
func (b *Budget) WaitToRetry(ctx context.Context, name Queue, failing time.Duration) error {
	q := b.queue(name)
	age := min((bits.Len64(uint64(failing/(15*time.Second)))+1)/2, ages-1)
	for _, place := range [...]chan struct{}{q.firstOfAge[age], q.first, b.first} {
		select {
		case place <- struct{}{}:
			defer func() { <-place }()
		case <-q.releasedOfAge[age]:
			return nil
		case <-q.released:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}

	// Requests that cannot wait may use up the whole budget. That must not stop the queues.
	for began := time.Now(); !b.limiter.Allow() && time.Since(began) < b.timeFor(maxDebt+1); {
		left := b.timeFor(1 - b.limiter.Tokens())
		select {
		case <-time.After(min(left+time.Millisecond, time.Second)): // Reserve may change the rate meanwhile.
		case <-q.releasedOfAge[age]:
			return nil
		case <-q.released:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (b *Budget) timeFor(requests float64) time.Duration {
	return time.Duration(requests / float64(b.limiter.Limit()) * float64(time.Second))
}

// Spend counts a request that could not wait.
func (b *Budget) Spend() {
	if b.limiter.Tokens() >= 1-maxDebt {
		b.limiter.Reserve()
	}
}

// Release says that the failure for which a queue waits has ended for one request, and
// lets a few others go at once. Half of them are the newest failures, since old ones may never end.
func (b *Budget) Release(name Queue) {
	q := b.queue(name)
	released := 0
	for _, waiting := range q.releasedOfAge {
		released += release(waiting, releasedBySuccess/2-released)
	}
	release(q.released, releasedBySuccess-released)
}

func release(waiting chan<- struct{}, most int) int {
	for n := range most {
		select {
		case waiting <- struct{}{}:
		default:
			return n
		}
	}
	return most
}

func (b *Budget) queue(name Queue) *queue {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queues[name] == nil {
		q := &queue{first: make(chan struct{}, 1), released: make(chan struct{})}
		for age := range q.firstOfAge {
			q.firstOfAge[age], q.releasedOfAge[age] = make(chan struct{}, 1), make(chan struct{})
		}
		b.queues[name] = q
	}
	return b.queues[name]
}
