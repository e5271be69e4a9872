package simtest_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// An informed is a stock informer of Pods behind a Healer.
type informed struct {
	*healed
	c     *cluster
	store cache.Store
	lists atomic.Int64
	stop  func()
}

// A way is how an informer reads.
type way struct {
	form  string
	paged bool // as from a server without a watch cache
}

func (w way) inform(c *cluster, opts steadywatch.HealOptions) *informed {
	in := &informed{healed: heal(c, w.form, opts), c: c}
	var example runtime.Object = new(corev1.Pod)
	if w.form == "metadata" {
		example = new(metav1.PartialObjectMetadata)
	}
	informer := cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, o metav1.ListOptions) (runtime.Object, error) {
			if o.Continue == "" {
				in.lists.Add(1)
			}
			if w.paged {
				if o.Limit = 1; o.ResourceVersion == "0" {
					o.ResourceVersion = ""
				}
			}
			return in.list(o)
		},
		WatchFuncWithContext: func(_ context.Context, o metav1.ListOptions) (watch.Interface, error) {
			if o.SendInitialEvents != nil {
				in.lists.Add(1)
			}
			return in.open(o)
		},
	}, example, 24*time.Hour) // With no resync, client-go v0.34 waits on a channel from outside the bubble.
	// The default handler sleeps by a clock that is outside the bubble.
	holds(c.t, informer.SetWatchErrorHandler(func(*cache.Reflector, error) {}))
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	in.store, in.stop = informer.GetStore(), func() { cancel(); running.Wait() }
	c.t.Cleanup(in.stop)
	within(c.t, time.Minute, "the informer has synced", informer.HasSynced)
	pass(5 * time.Second)
	return in
}

// eachInformer runs a test with plain, paged and streaming lists, in each form.
func eachInformer(t *testing.T, test func(tb, *cluster, way)) {
	t.Helper()
	for _, list := range []string{"plain", "paged", "streaming"} {
		t.Run(list, func(t *testing.T) {
			featuretesting.SetFeatureDuringTest(t, features.WatchListClient, list == "streaming")
			for _, form := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, "metadata"} {
				simulateAs(t, form[strings.LastIndexAny(form, "/.")+1:], func(t tb, c *cluster) {
					c.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
					test(t, c, way{form, list == "paged"})
				})
			}
		})
	}
}

// right reports whether the informer has what the server has.
func (in *informed) right() bool {
	list, err := metadata.NewForConfigOrDie(in.c.Config()).Resource(simapi.Pods.GVR()).List(context.Background(), metav1.ListOptions{})
	holds(in.t, err)
	has := map[string]string{}
	for _, o := range in.store.List() {
		key, state := stateOf(o.(runtime.Object))
		has[key] = state
	}
	return maps.Equal(has, statesOf(in.t, list))
}

// catchesUp is [within] for right, which costs a list each time.
func (in *informed) catchesUp(limit time.Duration) {
	in.t.Helper()
	for deadline := time.Now().Add(limit); !in.right(); pass(min(2*time.Second, time.Until(deadline))) {
		if !time.Now().Before(deadline) {
			in.t.Fatalf("the contents are not right within %v", limit)
		}
	}
}

func (in *informed) stats() steadywatch.Stats { return in.healer.Stats()[0] }

// expectCounts compares the informer's lists, and what the Healer says.
func (in *informed) expectCounts(want string) {
	in.t.Helper()
	s := in.stats()
	testkit.Equal(in.t, fmt.Sprintf("%d lists, %d repairs, %d rollbacks", in.lists.Load(), s.AuditRepairs, s.Rollbacks), want)
	status := in.healer.Status()
	if len(status) != 1 || !status[0].Live || status[0].Objects != len(in.store.List()) {
		in.t.Errorf("the informer has %d objects, and the status is %+v", len(in.store.List()), status)
	}
}

func TestAnInformerIsAuditedAcrossItsWatches(t *testing.T) {
	eachInformer(t, func(t tb, c *cluster, w way) {
		populate(c)
		in := w.inform(c, steadywatch.HealOptions{AuditEvery: 20 * time.Minute})
		c.churn(45 * time.Minute)
		testkit.Equal(t, in.stats().Audits, 2, "audits")
		testkit.Equal(t, in.right(), true, "the contents are right")
		in.expectCounts("1 lists, 0 repairs, 0 rollbacks")
	})
}

func TestAnInformerGetsWhatItsWatchHasLost(t *testing.T) {
	eachInformer(t, func(_ tb, c *cluster, w way) {
		populate(c)
		in := w.inform(c, steadywatch.HealOptions{AuditEvery: 2 * time.Minute})
		for i, write := range []func(){
			func() { c.put("shop/new") },
			func() { c.put("shop/changed") },
			func() { c.Delete(simapi.Pods, "shop/gone") },
		} {
			c.unseen(write)
			c.put("shop/still")
			in.catchesUp(150 * time.Second)
			pass(time.Minute)
			in.expectCounts(fmt.Sprintf("%d lists, %d repairs, 0 rollbacks", i+2, i+1))
		}
	})
}

