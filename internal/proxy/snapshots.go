package proxy

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

const (
	// snapshotTTL is how long a snapshot waits for its client to come back.
	snapshotTTL = 15 * time.Minute

	// identitiesTTL is how long it keeps a ledger without bodies. That is for a client that lists
	// when it must, and such a client comes back within its backoff or not at all.
	identitiesTTL = 2 * time.Minute

	// A client that only polls would otherwise fill the memory with old lists.
	snapshotsPerScope = 8

	// The size of all stored snapshots that have no objects, and of those that have no bodies.
	maxPositions  = 8 << 20
	maxIdentities = 32 << 20

	// maxClosingWait bounds the wait for the snapshot of a watch that its client has closed.
	maxClosingWait = time.Second

	// continuePrefix comes before a continue token, so that it cannot equal a version.
	continuePrefix = "continue "

	// relistPrefix comes before the version with which a client may list after a 410.
	relistPrefix = "relist "
)

// snapshot is what one client has seen of a scope. It belongs to the
// request that is adding to it, and between requests to the [snapshotStore].
type snapshot struct {
	scope       scope
	requestSize int // The strings of scope keep the request in memory.
	ledger      *ledger.Ledger
	checkpoint  stream.Checkpoint
	handover    stream.Handover
	latest      latestEvents
	difference  difference // what the ledger has, and the client has yet to get

	// memory is as much as has fitted. A snapshot of only the position is not charged for.
	memory stream.Memory

	// Since this version the client has been sent only what the server's watches brought. If it has cut
	// its watch, it may have stopped reading anywhere from there.
	watchedFrom ledger.Version
	cut         bool

	// For writing out a body.
	typ     metav1.TypeMeta
	columns []byte

	charged      int64
	resumeTokens []string // the versions or continue tokens that the client may send next
	storedAt     time.Time
	fingerprint  uint64

	// ambiguous says that the resume tokens match several states. Such a snapshot is empty,
	// and waits only to keep them from being used again.
	ambiguous bool
}

// noteType notes how objects are described, and reports whether the columns are new.
func (snap *snapshot) noteType(o *wire.Object) (newColumns bool) {
	if len(o.Kind) > 0 && (string(o.Kind) != snap.typ.Kind || string(o.APIVersion) != snap.typ.APIVersion) {
		snap.typ = metav1.TypeMeta{APIVersion: string(o.APIVersion), Kind: string(o.Kind)}
	}
	if o.Columns == nil || bytes.Equal(o.Columns, snap.columns) {
		return false
	}
	snap.columns = o.Columns // The reader never changes it.
	return true
}

// snapshotStore keeps all snapshots within one budget. Stored ones are evicted for those in use.
type snapshotStore struct {
	limit  int64 // for the snapshots that have bodies
	bodies ledger.Bodies

	mu      sync.Mutex
	charged [stream.Bodies + 1]int64 // for the snapshots of each kind, without their bodies
	held    int64                    // by lists, for their clients
	room    int64                    // for all of these, in the memory of the process
	peak    int64                    // of all of these, since the room was measured
	waiting []*snapshot              // oldest first
	open    map[*openWatch]struct{}
}

// openWatch is a watch that may store a snapshot when it ends.
type openWatch struct {
	scope scope
	gone  func() error // not nil once the client has gone
	ended chan struct{}
}

// trackWatch notes a watch that lasts as long as ctx, until the result is called.
func (st *snapshotStore) trackWatch(ctx context.Context, s scope) (done func()) {
	w := &openWatch{s, ctx.Err, make(chan struct{})}
	st.mu.Lock()
	defer st.mu.Unlock()
	st.open[w] = struct{}{}
	return func() {
		st.mu.Lock()
		defer st.mu.Unlock()
		delete(st.open, w)
		close(w.ended)
	}
}

