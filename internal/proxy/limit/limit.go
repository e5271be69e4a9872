// Package limit keeps the proxy's process within a limit on memory.
//
// Much of that memory cannot be counted, such as the buffers of connections. So the command measures
// what is free, and the [Store] gets what the rest leaves over. If that is too little, new lists wait
// (lists.go), and clients that do not read are disconnected (disconnect.go).
package limit

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// ErrNoRoom says that a list has waited for memory, and has not got it.
var ErrNoRoom = errors.New("too many lists are under way for --max-memory")

// Buffers fits the buffers of the whole process to its limit. It must be called before any client is made.
func Buffers(size int64) {
	stream.LimitReadAhead(size / 8)
	api.LimitBuffers(size)
	wire.LimitBuffers(size / 8192)
}

// Store has the memory that can be counted: snapshots, and lists that are held back.
type Store interface {
	// Measured is told what [Limiter.Measured] is.
	Measured(free int64)

	// Free returns how much more the Store may take, and how much of it is snapshots.
	Free() (free, snapshots int64)
}

// Limiter serves lists and watches within the limit.
type Limiter struct {
	size     int64
	listCost int64 // about what a list needs while its client is slow
	fewLists int   // so many always run, and one for each of so many names
	store    Store
	logger   *slog.Logger

	warnings rate.Sometimes

	requested     chan struct{}
	noteRequested func() // closes it

	mu       sync.Mutex
	requests map[*request]struct{}
	lists    lists
}

// New returns a Limiter for a process that may take size bytes.
func New(size int64, store Store, logger *slog.Logger) *Limiter {
	requested := make(chan struct{})
	return &Limiter{
		size: size, listCost: min(max(size/256, 512<<10), 2<<20), fewLists: int(size / (8 << 20)),
		store: store, logger: logger, warnings: rate.Sometimes{Interval: 10 * time.Minute},
		requested: requested, noteRequested: sync.OnceFunc(func() { close(requested) }),
		requests: map[*request]struct{}{}, lists: lists{byName: map[string]int{}},
	}
}

// Requested is closed at the first list or watch.
func (l *Limiter) Requested() <-chan struct{} { return l.requested }

// Serve gives a list or a watch to next. name is its resource and namespace. If it begins with a list,
// it first waits for room, and the result may be [ErrNoRoom].
func (l *Limiter) Serve(w http.ResponseWriter, r *http.Request, name string, beginsWithList bool, next http.HandlerFunc) error {
	l.noteRequested()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	req := &request{ResponseWriter: w, name: name, cancel: cancel}
	if beginsWithList {
		if !l.awaitRoom(ctx, req) {
			return ErrNoRoom
		}
		defer req.endList()
		ctx = context.WithValue(ctx, requestKey{}, req)
	}
	l.locked(func() { l.requests[req] = struct{}{} })
	defer l.locked(func() { delete(l.requests, req) })
	next(req, r.WithContext(ctx))
	if req.disconnected.Load() {
		panic(http.ErrAbortHandler) // A part must not look like the whole.
	}
	return nil
}

type requestKey struct{}

// EndList says that the watch with this context has sent its first objects.
func EndList(ctx context.Context) {
	if req, ok := ctx.Value(requestKey{}).(*request); ok {
		req.endList()
	}
}

// Measured takes how many more bytes the process may keep, which is negative if it has too many. It
// reports whether memory is short: the next measurement must then come soon.
func (l *Limiter) Measured(free int64) (short bool) {
	l.store.Measured(free)
	free, snapshots := l.store.Free()
	l.mu.Lock()
	defer l.mu.Unlock()
	for req := range l.requests {
		if req.unmeasured && req.waited() >= measuredAfter {
			l.lists.measured(req)
		}
	}
	if over := -(free + snapshots); over > 0 {
		l.warn()
		l.disconnect(over, (*request).isSlowWatch)
	}
	forWaiting := int64(l.lists.waiting)*l.listCost - l.roomForLists()
	if lacking := max(-free, forWaiting); lacking > 0 {
		l.disconnect(lacking, l.isStuck)
	}
	return free < 0 || l.manyLists()
}

func (l *Limiter) warn() {
	l.warnings.Do(func() {
		l.logger.Warn("open lists and watches need more memory than the limit allows", "limit", l.size)
	})
}

func (l *Limiter) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}
