// Package cachebench_test measures a Watcher as a cache, beside the typed informer, on a real server.
package cachebench_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/bench/load"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

var pods = flag.Int("pods", 100_000, "how many Pods the server has")

const (
	perNode = 30
	lookups = 3000

	missed      = 100                   // changes before each start
	changeEvery = 50 * time.Millisecond // on a busy server
)

func node(i int) string { return fmt.Sprintf("node-%05d", i/perNode) }

type smallPod struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		PodIP string `json:"podIP"`
	} `json:"status"`
}

// A subject is a running cache, with an index by node.
type subject struct {
	answers time.Time             // when reads began to work
	onNode  func(node string) int // looks the Pods up as copies, and counts those that are right
	stop    func()
}

// BenchmarkCache starts each cache three times: with no state, on a quiet server, and on a busy one.
// Run it with -benchtime 1x.
func BenchmarkCache(b *testing.B) {
	plane := controlplane.New(b, controlplane.Options{})
	var model corev1.Pod
	testkit.Must(b, json.Unmarshal([]byte(testkit.Read(b, "../testdata/pod.json")), &model))
	model.Namespace, model.ResourceVersion = plane.Namespace(b), ""
	for i := range *pods {
		model.Name, model.UID, model.Spec.NodeName = load.Name(i), uuid.NewUUID(), node(i)
		testkit.Must(b, plane.StorePod(b.Context(), &model))
	}
	changes := 0
	change := func(ctx context.Context) {
		changes++
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"change":"%d"}}}`, changes)
		_, err := plane.Client.CoreV1().Pods(model.Namespace).Patch(ctx, load.Name(changes%*pods), types.MergePatchType, patch, metav1.PatchOptions{})
		if err != nil && ctx.Err() == nil {
			b.Error(err)
		}
	}

	slim := func(pod *corev1.Pod) { pod.ManagedFields = nil }
	for _, entry := range []struct {
		name  string
		start func(b testkit.TB, dir string) subject
	}{
		{"small-struct", func(b testkit.TB, dir string) subject {
			return watcher(b, plane, dir, nil, func(pod *smallPod) string { return pod.Spec.NodeName })
		}},
		{"pod-without-managedFields", func(b testkit.TB, dir string) subject {
			return watcher(b, plane, dir, slim, nodeOf)
		}},
		{"informer", func(b testkit.TB, _ string) subject { return informer(b, plane, func(*corev1.Pod) {}) }},
		{"informer-without-managedFields", func(b testkit.TB, _ string) subject { return informer(b, plane, slim) }},
	} {
		b.Run(entry.name, func(b *testing.B) {
			dir := b.TempDir()
			start := func(metric string) subject {
				for range missed {
					change(b.Context())
				}
				began := time.Now()
				s := entry.start(b, dir)
				b.ReportMetric(time.Since(began).Seconds(), metric)
				b.ReportMetric(s.answers.Sub(began).Seconds(), "answers-s")
				return s
			}
			start("first-start-s").stop()
			start("ready-quiet-s").stop()

			before := heap()
			stopChanges := run(b, func(ctx context.Context) { wait.UntilWithContext(ctx, change, changeEvery) })
			s := start("ready-busy-s")
			defer s.stop()
			stopChanges()
			b.ReportMetric((heap()-before)/float64(*pods), "heap-B/pod")
			b.ReportMetric(lookUp(b, s), "lookup-µs")
			b.ReportMetric(0, "ns/op")
		})
	}
}

func lookUp(b testkit.TB, s subject) (microseconds float64) {
	began := time.Now()
	for i := range lookups {
		if n := s.onNode(node(i * perNode % (*pods - *pods%perNode))); n != perNode {
			b.Fatalf("a lookup found %d Pods, want %d", n, perNode)
		}
	}
	return float64(time.Since(began).Microseconds()) / lookups
}

func heap() float64 {
	runtime.GC()
	runtime.GC() // A sync.Pool is empty after two.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func nodeOf(pod *corev1.Pod) string { return pod.Spec.NodeName }

// run calls f until the result is called.
func run(b testkit.TB, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(ctx)
	}()
	return func() { cancel(); <-done }
}

func watcher[T any](b testkit.TB, plane *controlplane.ControlPlane, dir string, transform func(*T), nodeOf func(*T) string) subject {
	store := testkit.Value(filestore.Open(dir))
	w := testkit.Value(steadywatch.New(plane.Config(), steadywatch.Options[T]{
		Resources: []string{"pods"}, Store: store, KeepObjects: true, Transform: transform,
		Indexes: map[string]func(*T) []string{"node": func(pod *T) []string { return []string{nodeOf(pod)} }},
	}))
	stop := run(b, func(ctx context.Context) {
		_ = w.Run(ctx, func(context.Context, steadywatch.Event[T]) error { return nil })
	})
	w.Lister().Wait(b.Context())
	answers := time.Now()
	if !w.WaitForSync(b.Context()) || !w.Status()[0].Live || w.Status()[0].Objects != *pods {
		b.Fatalf("not ready: %+v", w.Status())
	}
	return subject{
		answers: answers,
		onNode: func(node string) int {
			return len(slices.DeleteFunc(testkit.Value(w.Lister().ByIndex("node", node)), func(pod *T) bool { return nodeOf(pod) != node }))
		},
		stop: func() {
			stop()
			testkit.Must(b, store.Close())
			old := weak.Make(w)
			w = nil
			awaitCollection(b, old)
		},
	}
}

// awaitCollection keeps a stopped Watcher out of the next measure. Go frees stopped timers late.
func awaitCollection[T any](b testkit.TB, old weak.Pointer[T]) {
	testkit.Must(b, wait.PollUntilContextTimeout(b.Context(), 100*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		runtime.GC()
		return old.Value() == nil, nil
	}))
}

func informer(b testkit.TB, plane *controlplane.ControlPlane, transform func(*corev1.Pod)) subject {
	config := plane.Config()
	config.ContentType = "application/vnd.kubernetes.protobuf"
	in := informers.NewPodInformer(kubernetes.NewForConfigOrDie(config), "", 0, cache.Indexers{
		"node": func(pod any) ([]string, error) { return []string{nodeOf(pod.(*corev1.Pod))}, nil },
	})
	testkit.Must(b, in.SetTransform(func(pod any) (any, error) {
		transform(pod.(*corev1.Pod))
		return pod, nil
	}))
	stop := run(b, in.RunWithContext)
	if !cache.WaitForCacheSync(b.Context().Done(), in.HasSynced) {
		b.Fatalf("the informer has not synced")
	}
	return subject{answers: time.Now(), stop: stop, onNode: func(node string) (n int) {
		for _, pod := range testkit.Value(in.GetIndexer().ByIndex("node", node)) {
			if nodeOf(pod.(*corev1.Pod).DeepCopy()) == node {
				n++
			}
		}
		return n
	}}
}
