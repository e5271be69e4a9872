package library_test

import (
	"fmt"
	"runtime/pprof"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestAStuckClientDelaysNoOther(t *testing.T) {
	shortParallel(t)
	s := configMaps(t)
	healer := newHealer(t, plane.Config(), largeMemory)
	target := s.Path() + "?watch=1&resourceVersion=" + s.put("a")
	config := serve(t, healer)
	http1 := rest.CopyConfig(config)
	http1.NextProtos = []string{"http/1.1"}
	var stuck []*watch
	for _, config := range []*rest.Config{config, http1, healer.Config()} {
		stuck = append(stuck, newClient(t, config).watch(target, api.Protobuf))
	}

	// That is more than all the buffers on the way can hold.
	const writes, size = 24, 512 << 10
	reading := newClient(t, config).watch(target, api.Protobuf)
	for i := range writes {
		s.putData("a", fmt.Sprint(i, strings.Repeat("x", size)))
		reading.want("MODIFIED a")
	}
	s.put("last")
	reading.want("ADDED last")
	for _, w := range stuck {
		for range writes {
			w.want("MODIFIED a")
		}
		w.want("ADDED last")
	}
}

// goroutines counts those whose stack has the text.
func goroutines(t *testing.T, text string) (n int) {
	t.Helper()
	var dump strings.Builder
	rig.Must(t, pprof.Lookup("goroutine").WriteTo(&dump, 2))
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		if strings.Contains(stack, text) {
			n++
		}
	}
	return n
}

func TestAThousandWatchesLeaveNothingBehind(t *testing.T) {
	const n = 1000
	s := configMaps(t)
	upstream := plane.Config()
	connections := rig.CountConnections(upstream)
	healer := newHealer(t, upstream, largeMemory)
	healed := newClient(t, serve(t, healer))
	s.put("a")
	const ours, requests = "steadywatch/internal/", "clientStream).doRequest"
	oursBefore, requestsBefore := goroutines(t, ours), goroutines(t, requests)

	watches := make([]*watch, n)
	for i := range watches {
		watches[i] = healed.watch(s.Path()+"?watch=1", api.Protobuf)
	}
	s.put("b")
	for _, w := range watches {
		w.want("ADDED a", "ADDED b")
	}
	testkit.Equal(t, len(healer.Status()), n, "open watches")
	testkit.Equal(t, goroutines(t, ours) >= n && goroutines(t, requests) >= n, true, "their goroutines are seen")
	t.Logf("%d watches use %d connections", n, connections.Load())

	for _, w := range watches {
		rig.Must(t, w.body.Close())
	}
	rig.Await(t, func() error {
		if open := len(healer.Status()); open > 0 {
			return fmt.Errorf("%d watches are open", open) // And a dump of their stacks is slow.
		}
		if g, r := goroutines(t, ours)-oursBefore, goroutines(t, requests)-requestsBefore; g > 0 || r > 0 || connections.Load() > 0 {
			return fmt.Errorf("%d goroutines, %d requests and %d connections are left", g, r, connections.Load())
		}
		return nil
	})
}
