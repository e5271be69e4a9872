package proxy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// measuredAfter is how long a new list may need to fill its buffers. Until then, a measurement
	// does not show its memory.
	measuredAfter = time.Second

	// A list that finds no room asks again every askEvery, and gets a 429 after maxRoomWait.
	askEvery, maxRoomWait = 20 * time.Millisecond, 30 * time.Second

	// While memory is short, a client is disconnected if one write has waited for stuckAfter. While
	// the process is over its limit even without snapshots, slowAfter is enough.
	stuckAfter, slowAfter = 5 * time.Second, 100 * time.Millisecond
)

var errNoRoom = errors.New("too many lists are under way for --max-memory")

// LimitBuffers fits the buffers of the whole process to its limit. It must be called before [New].
func LimitBuffers(limit int64) {
	stream.LimitReadAhead(limit / 8)
	api.LimitStreamBuffer(limit / 512)
}

// Limited is a Healer that keeps its process within a limit on memory.
//
// Much of that memory cannot be counted from here, such as the buffers of connections. So the
// command measures what is free, and snapshots and held lists get what the rest leaves over. If that
// is too little, new lists wait, and clients that do not read are disconnected.
type Limited struct {
	*Healer
	limit    int64
	listCost int64 // about what a list needs while its client is slow
	fewLists int   // so many are always let in, and one for each of so many names

	warnings    rate.Sometimes
	requested   chan struct{}
	noteRequest func() // closes it

	mu         sync.Mutex
	requests   map[*limitedRequest]struct{}
	lists      int            // under way, with the watches that have yet to get their first objects
	unmeasured int            // of those
	byName     map[string]int // the same lists, by resource and namespace
	waiting    int
}

// Limit returns the handler to use in place of h.
func (h *Healer) Limit(limit int64) *Limited {
	requested := make(chan struct{})
	return &Limited{
		Healer: h, limit: limit, listCost: min(max(limit/256, 512<<10), 2<<20), fewLists: int(limit / (8 << 20)),
		warnings: rate.Sometimes{Interval: 10 * time.Minute}, requests: map[*limitedRequest]struct{}{}, byName: map[string]int{},
		requested: requested, noteRequest: sync.OnceFunc(func() { close(requested) }),
	}
}

// Requested is closed at the first list or watch.
func (l *Limited) Requested() <-chan struct{} { return l.requested }

type listEndKey struct{}

// endFirstList says that the watch of this context has sent its first objects.
func endFirstList(ctx context.Context) {
	if end, ok := ctx.Value(listEndKey{}).(func()); ok {
		end()
	}
}

// ServeHTTP never delays a write, or a watch that resumes.
func (l *Limited) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := parse(r, r.URL.Path)
	if c.verb != list && c.verb != watch {
		l.Healer.ServeHTTP(w, r)
		return
	}
	l.noteRequest()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	request := &limitedRequest{ResponseWriter: w, name: c.name(), cancel: cancel}
	if c.verb == list || c.supported && c.version == "" {
		end := l.awaitRoom(ctx, request.name)
		if end == nil {
			w.Header().Set("Retry-After", "1")
			writeStatus(w, http.StatusTooManyRequests, errNoRoom)
			return
		}
		defer end()
		ctx = context.WithValue(ctx, listEndKey{}, end)
	}
	l.locked(func() { l.requests[request] = struct{}{} })
	defer l.locked(func() { delete(l.requests, request) })
	l.Healer.ServeHTTP(request, r.WithContext(ctx))
	if request.disconnected.Load() {
		panic(http.ErrAbortHandler) // A part must not look like the whole.
	}
}

func (l *Limited) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// awaitRoom returns the function to call at the end of a list, or nil if there is no room for it.
func (l *Limited) awaitRoom(ctx context.Context, name string) (end func()) {
	if !l.tryList(name) {
		l.locked(func() { l.waiting++ })
		defer l.locked(func() { l.waiting-- })
		for began := time.Now(); !l.tryList(name); {
			if time.Since(began) >= maxRoomWait {
				l.warn()
				return nil
			}
			if backoff.Sleep(ctx, askEvery) != nil {
				return nil
			}
		}
	}
	measured := sync.OnceFunc(func() { l.locked(func() { l.unmeasured-- }) })
	timer := time.AfterFunc(measuredAfter, measured)
	return sync.OnceFunc(func() {
		timer.Stop()
		measured()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lists--
		if l.byName[name]--; l.byName[name] == 0 {
			delete(l.byName, name)
		}
	})
}

// tryList counts one more list, if there is room. Many slow lists of one resource must not hold up
// that of another.
func (l *Limited) tryList(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	few := l.lists < l.fewLists || l.byName[name] == 0 && len(l.byName) < l.fewLists
	if !few && l.roomForLists() < int64(l.unmeasured+1)*l.listCost {
		return false
	}
	l.lists, l.unmeasured = l.lists+1, l.unmeasured+1
	l.byName[name]++
	return true
}

// roomForLists is what is free, and what snapshots take beyond a third of the limit.
func (l *Limited) roomForLists() int64 {
	free, snapshots := l.snapshots.free()
	return free + max(snapshots-l.limit/3, 0)
}

// Measured takes how many more bytes the process may keep, which is negative if it has too many. It
// reports whether memory is short: the next measurement must then come soon.
func (l *Limited) Measured(free int64) (short bool) {
	l.snapshots.measured(free)
	free, snapshots := l.snapshots.free()
	l.mu.Lock()
	defer l.mu.Unlock()
	if over := -(free + snapshots); over > 0 {
		l.warn()
		l.disconnect(over, slowAfter)
	}
	if lacking := max(-free, int64(l.waiting)*l.listCost-l.roomForLists()); lacking > 0 {
		l.disconnect(lacking, stuckAfter)
	}
	return free < 0 || l.lists > l.fewLists || l.waiting > 0
}

func (l *Limited) warn() {
	l.warnings.Do(func() {
		l.config.Logger.Warn("open lists and watches need more memory than the limit allows", "limit", l.limit)
	})
}

// disconnect frees about size bytes. It begins with the client that has not read for the longest time.
// It needs l.mu, so that no handler returns meanwhile.
func (l *Limited) disconnect(size int64, after time.Duration) {
	waited := map[*limitedRequest]time.Duration{}
	for r := range l.requests {
		if d := r.waited(); d >= after && !r.disconnected.Load() {
			waited[r] = d
		}
	}
	slowest := slices.SortedFunc(maps.Keys(waited), func(a, b *limitedRequest) int { return cmp.Compare(waited[b], waited[a]) })
	slowest = slowest[:min(len(slowest), int(size/l.listCost)+1)]
	for _, r := range slowest {
		r.disconnect()
	}
	if len(slowest) > 0 {
		l.config.Logger.Warn("memory is short; ending requests whose clients do not read", "requests", len(slowest), "stream", slowest[0].name)
	}
}
