package simtest_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// For a longer search: go test -run Random -rapid.checks=5000 -rapid.seed=0
func TestRandomWritesAndFaults(t *testing.T) {
	runs := []func(*rapid.T){
		takeRandomSteps[corev1.Pod], takeRandomSteps[unstructured.Unstructured], takeRandomSteps[metav1.PartialObjectMetadata],
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, runs[rapid.IntRange(0, len(runs)-1).Draw(t, "representation")])
	})
}

var randomFaults = slices.Concat(breaks, []faults.Fault{
	faults.DeadConnection(), faults.FrozenBackend(), faults.Stall(), faults.StallAfter(150), faults.NoHeaders(),
	faults.Status(401), faults.Status(403), faults.Throttle(3 * time.Second), faults.Cut(700), faults.Truncate(700),
	faults.SplitChunks(64), faults.Buffer(4096), faults.Latency(time.Second), faults.RepeatEvents(), faults.BareBookmark(),
})

// takeRandomSteps writes and injects at random, lifts the faults, and judges what was delivered.
func takeRandomSteps[T any](t *rapid.T) {
	c := newCluster(t, faults.Options{HTTP1: rapid.Bool().Draw(t, "HTTP/1.1")})
	behavior := simapi.Behavior{
		NoStreamingLists: rapid.Bool().Draw(t, "paged"),
		GoneAsStatus:     rapid.Bool().Draw(t, "410 as a status"),
		MaxPage:          2,
	}
	c.Set(func(b *simapi.Behavior) { *b = behavior })
	c.put("shop/a", "shop/b", "shop/still")

	var failures atomic.Int32 // that the handler has yet to return
	selection := simapi.Selection{Labels: "!hidden"}
	f := start(c, steadywatch.Options[T]{
		LabelSelector: selection.Labels,
		KeepObjects:   rapid.Bool().Draw(t, "KeepObjects"),
		AuditEvery:    time.Minute,
	}, func(context.Context, steadywatch.Event[T]) error {
		if failures.Add(-1) >= 0 {
			return errSink
		}
		return nil
	})
	f.of(simapi.Pods, selection)
	f.awaitSync(time.Second)

	var injected []*faults.Injection
	forgets := rapid.Bool().Draw(t, "the server forgets")
	key := rapid.SampledFrom([]string{"shop/a", "shop/b", "shop/c", "bank/a"})
	patch := rapid.SampledFrom([]string{`{}`, `{"metadata":{"labels":null}}`, `{"metadata":{"labels":{"hidden":"yes"}}}`})
	steps := map[string]func(*rapid.T){
		"put":     func(t *rapid.T) { c.Put(simapi.Pods, key.Draw(t, "key"), patch.Draw(t, "patch")) },
		"delete":  func(t *rapid.T) { c.Delete(simapi.Pods, key.Draw(t, "key")) },
		"shuffle": func(*rapid.T) { c.shuffle() },
		"fail":    func(t *rapid.T) { failures.Store(rapid.Int32Range(1, 3).Draw(t, "calls")) },
		"wait":    func(t *rapid.T) { pass(time.Duration(rapid.IntRange(0, 40).Draw(t, "seconds")) * time.Second) },
		"fault": func(t *rapid.T) {
			fault := randomFaults[rapid.IntRange(0, len(randomFaults)-1).Draw(t, "fault")]
			t.Logf("inject %v", fault)
			injected = append(injected, c.proxy.Inject(fault, faults.Times(rapid.IntRange(1, 3).Draw(t, "times")), faults.Interrupt()))
		},
		"": func(*rapid.T) { pass(200 * time.Millisecond) },
	}
	if forgets {
		steps["compact"] = func(*rapid.T) { c.Compact() }
		steps["restart"] = func(*rapid.T) { c.Restart() }
		steps["gap"] = func(*rapid.T) { c.gap(c.shuffle) }
	}
	t.Repeat(steps)

	for _, in := range injected {
		in.Lift()
	}
	over := check.Outage{From: time.Now(), To: time.Now()}
	pass(recovery)
	// A stream that keeps failing may relist, although the server has the history.
	judge := check.Converged
	if !forgets && f.stats().Relists == 0 {
		judge = check.Lossless
	}
	f.settles(recovery, judge)
	holds(t, check.Persistent(f.Timeline(over), recovery))
	holds(t, check.Polite(c.asked()))
}
