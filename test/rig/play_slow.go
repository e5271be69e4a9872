package rig

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

const (
	padding = 200 << 10 // the server allows 256 KiB of annotations

	// The backlog is well above the slack, which is for what one stream may read
	// ahead, and for HTTP/2's windows of 4 MiB in the client and the proxy.
	backlog   = 80 << 20
	heapSlack = 48<<20 + 16<<20

	// Behind full buffers the server queues events for a watch, whatever their
	// size: in Kubernetes 1.24, 2,000 of them.
	mostQueued = 2200
)

// slowHandler writes to a blocked client until all buffers on the way are full
// and the server has dropped the watch.
func slowHandler(s *Scene) {
	s.Start()
	dropped := s.droppedWatches()
	heap := []check.Heap{{Bytes: clientHeap()}}
	release := s.Client.Block()
	defer release()
	s.Churn()

	write := func(times, padding int) {
		for range times {
			Must(s.T, s.Writer.Modify(s.T.Context(), "changing", padding))
		}
		heap = append(heap, check.Heap{Bytes: clientHeap()})
	}
	uncounted := func() bool { return !s.Target.Kind.Uncached && s.droppedWatches() == dropped }
	for written := 0; written < backlog; written += 40 * padding {
		write(40, padding)
	}
	for queued := 0; queued < mostQueued && uncounted(); queued += 200 {
		write(200, 0)
	}
	s.Round()
	s.T.Logf("the heap, as the backlog grew: %v", heap)
	heap[0].Bytes = min(heap[0].Bytes, heap[1].Bytes) // The first may still have an earlier test's backlog.
	Must(s.T, check.Bounded(heap, 0, heapSlack))

	if uncounted() {
		// Kubernetes 1.24 shows no such count, but the watch's end is behind the backlog.
		release()
		Await(s.T, func() error {
			if !slices.ContainsFunc(s.Proxy.Requests(), func(r faults.Request) bool { return r.Events > 0 && r.EndedBy == faults.ByServer }) {
				return fmt.Errorf("%w: the blocked client has taken %d MiB, and kept its watch", check.ErrBounded, backlog>>20)
			}
			return nil
		})
	}
}

// droppedWatches returns the server's counts of watches dropped for slowness, as
// text to compare.
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/storage/cacher/cache_watcher.go#L179
func (s *Scene) droppedWatches() string {
	metrics, err := s.Plane.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(s.T.Context())
	Must(s.T, err)
	var counts strings.Builder
	for line := range strings.Lines(string(metrics)) {
		if strings.HasPrefix(line, "apiserver_terminated_watchers_total") {
			counts.WriteString(line)
		}
	}
	return counts.String()
}

// clientHeap estimates the live heap from its profile, leaving out etcd and the
// proxy, which share the process and do keep the backlog.
func clientHeap() int64 {
	// The profile lags by up to two collections.
	for range 3 {
		runtime.GC()
	}
	var records []runtime.MemProfileRecord
	n, complete := runtime.MemProfile(nil, false)
	for !complete {
		records = make([]runtime.MemProfileRecord, n+100)
		n, complete = runtime.MemProfile(records, false)
	}

	var total float64
	for _, r := range records[:n] {
		if r.InUseObjects() > 0 && !inTestBed(r.Stack()) {
			size := float64(r.InUseBytes()) / float64(r.InUseObjects())
			chanceOfSample := 1 - math.Exp(-size/float64(runtime.MemProfileRate))
			total += float64(r.InUseBytes()) / chanceOfSample
		}
	}
	return int64(total)
}

func inTestBed(stack []uintptr) bool {
	frames := runtime.CallersFrames(stack)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		for _, prefix := range []string{"go.etcd.io/", "google.golang.org/grpc", "github.com/steadywatch/steadywatch/faults"} {
			if strings.HasPrefix(frame.Function, prefix) {
				return true
			}
		}
	}
	return false
}
