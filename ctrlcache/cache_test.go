package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// These tests need simulated time, or the race detector. Those on a real server are in test/controller.
func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // One of them sleeps by the real clock.
	goleak.VerifyTestMain(m)
}

// A world is a simulated server and a cache. Its test fails if a goroutine is left.
type world struct {
	*testing.T
	server *simapi.Server
	cache  cache.Cache
	log    testkit.Log
}

func simulate(t *testing.T, opts cache.Options, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, server: simapi.New()}
		w.cache = w.newCache(opts)
		test(w)
	})
}

func (w *world) newCache(opts cache.Options) cache.Cache {
	return testkit.Value(Options{Logger: slog.New(slog.NewTextHandler(&w.log, nil))}.New(w.server.Config(), opts))
}

func (w *world) start(c cache.Cache) (stop func()) {
	ctx, cancel := context.WithCancel(w.Context())
	ended := make(chan error)
	go func() { ended <- c.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		testkit.Must(w, <-ended)
	})
	w.Cleanup(stop)
	time.Sleep(time.Second)
	return stop
}

func objectOf(r simapi.Resource) client.Object {
	obj := new(unstructured.Unstructured)
	obj.SetGroupVersionKind(r.GVR().GroupVersion().WithKind(r.Kind))
	return obj
}

func (w *world) informer(r simapi.Resource) cache.Informer {
	return testkit.Value(w.cache.GetInformer(w.Context(), objectOf(r), cache.BlockUntilSynced(false)))
}

func (w *world) get(r simapi.Resource, name string) error {
	ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
	defer cancel()
	return w.cache.Get(ctx, client.ObjectKey{Namespace: "a", Name: name}, objectOf(r))
}

func (w *world) probe(check healthz.Checker) error {
	return check(httptest.NewRequestWithContext(w.Context(), http.MethodGet, "/", nil))
}

func (w *world) forbid(resource schema.GroupVersionResource) {
	w.server.Set(func(b *simapi.Behavior) {
		b.Refuse = func(r simapi.Request) error {
			if r.Resource == resource {
				return r.Forbidden()
			}
			return nil
		}
	})
}

var twoNamespaces = cache.Options{DefaultNamespaces: map[string]cache.Config{"a": {}, "b": {}}}

func TestWaitingIsCheapAndQuick(t *testing.T) {
	for _, legacy := range []bool{false, true} {
		for _, mayWatchCRDs := range []bool{false, true} {
			t.Run(fmt.Sprintf("legacy discovery %t, CRDs readable %t", legacy, mayWatchCRDs), func(t *testing.T) {
				simulate(t, twoNamespaces, func(w *world) {
					w.server.Set(func(b *simapi.Behavior) {
						b.LegacyDiscovery = legacy
						b.Refuse = func(r simapi.Request) error {
							if !mayWatchCRDs && r.Resource.Resource == "customresourcedefinitions" {
								return r.Forbidden()
							}
							return nil
						}
					})
					kind := simapi.Widgets
					for n := range 50 {
						kind.Group = fmt.Sprintf("g%d.example.com", n)
						w.informer(kind)
					}
					w.start(w.cache)
					time.Sleep(time.Minute)
					before := len(w.server.Requests())
					time.Sleep(10 * time.Minute)
					perMinute := (len(w.server.Requests()) - before) / 10
					if w.Log(perMinute, "requests a minute"); perMinute > api.BudgetRequests {
						w.Errorf("50 absent kinds cost %d requests a minute", perMinute)
					}
					testkit.Equal(w, len(w.log.Lines("kind is absent")), 50)

					w.server.Install(kind)
					w.server.Put(kind, "a/late")
					time.Sleep(8 * time.Second)
					testkit.Must(w, w.get(kind, "late"))
				})
			})
		}
	}
}