// The informer lists with its last version, which the server will not reach for a long time.
func TestAnInformerFollowsARestore(t *testing.T) {
	eachInformer(t, func(t tb, c *cluster, w way) {
		c.Set(func(b *simapi.Behavior) { b.OldServer = w.paged })
		populate(c)
		backup := c.Snapshot()
		for range 100 {
			c.shuffle()
		}
		in := w.inform(c, steadywatch.HealOptions{})
		c.Restore(backup)
		in.catchesUp(30 * time.Second)
		c.put("shop/later")
		within(t, 5*time.Second, "the next change has come", in.right)
		pass(time.Minute)
		in.expectCounts("2 lists, 0 repairs, 1 rollbacks")
	})
}

func TestAnInformerFollowsARestoreThatNewWritesHide(t *testing.T) {
	eachInformer(t, func(_ tb, c *cluster, w way) {
		populate(c)
		backup := c.Snapshot()
		c.put("shop/changed", "shop/undone")
		in := w.inform(c, steadywatch.HealOptions{})
		outage := c.inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())
		pass(10 * time.Second)
		c.Restore(backup)
		c.Put(simapi.ConfigMaps, "shop/other")
		pass(10 * time.Second)
		for range 20 {
			c.Put(simapi.ConfigMaps, "shop/other")
		}
		outage.Lift()
		in.catchesUp(time.Minute)
		pass(time.Minute)
		in.expectCounts("2 lists, 2 repairs, 1 rollbacks")
	})
}

// auditsMiss is a path on which a list of metadata is always empty.
func auditsMiss(c *cluster) {
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTrip(func(r *http.Request) (*http.Response, error) {
			if query := r.URL.Query(); strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadataList") {
				r = r.Clone(r.Context())
				query.Set("labelSelector", "absent")
				r.URL.RawQuery = query.Encode()
			}
			return next.RoundTrip(r)
		})
	})
}

func TestAFalseDifferenceMakesAnInformerListEverMoreRarely(t *testing.T) {
	eachInformer(t, func(t tb, c *cluster, w way) {
		if w.form == "metadata" {
			return // Its own lists would be empty.
		}
		populate(c)
		auditsMiss(c)
		in := w.inform(c, steadywatch.HealOptions{AuditEvery: 10 * time.Minute})
		c.churn(40 * time.Minute)
		early := in.lists.Load()
		c.churn(30 * time.Minute)
		if late := in.lists.Load() - early; early < 2 || early > 11 || late > 4 {
			t.Errorf("%d lists in 40 minutes, and %d in the next 30", early, late)
		}
		in.catchesUp(time.Minute)
	})
}

func TestAPathThatKeepsLosingChangesIsReportedAndCostsFewLists(t *testing.T) {
	eachInformer(t, func(t tb, c *cluster, w way) {
		populate(c)
		in := w.inform(c, steadywatch.HealOptions{AuditEvery: 10 * time.Minute})
		for range 240 {
			c.unseen(c.shuffle)
			pass(10 * time.Second)
		}
		if lists := in.lists.Load(); lists < 5 || lists > 11 {
			t.Errorf("%d lists", lists)
		}
		within(t, time.Minute, "it is reported", func() bool {
			all := in.healer.Status()
			return len(all) == 1 && !all[0].Live && strings.Contains(all[0].Err.Error(), "leaves out changes")
		})
		in.catchesUp(12 * time.Minute)
		within(t, 12*time.Minute, "it is live", func() bool { return liveOf(in.healer) == 1 })
	})
}

func TestAFaultyWatchCacheSendsAnInformerToListOnlyForAChange(t *testing.T) {
	for name, spoil := range map[string]func(*cluster, simapi.Snapshot) (mend func()){
		"stuck": func(c *cluster, _ simapi.Snapshot) func() {
			c.Set(func(b *simapi.Behavior) { b.StuckCaches = []string{"pods"} })
			return func() { c.Set(func(b *simapi.Behavior) { b.StuckCaches = nil }) }
		},
		"restored under it": func(c *cluster, backup simapi.Snapshot) func() {
			c.RestoreStorage(backup)
			return c.Restart
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachInformer(t, func(t tb, c *cluster, w way) {
				backup := c.Snapshot()
				for range 100 {
					c.shuffle()
				}
				in := w.inform(c, steadywatch.HealOptions{})
				mend := spoil(c, backup)
				c.churn(20 * time.Minute)
				if gaps := in.stats().Gaps; gaps > 10 {
					t.Errorf("%d 410s for ten rounds of writes", gaps)
				}
				mend()
				in.catchesUp(2 * time.Minute)
			})
		})
	}
}
