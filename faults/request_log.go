package faults

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Requests returns the open requests and the last [Options.History] ended ones,
// in the order of arrival. Requests that lack the proxy's token are not recorded.
func (p *Proxy) Requests() []Request {
	requests, _ := p.requestLog.snapshot()
	return requests
}

// WaitFor returns the first of [Proxy.Requests] that matches, as soon as there is one.
func (p *Proxy) WaitFor(ctx context.Context, match func(Request) bool) (Request, error) {
	for {
		requests, changed := p.requestLog.snapshot()
		if i := slices.IndexFunc(requests, match); i >= 0 {
			return requests[i], nil
		}
		select {
		case <-changed:
		case <-p.closed:
			return Request{}, ErrClosed
		case <-ctx.Done():
			return Request{}, fmt.Errorf("no matching request came: %w", context.Cause(ctx))
		}
	}
}

// A requestLog holds the records of the open requests and of the latest ended ones.
type requestLog struct {
	limit   int
	observe func(Request)

	mu      sync.Mutex
	lastID  int
	open    map[int]Request
	ended   []Request
	changed signal
}

func newRequestLog(limit int, observe func(Request)) *requestLog {
	if observe == nil {
		observe = func(Request) {}
	}
	return &requestLog{limit: limit, observe: observe, open: map[int]Request{}}
}

func (l *requestLog) begin(r *Request) {
	l.mu.Lock()
	l.lastID++
	r.ID, r.Start = l.lastID, time.Now()
	l.mu.Unlock()
	l.update(*r)
	l.observe(*r)
}

func (l *requestLog) update(r Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[r.ID] = r
	l.changed.notify()
}

func (l *requestLog) end(r Request, by Side) {
	r.End, r.EndedBy = time.Now(), by
	l.mu.Lock()
	delete(l.open, r.ID)
	l.ended = append(l.ended[max(0, len(l.ended)+1-l.limit):], r)
	l.changed.notify()
	l.mu.Unlock()
	l.observe(r)
}

func (l *requestLog) newest() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastID
}

func (l *requestLog) snapshot() ([]Request, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	requests := slices.Clone(l.ended)
	for _, r := range l.open {
		requests = append(requests, r)
	}
	slices.SortFunc(requests, func(a, b Request) int { return cmp.Compare(a.ID, b.ID) })
	return requests, l.changed.wait()
}