// eachLoad runs a test beside other kinds, whose quiet watches take more or less of the budget of
// requests. As is usual, the cache may not read CRDs.
func eachLoad(t *testing.T, test func(*world)) {
	t.Helper()
	for _, others := range []int{0, 6, 10, 20} {
		t.Run(fmt.Sprint(others, " other kinds"), func(t *testing.T) {
			simulate(t, cache.Options{}, func(w *world) {
				w.server.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
				w.forbid(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
				kind := simapi.Widgets
				for n := range others {
					kind.Group = fmt.Sprintf("g%d.example.com", n)
					w.server.Install(kind)
					w.informer(kind)
				}
				test(w)
			})
		})
	}
}

func TestLateKindIsQuickUnderAnyLoad(t *testing.T) {
	eachLoad(t, func(w *world) {
		w.informer(simapi.Widgets)
		w.start(w.cache)
		for n := range 5 {
			time.Sleep(5*time.Minute + time.Duration(n)*7*time.Second)
			w.server.Install(simapi.Widgets)
			w.server.Put(simapi.Widgets, "a/late")
			time.Sleep(9 * time.Second)
			testkit.Must(w, w.get(simapi.Widgets, "late"))
			w.server.Uninstall(simapi.Widgets)
		}
	})
}

func TestRemovalIsQuickUnderAnyLoad(t *testing.T) {
	eachLoad(t, func(w *world) {
		w.informer(simapi.Widgets)
		w.start(w.cache)
		for _, served := range []time.Duration{0, 10 * time.Minute, 0} {
			time.Sleep(5 * time.Minute)
			w.server.Install(simapi.Widgets)
			for meta.IsNoMatchError(w.get(simapi.Widgets, "any")) {
				time.Sleep(100 * time.Millisecond)
			}
			time.Sleep(served)
			w.server.Uninstall(simapi.Widgets)
			time.Sleep(3 * time.Second)
			testkit.Must(w, w.probe(Ready(w.cache)))
			testkit.Equal(w, meta.IsNoMatchError(w.get(simapi.Widgets, "any")), true, "it is absent")
		}
	})
}

// The informer then lists for ever, and keeps what it had.
func TestTransformThatFailsAListIsReported(t *testing.T) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, false) // A streaming list skips the object.
	transform := func(obj any) (any, error) {
		if obj.(client.Object).GetName() == "bad" {
			return nil, errors.New("a bad Pod")
		}
		return obj, nil
	}
	simulate(t, cache.Options{DefaultTransform: transform}, func(w *world) {
		w.informer(simapi.Pods)
		w.start(w.cache)
		w.server.Put(simapi.Pods, "a/bad") // The watch goes on without it.
		time.Sleep(time.Second)
		testkit.Must(w, w.probe(Ready(w.cache)))

		w.server.Gap(func() { w.server.Put(simapi.Pods, "a/good") })
		time.Sleep(time.Minute)
		testkit.Mentions(w, w.probe(Ready(w.cache)), "Pod.v1 is failing: transform: a bad Pod")
		w.server.Delete(simapi.Pods, "a/bad")
		time.Sleep(2 * time.Minute)
		testkit.Must(w, errors.Join(w.probe(Ready(w.cache)), w.get(simapi.Pods, "good")))
	})
}

// A manager reads the error of Start only after the cache has synced, so it would wait in silence.
func TestFailedStartIsLogged(t *testing.T) {
	registry := ctrlmetrics.Registry
	defer func() { ctrlmetrics.Registry = registry }()
	ctrlmetrics.Registry = prometheus.NewRegistry()
	ctrlmetrics.Registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "steadywatch_kinds"}))
	simulate(t, cache.Options{}, func(w *world) {
		testkit.Mentions(w, w.cache.Start(w.Context()), "register the cache's metrics")
		testkit.Equal(w, len(w.log.Lines("register the cache's metrics")), 1, "lines of the log")
		testkit.Mentions(w, w.probe(Live(w.cache)), "register the cache's metrics")
	})
}

func TestNothingRunsWithoutStart(t *testing.T) {
	simulate(t, twoNamespaces, func(w *world) {
		testkit.Value(w.informer(simapi.Widgets).AddEventHandler(toolscache.ResourceEventHandlerFuncs{}))
		testkit.Must(w, w.cache.IndexField(w.Context(), objectOf(simapi.Pods), "any", func(client.Object) []string { return nil }))
		testkit.Mentions(w, w.get(simapi.Pods, "any"), "not started")
		time.Sleep(time.Hour)
		testkit.Equal(w, len(w.server.Requests()), 0)
	})
}

