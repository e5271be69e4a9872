package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// heapFloor is how far the heap may grow before it is collected, however little
// of it is live. With the default, the collector runs every few hundred
// events for a small selection, and that takes a third of the CPU.
const heapFloor = 24 << 20

// gcPercent puts the next collection at the floor, or where the default would.
// The runtime's own floor is 4 MiB at 100%, and scales with the percentage.
func gcPercent(live uint64) int {
	return max(100, int(heapFloor*100/max(live, 4<<20))-100)
}

// keepHeapFloor adjusts the collector now and after every cycle, unless the user
// has set it.
func keepHeapFloor() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new([64]byte), func(struct{}) { keepHeapFloor() }, struct{}{})
}
