package drill

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

// deliveryTime is how long a change may have been in transit or being handled when
// the watch was lost. Asking for it again is not a replay.
const deliveryTime = 500 * time.Millisecond

// A request is the proxy's record, and what polling it has shown.
type request struct {
	faults.Request
	received string // the newest change that the client has certainly received

	pending      string // the next such, and since when
	pendingSince time.Time
}

// traffic keeps the requests of one run that a verdict can depend on.
type traffic struct {
	mu       sync.Mutex
	requests map[int]request
	groups   map[string]bool // those in which the client has used a resource

	asked      bool    // some request has come
	rejections []error // the first of each kind
}

func (t *traffic) noteRejection(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	kind, _, _ := strings.Cut(err.Error(), " (")
	if !slices.ContainsFunc(t.rejections, func(known error) bool { return strings.HasPrefix(known.Error(), kind) }) {
		t.rejections = append(t.rejections, err)
	}
}

func (t *traffic) note(r faults.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.asked = true
	if r.Resource.Resource != "" {
		t.groups[r.Resource.Group] = true
	}
	known := t.requests[r.ID]
	if !isShared(r) && !isListOrWatch(r) || !known.End.IsZero() {
		return
	}
	known.Request = r
	if now := time.Now(); r.FaultAt.IsZero() {
		if now.Sub(known.pendingSince) >= deliveryTime {
			known.received = known.pending
		}
		if known.received == known.pending && known.pending != r.NewestChange {
			known.pending, known.pendingSince = r.NewestChange, now
		}
	}
	t.requests[r.ID] = known
}

// all returns the requests in the order of arrival.
func (t *traffic) all() []request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Values(t.requests), func(a, b request) int { return cmp.Compare(a.ID, b.ID) })
}

func (t *traffic) usedGroups() map[string]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.groups)
}

func filter(requests []request, keep func(request) bool) (kept []request) {
	for _, r := range requests {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}