func TestStopEndsAllThatWaits(t *testing.T) {
	simulate(t, twoNamespaces, func(w *world) {
		w.server.Set(func(b *simapi.Behavior) { b.BrokenGroups = []string{"apps"} })
		w.forbid(simapi.Pods.GVR())
		for _, r := range []simapi.Resource{simapi.Pods, simapi.Deployments, simapi.Widgets, simapi.ConfigMaps} {
			testkit.Value(w.informer(r).AddEventHandler(toolscache.ResourceEventHandlerFuncs{}))
		}
		stop := w.start(w.cache)
		var waiting sync.WaitGroup
		waiting.Go(func() { testkit.Equal(w, w.cache.WaitForCacheSync(w.Context()), false) })
		waiting.Go(func() { testkit.Mentions(w, w.get(simapi.Pods, "any"), "has stopped") })
		time.Sleep(10 * time.Second)
		stop()
		waiting.Wait()
		synctest.Wait()
		testkit.Equal(w, w.server.OpenWatches(), 0)
		testkit.Equal(w, w.informer(simapi.ConfigMaps).IsStopped(), true)
	})
}

func TestReadThatWaitsLearnsOfTheAbsence(t *testing.T) {
	simulate(t, cache.Options{}, func(w *world) {
		w.server.Install(simapi.Widgets)
		w.forbid(simapi.Widgets.GVR())
		w.start(w.cache)
		time.AfterFunc(5*time.Second, func() { w.server.Uninstall(simapi.Widgets) })
		if err := w.get(simapi.Widgets, "any"); !meta.IsNoMatchError(err) {
			w.Error(err)
		}
	})
}

func TestKindFlapsUnderUse(t *testing.T) {
	simulate(t, twoNamespaces, func(w *world) {
		informer, known := w.informer(simapi.Widgets), sync.Map{}
		testkit.Value(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(obj any) {
				known.Store(testkit.Value(toolscache.MetaNamespaceKeyFunc(obj)), nil)
				_ = w.get(simapi.Widgets, "any") // A handler may read, at any time.
			},
			DeleteFunc: func(obj any) {
				known.Delete(testkit.Value(toolscache.DeletionHandlingMetaNamespaceKeyFunc(obj)))
				_ = w.get(simapi.Widgets, "any")
			},
		}))
		w.start(w.cache)
		ctx, cancel := context.WithCancel(w.Context())
		var users sync.WaitGroup
		defer users.Wait()
		defer cancel()
		for _, use := range []func(int){
			func(int) { _ = w.get(simapi.Widgets, "any") },
			func(int) { _, _ = w.probe(Ready(w.cache)), w.probe(Live(w.cache)) },
			func(n int) {
				testkit.Must(w, informer.AddIndexers(toolscache.Indexers{fmt.Sprint(n): toolscache.MetaNamespaceIndexFunc}))
			},
			func(int) {
				testkit.Must(w, informer.RemoveEventHandler(testkit.Value(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{}))))
			},
		} {
			users.Go(func() {
				for n := 0; ctx.Err() == nil; n++ {
					use(n)
					sleep(ctx, 500*time.Millisecond)
				}
			})
		}
		for n := range 12 {
			w.server.Install(simapi.Widgets)
			w.server.Put(simapi.Widgets, fmt.Sprint("b/", n))
			time.Sleep(time.Duration(n) * time.Second)
			w.server.Uninstall(simapi.Widgets)
			time.Sleep(time.Duration(n%4) * time.Second)
		}
		w.server.Install(simapi.Widgets)
		w.server.Put(simapi.Widgets, "a/last")
		time.Sleep(15 * time.Second)
		testkit.Must(w, w.get(simapi.Widgets, "last"))
		var names []any
		known.Range(func(name, _ any) bool { names = append(names, name); return true })
		testkit.Equal(w, names, []any{"a/last"})
	})
}

func TestLiveFailsForAStuckHandlerAndNotForAnOutage(t *testing.T) {
	simulate(t, cache.Options{}, func(w *world) {
		release := make(chan struct{})
		testkit.Value(w.informer(simapi.Pods).AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { <-release }}))
		w.start(w.cache)
		w.server.Set(func(b *simapi.Behavior) { b.Token = "another" })
		time.Sleep(20 * time.Minute)
		testkit.Mentions(w, w.probe(Ready(w.cache)), "Pod.v1 is failing")
		testkit.Must(w, w.probe(Live(w.cache)))

		w.server.Set(func(b *simapi.Behavior) { b.Token = "" })
		w.server.Put(simapi.Pods, "a/stuck")
		time.Sleep(maxHandlerTime - time.Second)
		testkit.Must(w, w.probe(Live(w.cache)))
		time.Sleep(2 * time.Minute)
		testkit.Mentions(w, w.probe(Live(w.cache)), "a handler of Pod.v1 has not returned")
		close(release)
		synctest.Wait()
		testkit.Must(w, w.probe(Live(w.cache)))
		testkit.Must(w, w.probe(Ready(w.cache)))
	})
}

