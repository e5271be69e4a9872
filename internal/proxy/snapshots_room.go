package proxy

import (
	"math"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

const (
	// snapshotCost is charged for each snapshot, so that empty ones are bounded too.
	snapshotCost = 2 << 10

	// maxHeld is how much all lists together may hold back from their clients.
	maxHeld = 64 << 20

	// unmeasured is the room of a store in a process without [Healer.Limit].
	unmeasured = math.MaxInt64 / 2
)

// used is the memory of all snapshots. It needs st.mu.
func (st *snapshotStore) used() int64 {
	return st.charged[stream.Identities] + st.charged[stream.Bodies] + st.bodies.Size()
}

// allowed is how much the snapshots of one kind may take, if there are no others. It needs st.mu.
func (st *snapshotStore) allowed(kind stream.Memory) int64 {
	if kind == stream.Bodies {
		return min(st.limit, st.room-st.held)
	}
	return st.room - st.held
}

// left is how much more they may take now, which is negative if they have too much. It needs st.mu.
func (st *snapshotStore) left(kind stream.Memory) int64 {
	used := st.used()
	if kind == stream.Bodies {
		return min(st.room-st.held, st.limit+st.charged[stream.Identities]) - used
	}
	return st.room - st.held - used
}

// create returns a snapshot for a list. It remembers as much as there is room for.
func (st *snapshotStore) create(c *clientRequest) *snapshot {
	snap := &snapshot{scope: c.scope(), requestSize: c.size, ledger: st.bodies.NewLedger(), memory: stream.Bodies}
	snap.handover, _ = st.relisting(snap.scope, c.listVersion)
	st.fits(snap)
	return snap
}

// fits charges for a snapshot at its present size. If there is no room, the snapshot gives up its
// bodies. If there still is none, it is released, and its owner must clear the ledger.
func (st *snapshotStore) fits(snap *snapshot) bool {
	for was := snap.memory; ; snap.memory-- {
		if snap.memory == stream.Position || st.charge(snap) {
			return snap.memory == was
		}
	}
}

// charge releases a snapshot for which there is no room.
func (st *snapshotStore) charge(snap *snapshot) bool {
	entries, bodies := snap.ledger.Size()
	size := snap.leastSize() + entries + snap.difference.size
	st.mu.Lock()
	defer st.mu.Unlock()
	st.setCharge(snap, size)
	st.peak = max(st.peak, st.used()+st.held)
	if size+bodies > st.allowed(snap.memory) || !st.makeRoom(snap.memory) {
		st.release(snap)
		return false
	}
	return true
}

// setCharge needs st.mu.
func (st *snapshotStore) setCharge(snap *snapshot, size int64) {
	st.charged[snap.memory] += size - snap.charged
	snap.charged = size
}

// leastSize is the size without any object.
func (snap *snapshot) leastSize() int64 { return snapshotCost + int64(snap.requestSize) }

// makeRoom evicts the oldest stored snapshots, and reports whether that was enough for those of one
// kind. It needs st.mu.
func (st *snapshotStore) makeRoom(kind stream.Memory) bool {
	if st.left(kind) >= 0 {
		return true
	}
	st.evict(func(snap *snapshot) bool { return snap.charged > 0 && st.left(snap.memory) < 0 })
	return st.left(kind) >= 0
}

// release needs st.mu.
func (st *snapshotStore) release(snap *snapshot) {
	st.setCharge(snap, 0)
	snap.ledger.DropBodies()
}

// hold charges for bytes that a list holds back, or frees them. It reports whether lists may go on
// holding. They take at most half of what the snapshots leave, so that those can still grow.
func (st *snapshotStore) hold(size int64) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.held += size
	st.peak = max(st.peak, st.used()+st.held)
	return st.held <= min(maxHeld, (st.room-st.used())/2)
}

// Measured takes what was free at the last garbage collection.
func (st *snapshotStore) Measured(free int64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	// What was released while the collector ran may still have counted as in use.
	st.room = st.peak + free
	st.makeRoom(stream.Bodies)
	st.peak = st.used() + st.held
}

// Free returns how much of the room is not taken, and how much the snapshots take.
func (st *snapshotStore) Free() (free, snapshots int64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.room - st.held - st.used(), st.used()
}

// overLimit reports whether the process has too much even without snapshots.
func (st *snapshotStore) overLimit() bool {
	free, snapshots := st.Free()
	return free+snapshots < 0
}
