package limit

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// How long one write must have waited for a client that is stuck, and for one that is slow.
const stuckAfter, slowAfter = 5 * time.Second, time.Second

// isSlowWatch says whom to disconnect while the process is over its limit even without snapshots.
// Such a client can resume, while that of a list would have to begin again.
func (r *request) isSlowWatch() bool { return !r.listing && r.waited() >= slowAfter }

// isStuck says whom to disconnect while memory is short. A few lists need little, and their client may
// be a pager.
func (l *Limiter) isStuck(r *request) bool {
	return r.waited() >= stuckAfter && (!r.listing || l.manyLists())
}

// disconnect frees about size bytes. It begins with the client that has not read for the longest time.
// It needs l.mu, so that no handler returns meanwhile.
func (l *Limiter) disconnect(size int64, may func(*request) bool) {
	waited := map[*request]time.Duration{}
	for r := range l.requests {
		if may(r) && !r.disconnected.Load() {
			waited[r] = r.waited()
		}
	}
	if len(waited) == 0 {
		return
	}
	slowest := slices.SortedFunc(maps.Keys(waited), func(a, b *request) int { return cmp.Compare(waited[b], waited[a]) })
	slowest = slowest[:min(len(slowest), int(size/l.listCost)+1)]
	for _, r := range slowest {
		r.disconnect()
	}
	l.logger.Warn("memory is short; ending requests whose clients do not read", "requests", len(slowest), "stream", slowest[0].name)
}
