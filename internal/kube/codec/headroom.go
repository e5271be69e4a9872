package codec

import (
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

// A built-in object takes three times its body's size, and is garbage once it is handled. The
// collector runs whenever the heap has doubled. So in a program that keeps little it would run every
// few hundred events, which takes a quarter of the CPU and delays one event in a hundred.
//
// A library must not change the collector's settings. But memory that counts as live has the same
// effect, and costs the collector nothing if it has no pointers. So while bodies come quickly, a pool
// holds one such block, which nothing reads or writes. Two collections after that, it is gone.

const (
	headroomSize = 8 << 20

	// busyBytes in a second are enough to need the headroom.
	busyBytes = 1 << 20
)

var headroom struct {
	decoded atomic.Int64 // bytes, since the last check

	mu      sync.Mutex
	checked time.Time
	block   weak.Pointer[[headroomSize]byte]
	pool    sync.Pool
}

// keepHeadroom is called with the size of each body that is decoded.
func keepHeadroom(size int) {
	h := &headroom
	if h.decoded.Add(int64(size)) < busyBytes {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	busy := time.Since(h.checked) < time.Second
	h.decoded.Store(0)
	if h.checked = time.Now(); !busy {
		return
	}
	block := h.block.Value()
	if block == nil {
		block = new([headroomSize]byte)
		h.block = weak.Make(block)
	}
	h.pool.Put(block)
}