func TestRemovedInformerIsNoAbandonedWatch(t *testing.T) {
	simulate(t, cache.Options{}, func(w *world) {
		w.informer(simapi.Pods)
		w.start(w.cache)
		testkit.Must(w, w.cache.RemoveInformer(w.Context(), objectOf(simapi.Pods)))
		time.Sleep(time.Hour)
		testkit.Equal(w, w.server.OpenWatches(), 0)
		testkit.Equal(w, w.log.String(), "")
	})
}

func TestChecksRefuseAnotherCache(t *testing.T) {
	simulate(t, cache.Options{}, func(w *world) {
		other := testkit.Value(cache.New(w.server.Config(), cache.Options{}))
		testkit.Mentions(w, w.probe(Ready(other)), "set NewCache to ctrlcache.New")
		testkit.Mentions(w, w.probe(Live(other)), "set NewCache to ctrlcache.New")
	})
}

// gauges returns the label values of a gauge's series that are not 0.
func gauges(name string) (series []string) {
	for _, family := range testkit.Value(ctrlmetrics.Registry.Gather()) {
		for _, m := range family.GetMetric() {
			if family.GetName() != name || m.GetGauge().GetValue() == 0 {
				continue
			}
			var values []string
			for _, label := range m.GetLabel() {
				values = append(values, label.GetValue())
			}
			series = append(series, strings.Join(values, " "))
		}
	}
	return slices.Sorted(slices.Values(series))
}

func TestMetricsOfTwoCaches(t *testing.T) {
	simulate(t, cache.Options{}, func(w *world) {
		w.forbid(simapi.Nodes.GVR())
		w.informer(simapi.Pods)
		w.informer(simapi.Widgets)
		stopFirst := w.start(w.cache)
		w.cache = w.newCache(cache.Options{})
		w.informer(simapi.Pods)
		w.informer(simapi.Nodes)
		stopSecond := w.start(w.cache)
		time.Sleep(time.Minute)
		testkit.Equal(w, gauges("steadywatch_kinds"), []string{
			"Node.v1 failing ctrlcache-2", "Pod.v1 watching ctrlcache", "Pod.v1 watching ctrlcache-2", "Widget.v1.example.com absent ctrlcache",
		})
		testkit.Equal(w, gauges("steadywatch_streams"), []string{"false nodes ctrlcache-2", "true pods ctrlcache", "true pods ctrlcache-2"})
		stopFirst()
		testkit.Equal(w, gauges("steadywatch_streams"), []string{"false nodes ctrlcache-2", "true pods ctrlcache-2"})
		stopSecond()
		testkit.Equal(w, gauges("steadywatch_kinds"), nil)
	})
}

// A server that starts refuses all until it has read the roles, and its discovery lacks the CRDs for longer.
func TestStartOfAServerIsNoAbsence(t *testing.T) {
	simulate(t, cache.Options{}, func(w *world) {
		w.server.Install(simapi.Widgets)
		w.server.Put(simapi.Widgets, "a/kept")
		testkit.Value(w.informer(simapi.Widgets).AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(any) { w.Error("a deletion") }}))
		w.start(w.cache)
		for range 2 {
			var refused atomic.Bool
			w.server.Set(func(b *simapi.Behavior) {
				b.HiddenGroups = []string{simapi.Widgets.Group}
				b.Refuse = func(r simapi.Request) error {
					if r.Resource == simapi.Widgets.GVR() && !refused.Swap(true) {
						return r.Forbidden()
					}
					return nil
				}
			})
			w.server.Restart()
			time.Sleep(10 * time.Second)
			w.server.Set(func(b *simapi.Behavior) { *b = simapi.Behavior{} })
			time.Sleep(time.Minute)
			testkit.Equal(w, refused.Load(), true)
			testkit.Equal(w, w.log.Lines("kind is absent"), nil)
			testkit.Must(w, w.get(simapi.Widgets, "kept"))
		}
	})
}
