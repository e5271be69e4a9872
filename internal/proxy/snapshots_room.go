package proxy

import (
	"math"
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
func (st *snapshotStore) used() int64 { return st.charged + st.bodies.Size() }

// allowed is how much the snapshots may take now. It needs st.mu.
func (st *snapshotStore) allowed() int64 { return min(st.limit, st.room-st.held) }

// create returns nil if there is no room.
func (st *snapshotStore) create(c *clientRequest) *snapshot {
	snap := &snapshot{scope: c.scope(), requestSize: c.size, ledger: st.bodies.NewLedger()}
	if !st.fits(snap) {
		return nil
	}
	return snap
}

// fits charges for a snapshot at its present size. If there is no room, the snapshot is released.
func (st *snapshotStore) fits(snap *snapshot) bool {
	entries, bodies := snap.ledger.Size()
	size := snap.leastSize() + entries + snap.difference.size
	st.mu.Lock()
	defer st.mu.Unlock()
	st.charged, snap.charged = st.charged+size-snap.charged, size
	st.peak = max(st.peak, st.used()+st.held)
	if size+bodies > st.allowed() || !st.makeRoom() {
		st.release(snap)
		return false
	}
	return true
}

// leastSize is the size without any object.
func (snap *snapshot) leastSize() int64 { return snapshotCost + int64(snap.requestSize) }

// makeRoom evicts the oldest stored snapshots, and reports whether that was enough. It needs st.mu.
func (st *snapshotStore) makeRoom() bool {
	if st.used() > st.allowed() {
		st.evict(func(snap *snapshot) bool { return snap.charged > 0 && st.used() > st.allowed() })
	}
	return st.used() <= st.allowed()
}

// release needs st.mu.
func (st *snapshotStore) release(snap *snapshot) {
	st.charged, snap.charged = st.charged-snap.charged, 0
	if snap.ledger != nil {
		snap.ledger.DropBodies()
	}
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
	st.makeRoom()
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