// waitForClosing waits for the watches whose clients have gone. A client that closes
// one and opens the next is quicker than the first can end.
func (st *snapshotStore) waitForClosing(s scope) {
	var closing []*openWatch
	st.mu.Lock()
	for w := range st.open {
		if w.scope == s && w.gone() != nil {
			closing = append(closing, w)
		}
	}
	st.mu.Unlock()
	deadline := time.After(maxClosingWait)
	for _, w := range closing {
		select {
		case <-w.ended:
		case <-deadline:
			return
		}
	}
}

// drop releases a snapshot that is in use. It may be nil.
func (st *snapshotStore) drop(snap *snapshot) {
	if snap != nil {
		st.mu.Lock()
		defer st.mu.Unlock()
		st.release(snap)
	}
}

// put keeps a snapshot for the client that comes back with one of the tokens.
func (st *snapshotStore) put(snap *snapshot, tokens ...string) {
	snap.resumeTokens = slices.DeleteFunc(tokens, func(m string) bool { return m == "" })
	snap.storedAt, snap.fingerprint = time.Now(), snap.ledger.Fingerprint()
	st.mu.Lock()
	defer st.mu.Unlock()

	// One version may mean two states: after a rollback, or as the last of a
	// watch's first objects. Then nobody can say which of them a client has.
	// A snapshot without objects claims no state: it goes to the next client that asks.
	var ambiguous []string
	for _, other := range st.waiting {
		if other.scope == snap.scope && snap.memory > stream.Position && other.memory > stream.Position && !snap.equals(other) {
			for _, token := range snap.resumeTokens {
				if other.hasToken(token) {
					ambiguous = append(ambiguous, token)
				}
			}
		}
	}
	st.waiting = append(st.waiting, snap)
	peers := 0
	for _, other := range st.waiting {
		if other.scope == snap.scope {
			other.resumeTokens = slices.DeleteFunc(other.resumeTokens, func(m string) bool { return slices.Contains(ambiguous, m) })
			if other.resumable() {
				peers++
			}
		}
	}
	st.evict(func(other *snapshot) bool {
		if other.scope != snap.scope || !other.resumable() {
			return !other.resumable()
		}
		peers--
		return peers >= snapshotsPerScope
	})
	st.limitWaiting(stream.Position, maxPositions)
	st.limitWaiting(stream.Identities, maxIdentities)
	if ambiguous != nil {
		marker := &snapshot{
			scope: snap.scope, requestSize: snap.requestSize, ledger: new(ledger.Ledger), memory: snap.memory,
			resumeTokens: ambiguous, storedAt: snap.storedAt, ambiguous: true,
		}
		if size := marker.leastSize(); size <= st.left(marker.memory) {
			st.setCharge(marker, size)
			st.waiting = append(st.waiting, marker)
		}
	}
}

// limitWaiting evicts the oldest snapshots of one kind, so that they never take the place of others.
// The newest stays, whatever its size.
func (st *snapshotStore) limitWaiting(kind stream.Memory, limit int64) {
	var size int64
	var newest *snapshot
	for _, snap := range st.waiting {
		if snap.memory == kind {
			size, newest = size+max(snap.charged, snap.leastSize()), snap
		}
	}
	st.evict(func(snap *snapshot) bool {
		if snap.memory != kind || size <= limit || snap == newest {
			return false
		}
		size -= max(snap.charged, snap.leastSize())
		return true
	})
}

func (snap *snapshot) resumable() bool { return len(snap.resumeTokens) > 0 || snap.cut }

// equals reports whether the clients of two stored snapshots are known to have the same.
func (snap *snapshot) equals(other *snapshot) bool {
	return snap.fingerprint == other.fingerprint && !other.ambiguous && snap.difference.empty() && other.difference.empty()
}

func (snap *snapshot) hasToken(token string) bool { return slices.Contains(snap.resumeTokens, token) }

