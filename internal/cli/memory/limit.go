package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

const (
	// LeastLimit is the smallest limit that a process can keep.
	LeastLimit = 64 << 20

	// executable is what the pages of the executable and its libraries may take. The runtime's limit
	// does not cover them.
	executable = 26 << 20

	// The runtime keeps memory for each processor that it uses, and a node may have hundreds.
	maxProcs = 4

	// idlePercent is GOGC while there is little work. It doubles with each cycle that comes within
	// busyCycle of the last, and returns when there has been none for idleAfter.
	idlePercent          = 25
	busyCycle, idleAfter = 200 * time.Millisecond, 2 * time.Second
)

// limit keeps the process small while it is idle, and within a limit while it is busy.
type limit struct {
	soft     int64 // for the runtime
	measured func(free int64) (short bool)

	mu        sync.Mutex
	percent   int
	lastCycle time.Time
	idle      *time.Timer
}

// Limit keeps the resident memory of the process under size, with the help of measured. After each
// collection, that gets how many more bytes may stay in use, or how many too many there are. If it
// reports that memory is short, the next collection comes soon.
//
// It has no effect without [Tune].
func Limit(size int64, measured func(free int64) (short bool)) {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxProcs {
		runtime.GOMAXPROCS(maxProcs)
	}
	l := &limit{soft: size - executable, measured: measured, percent: idlePercent}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idle = time.AfterFunc(0, l.shrink)
	limited.Store(l)
}

// shrink collects, and gives all free memory back to the system.
func (l *limit) shrink() {
	l.mu.Lock()
	l.percent, l.lastCycle = idlePercent, time.Time{}
	l.mu.Unlock()
	debug.FreeOSMemory()
}

func (l *limit) collected() {
	l.mu.Lock()
	defer l.mu.Unlock()
	v := read(liveBytes, "/memory/classes/total:bytes", "/memory/classes/heap/released:bytes", "/memory/classes/heap/free:bytes", "/memory/classes/heap/objects:bytes")
	live, total, released, unused, objects := v[0], v[1], v[2], v[3], v[4]
	needed := total - released - unused - (objects - live) // all but the garbage

	// The collector would run without pause if it had no room for garbage. So the soft limit gives way.
	forGarbage := max(l.soft/8, 8<<20)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(l.soft, needed+max(forGarbage/2, needed/16)))
	}
	short := l.measured(l.soft - forGarbage - needed)

	if time.Since(l.lastCycle) < busyCycle {
		l.percent = min(2*l.percent, gcPercent(live))
	}
	l.percent, l.lastCycle = min(l.percent, gcPercent(live)), time.Now()
	setPercent(l.percent)
	if short || l.percent > idlePercent {
		l.idle.Reset(idleAfter)
	}
}
