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
	requests, _ := p.journal.snapshot()
	return requests
}

// WaitFor returns the first of [Proxy.Requests] that matches, as soon as there is one.
func (p *Proxy) WaitFor(ctx context.Context, match func(Request) bool) (Request, error) {
	for {
		requests, changed := p.journal.snapshot()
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

// A journal holds the records of the open requests and of the latest ended ones.
type journal struct {
	limit   int
	observe func(Request)

	mu      sync.Mutex
	lastID  int
	open    map[int]Request
	ended   []Request
	changed signal
}

func newJournal(limit int, observe func(Request)) *journal {
	if observe == nil {
		observe = func(Request) {}
	}
	return &journal{limit: limit, observe: observe, open: map[int]Request{}}
}

func (j *journal) begin(r *Request) {
	j.mu.Lock()
	j.lastID++
	r.ID, r.Start = j.lastID, time.Now()
	j.mu.Unlock()
	j.update(*r)
	j.observe(*r)
}

func (j *journal) update(r Request) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.open[r.ID] = r
	j.changed.notify()
}

func (j *journal) end(r Request, by Side) {
	r.End, r.EndedBy = time.Now(), by
	j.mu.Lock()
	delete(j.open, r.ID)
	j.ended = append(j.ended[max(0, len(j.ended)+1-j.limit):], r)
	j.changed.notify()
	j.mu.Unlock()
	j.observe(r)
}

func (j *journal) newest() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.lastID
}

func (j *journal) snapshot() ([]Request, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	requests := slices.Clone(j.ended)
	for _, r := range j.open {
		requests = append(requests, r)
	}
	slices.SortFunc(requests, func(a, b Request) int { return cmp.Compare(a.ID, b.ID) })
	return requests, j.changed.wait()
}