// take returns the snapshot that a client has if it sends this token, or nil.
func (st *snapshotStore) take(s scope, token string) *snapshot {
	st.mu.Lock()
	defer st.mu.Unlock()
	for i, snap := range slices.Backward(st.waiting) {
		if snap.scope == s && snap.hasToken(token) && !snap.ambiguous {
			st.waiting = slices.Delete(st.waiting, i, i+1)
			return snap
		}
	}
	return nil
}

// takeRewound returns the snapshot of a watch that its client has cut after reading up to a version, or nil.
func (st *snapshotStore) takeRewound(s scope, to ledger.Version) *snapshot {
	st.mu.Lock()
	defer st.mu.Unlock()
	for i, snap := range slices.Backward(st.waiting) {
		if at := snap.checkpoint.ResourceVersion; snap.scope == s && snap.cut && snap.watchedFrom.AtMost(to) && to.AtMost(at) {
			st.waiting = slices.Delete(st.waiting, i, i+1)
			snap.checkpoint.ResourceVersion, snap.checkpoint.Replay = to, ledger.Version{}
			snap.handover, snap.latest = snap.handover.Rewind(at), latestEvents{}
			return snap
		}
	}
	return nil
}

// expectRelist replaces the snapshot of a client that gets a 410 from the proxy. It will list with one
// of the versions, or with none.
func (st *snapshotStore) expectRelist(snap *snapshot, h stream.Handover, versions ...string) {
	st.drop(snap)
	tokens := append(versions, "", "0") //nolint:gocritic // The caller has no more use for them.
	for i := range tokens {
		tokens[i] = relistPrefix + tokens[i]
	}
	st.put(&snapshot{scope: snap.scope, requestSize: snap.requestSize, ledger: new(ledger.Ledger), handover: h.Relisting()}, tokens...)
}

// relisting reports whether a list with this version follows a 410 from the proxy.
func (st *snapshotStore) relisting(s scope, version string) (_ stream.Handover, ok bool) {
	token := relistPrefix + version
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, snap := range slices.Backward(st.waiting) {
		if snap.scope == s && snap.hasToken(token) {
			return snap.handover, true
		}
	}
	return stream.Handover{}, false
}

// listed notes that a client has all that happened at a version, and needs no replay.
func (st *snapshotStore) listed(s scope, version string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.evict(func(snap *snapshot) bool {
		return snap.memory == stream.Position && snap.scope == s && snap.hasToken(version)
	})
}

func (st *snapshotStore) expire(now time.Time) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.evict(func(snap *snapshot) bool { return now.Sub(snap.storedAt) >= snapshotTTL })
	for _, snap := range st.waiting {
		if snap.memory == stream.Identities && !snap.ambiguous && now.Sub(snap.storedAt) >= identitiesTTL {
			st.release(snap)
			snap.ledger.Clear()
			snap.memory, snap.cut = stream.Position, false
		}
	}
	st.limitWaiting(stream.Position, maxPositions)
}

// evict asks about each waiting snapshot once, oldest first.
func (st *snapshotStore) evict(unwanted func(*snapshot) bool) {
	st.waiting = slices.DeleteFunc(st.waiting, func(snap *snapshot) bool {
		if !unwanted(snap) {
			return false
		}
		st.release(snap)
		return true
	})
}

// latestEvents is the set of events at the latest version. A stream without a ledger
// needs it to tell which events of a replay are new. The zero value is empty.
type latestEvents struct {
	version ledger.Version
	first   uint64              // Most versions have one event, and need no map.
	others  map[uint64]struct{} // or nil
}

// add reports whether the event is new to the set.
func (l *latestEvents) add(version ledger.Version, typ kwatch.EventType, key []byte) bool {
	event := xxhash.Sum64(key) + xxhash.Sum64String(string(typ))
	if version != l.version {
		*l = latestEvents{version: version, first: event}
		return true
	}
	if _, known := l.others[event]; known || event == l.first {
		return false
	}
	if l.others == nil {
		l.others = map[uint64]struct{}{}
	}
	l.others[event] = struct{}{}
	return true
}
