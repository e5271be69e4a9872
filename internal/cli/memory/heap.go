// Package memory owns the command's settings of the garbage collector. The library never
// changes them. A user's GOGC and GOMEMLIMIT always hold.
package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

// heapFloor is how far the heap may grow before it is collected, however little
// of it is live. With the default, the collector runs every few hundred
// events for a small selection, and that takes a third of the CPU.
const heapFloor = 24 << 20

// gcPercent puts the next collection at the floor, or where the default would.
// The runtime's own floor is 4 MiB at 100%, and scales with the percentage.
func gcPercent(live int64) int {
	return max(100, int(heapFloor*100/max(live, 4<<20))-100)
}

// limited is the process's [Limit], once it has one.
var limited atomic.Pointer[limit]

// Tune adjusts the collector now and after every cycle.
func Tune() {
	if l := limited.Load(); l != nil {
		l.collected()
	} else {
		setPercent(gcPercent(read(liveBytes)[0]))
	}
	runtime.AddCleanup(new([64]byte), func(struct{}) { Tune() }, struct{}{})
}

func setPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

const liveBytes = "/gc/heap/live:bytes"

func read(names ...string) []int64 {
	samples, values := make([]metrics.Sample, len(names)), make([]int64, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	for i, s := range samples {
		values[i] = int64(s.Value.Uint64())
	}
	return values
}
