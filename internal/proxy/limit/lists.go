package limit

import (
	"context"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// measuredAfter is how long a list may need to fill its buffers once its client has stopped
	// reading. Until then, a measurement does not show its memory: a busy server sends it slowly.
	measuredAfter = time.Second

	// A list that finds no room asks again every askEvery, and gives up after maxWait.
	askEvery, maxWait = 20 * time.Millisecond, 30 * time.Second
)

// lists counts the lists. A watch is one until it has sent its first objects.
type lists struct {
	waiting    int
	running    int
	unmeasured int            // of those that run
	byName     map[string]int // those that run
}

// awaitRoom reports whether a list may run. If so, its endList must be called.
func (l *Limiter) awaitRoom(ctx context.Context, req *request) bool {
	if l.tryList(req) {
		return true
	}
	l.locked(func() { l.lists.waiting++ })
	defer l.locked(func() { l.lists.waiting-- })
	for began := time.Now(); time.Since(began) < maxWait; {
		if backoff.Sleep(ctx, askEvery) != nil {
			return false
		}
		if l.tryList(req) {
			return true
		}
	}
	l.warn()
	return false
}

// tryList counts one more list, if there is room.
func (l *Limiter) tryList(req *request) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := &l.lists
	few := all.running < l.fewLists
	firstOfName := all.byName[req.name] == 0 && len(all.byName) < l.fewLists // Slow lists of another resource must not delay it.
	if !few && !firstOfName && l.roomForLists() < int64(all.unmeasured+1)*l.listCost {
		return false
	}
	all.running++
	all.unmeasured++
	all.byName[req.name]++
	req.listing, req.unmeasured = true, true

	req.endList = sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		all.measured(req)
		req.listing = false
		all.running--
		if all.byName[req.name]--; all.byName[req.name] == 0 {
			delete(all.byName, req.name)
		}
	})
	return true
}

// measured stops reserving memory for a list.
func (all *lists) measured(req *request) {
	if req.unmeasured {
		req.unmeasured = false
		all.unmeasured--
	}
}

// roomForLists is what is free, and what snapshots take beyond a third of the limit.
func (l *Limiter) roomForLists() int64 {
	free, snapshots := l.store.Free()
	return free + max(snapshots-l.size/3, 0)
}

// manyLists reports whether there are more lists than those that always run. It needs l.mu.
func (l *Limiter) manyLists() bool { return l.lists.running > l.fewLists || l.lists.waiting > 0 }
