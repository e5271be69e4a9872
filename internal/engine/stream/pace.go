package stream

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// requestBurst is enough to recover from a restore without waiting.
const requestBurst = 10

// pace is one stream's budget of requests, which its watch, its lists and its
// audits share. Backoff keeps each of them slow; this holds for their sum,
// whatever the server answers. A nil pace has no limit.
type pace struct {
	limiter *rate.Limiter
	*askedWaits
}

// askedWaits is what Retry-After has asked for. A list may be refused for its cost, and that
// is no reason to stop watching.
type askedWaits struct {
	mu                   sync.Mutex
	allAfter, listsAfter time.Time
}

// newPace allows one request a second, or more where renewals alone would use that up.
func newPace(t timing) *pace {
	return &pace{limiter: rate.NewLimiter(rate.Every(min(time.Second, t.settle()/2)), requestBurst), askedWaits: new(askedWaits)}
}

// search represents the requests that look for a resource, which are lists.
var search api.Request

// wait returns when r may be sent. The later pages of a list are free.
func (p *pace) wait(ctx context.Context, r api.Request) error {
	if p == nil {
		return nil
	}
	if !r.Query.Has("continue") {
		if err := backoff.Sleep(ctx, p.limiter.Reserve().Delay()); err != nil {
			return err
		}
	}
	return p.waitRetryAfter(ctx, r)
}

// waitRetryAfter returns once no Retry-After holds r back.
func (p *pace) waitRetryAfter(ctx context.Context, r api.Request) error {
	for left := p.retryIn(r); left > 0; left = p.retryIn(r) {
		if err := backoff.Sleep(ctx, left); err != nil {
			return err
		}
	}
	return nil
}

func (p *pace) retryIn(r api.Request) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.Lists() {
		return time.Until(backoff.Later(p.allAfter, p.listsAfter))
	}
	return time.Until(p.allAfter)
}

// answered notes the Retry-After of a request that has failed with err.
func (p *pace) answered(r api.Request, err error) {
	asked := api.RetryAfter(err)
	if p == nil || asked == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	after := &p.allAfter
	if r.Lists() {
		after = &p.listsAfter
	}
	*after = backoff.Later(*after, time.Now().Add(asked))
}
