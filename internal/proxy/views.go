package proxy

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

const (
	// viewLife is how long a view waits for its client to come back.
	viewLife = 15 * time.Minute

	// A client that only polls would otherwise fill the memory with old lists.
	viewsPerScope = 8

	// viewCost is charged for each view, so that empty ones are bounded too.
	viewCost = 2 << 10

	// handOver bounds the wait for the view of a watch that its client has closed.
	handOver = time.Second

	// pageMark sets a continue token apart from a version.
	pageMark = "continue "
)

// view is what one client has seen of a scope, bodies and all. It belongs to the
// request that is adding to it, and between requests to [views].
type view struct {
	scope      scope
	ledger     *ledger.Ledger
	checkpoint stream.Checkpoint
	assurance  stream.Assurance
	latest     stream.Latest
	difference difference // what the ledger has, and the client has yet to get

	// positionOnly says that the objects did not fit. Such a view is not charged for.
	positionOnly bool

	// For writing out a body.
	typ     metav1.TypeMeta
	columns []byte

	charged     int64
	marks       []string // with which the client may come back
	filed       time.Time
	fingerprint uint64

	// disputed says that the marks stand for several states. Such a view is empty,
	// and waits only to keep them from being used again.
	disputed bool
}

// learn notes how objects are described, and reports whether the columns are new.
func (v *view) learn(o *wire.Object) (newColumns bool) {
	if len(o.Kind) > 0 && (string(o.Kind) != v.typ.Kind || string(o.APIVersion) != v.typ.APIVersion) {
		v.typ = metav1.TypeMeta{APIVersion: string(o.APIVersion), Kind: string(o.Kind)}
	}
	if o.Columns == nil || bytes.Equal(o.Columns, v.columns) {
		return false
	}
	v.columns = o.Columns // The reader never changes it.
	return true
}

// views keeps all views within one budget. Those that wait make room for those
// in use.
type views struct {
	limit int64

	mu      sync.Mutex
	used    int64
	waiting []*view // oldest first
	loans   map[*loan]struct{}
}

// loan is a watch that may file a view when it ends.
type loan struct {
	scope    scope
	gone     <-chan struct{} // the client
	returned chan struct{}
}

// borrow notes a watch that lasts as long as ctx, until the result is called.
func (vs *views) borrow(ctx context.Context, s scope) (giveBack func()) {
	l := &loan{s, ctx.Done(), make(chan struct{})}
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if vs.loans == nil {
		vs.loans = map[*loan]struct{}{}
	}
	vs.loans[l] = struct{}{}
	return func() {
		vs.mu.Lock()
		defer vs.mu.Unlock()
		delete(vs.loans, l)
		close(l.returned)
	}
}

// awaitReturns waits for the watches whose clients have gone. A client that closes
// one and opens the next is quicker than the first can end.
func (vs *views) awaitReturns(s scope) {
	var due []*loan
	vs.mu.Lock()
	for l := range vs.loans {
		select {
		case <-l.gone:
			if l.scope == s {
				due = append(due, l)
			}
		default:
		}
	}
	vs.mu.Unlock()
	deadline := time.After(handOver)
	for _, l := range due {
		select {
		case <-l.returned:
		case <-deadline:
			return
		}
	}
}

// create returns nil if there is no room.
func (vs *views) create(s scope) *view {
	v := &view{scope: s, ledger: new(ledger.Ledger)}
	if !vs.fits(v) {
		return nil
	}
	return v
}

// fits charges for a view at its present size. If there is no room, nothing is
// charged.
func (vs *views) fits(v *view) bool {
	size := viewCost + v.ledger.Size() + v.difference.size
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.used, v.charged = vs.used+size-v.charged, size
	for vs.used > vs.limit && size <= vs.limit && len(vs.waiting) > 0 {
		vs.release(vs.waiting[0])
		vs.waiting = slices.Delete(vs.waiting, 0, 1)
	}
	if vs.used > vs.limit {
		vs.release(v)
		return false
	}
	return true
}

func (vs *views) release(v *view) { vs.used, v.charged = vs.used-v.charged, 0 }

// drop gives up a view that is in use. It may be nil.
func (vs *views) drop(v *view) {
	if v != nil {
		vs.mu.Lock()
		defer vs.mu.Unlock()
		vs.release(v)
	}
}

// file keeps a view for the client that comes back with one of the marks.
func (vs *views) file(v *view, marks ...string) {
	v.marks = slices.DeleteFunc(marks, func(m string) bool { return m == "" })
	v.filed, v.fingerprint = time.Now(), v.ledger.Fingerprint()
	vs.mu.Lock()
	defer vs.mu.Unlock()

	// One version may stand for two states: after a rollback, or as the last of a
	// watch's first objects. Then nobody can say which of them a client has.
	// A view without objects claims no state: it goes to the next client that asks.
	var disputed []string
	for _, other := range vs.waiting {
		if other.scope == v.scope && !v.positionOnly && !other.positionOnly && !v.equals(other) {
			for _, mark := range v.marks {
				if other.marked(mark) {
					disputed = append(disputed, mark)
				}
			}
		}
	}
	vs.waiting = append(vs.waiting, v)
	peers := 0
	for _, other := range vs.waiting {
		if other.scope == v.scope {
			other.marks = slices.DeleteFunc(other.marks, func(m string) bool { return slices.Contains(disputed, m) })
			if len(other.marks) > 0 {
				peers++
			}
		}
	}
	vs.evict(func(other *view) bool {
		if other.scope != v.scope || len(other.marks) == 0 {
			return len(other.marks) == 0
		}
		peers--
		return peers >= viewsPerScope
	})
	if disputed != nil && vs.used+viewCost <= vs.limit {
		vs.used += viewCost
		vs.waiting = append(vs.waiting, &view{scope: v.scope, marks: disputed, filed: v.filed, charged: viewCost, disputed: true})
	}
}

// equals reports whether the clients of two filed views are known to have the same.
func (v *view) equals(other *view) bool {
	return v.fingerprint == other.fingerprint && !other.disputed && v.difference.empty() && other.difference.empty()
}

func (v *view) marked(mark string) bool { return slices.Contains(v.marks, mark) }

// take returns the view that a client has if it names this mark, or nil.
func (vs *views) take(s scope, mark string) *view {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for i, v := range slices.Backward(vs.waiting) {
		if v.scope == s && v.marked(mark) && !v.disputed {
			vs.waiting = slices.Delete(vs.waiting, i, i+1)
			return v
		}
	}
	return nil
}

// listed notes that a client has all that happened at a version, and is owed no replay.
func (vs *views) listed(s scope, version string) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.evict(func(v *view) bool { return v.positionOnly && v.scope == s && v.marked(version) })
}

func (vs *views) expire(now time.Time) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.evict(func(v *view) bool { return now.Sub(v.filed) >= viewLife })
}

// evict asks about each waiting view once, oldest first.
func (vs *views) evict(unwanted func(*view) bool) {
	kept := vs.waiting[:0]
	for _, v := range vs.waiting {
		if unwanted(v) {
			vs.release(v)
		} else {
			kept = append(kept, v)
		}
	}
	clear(vs.waiting[len(kept):])
	vs.waiting = kept
}
