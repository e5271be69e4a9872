package simtest_test

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// healMany starts one client for each namespace. Each renews its watch as soon as that has ended.
func healMany(c *cluster, s size, timeoutSeconds int64) *steadywatch.Healer {
	namespaces := s.install(c).Namespaces
	healer, err := steadywatch.NewHealer(c.config, steadywatch.HealOptions{Logger: slog.New(slog.DiscardHandler)})
	testkit.Must(c.t, err)
	var clients sync.WaitGroup
	c.t.Cleanup(func() { clients.Wait(); holds(c.t, healer.Close()) })
	for _, namespace := range namespaces {
		client := dynamic.NewForConfigOrDie(healer.Config()).Resource(nthResource(0).GVR()).Namespace(namespace)
		list, err := client.List(c.t.Context(), metav1.ListOptions{})
		testkit.Must(c.t, err)
		clients.Go(func() {
			renew(c.t.Context(), client, metav1.ListOptions{ResourceVersion: list.GetResourceVersion(), AllowWatchBookmarks: true, TimeoutSeconds: &timeoutSeconds})
		})
	}
	pass(time.Minute + time.Second)
	return healer
}

func renew(ctx context.Context, client dynamic.ResourceInterface, o metav1.ListOptions) {
	for w, err := client.Watch(ctx, o); err == nil && ctx.Err() == nil; w, err = client.Watch(ctx, o) {
		for e := range w.ResultChan() {
			object, err := meta.Accessor(e.Object)
			if err != nil {
				return
			}
			o.ResourceVersion = object.GetResourceVersion()
		}
	}
}

func liveOf(h *steadywatch.Healer) int {
	return len(slices.DeleteFunc(h.Status(), func(s steadywatch.Status) bool { return !s.Live }))
}

func TestAnOutageAddsOnlyTheBudgetToClientsWithShortTimeouts(t *testing.T) {
	eachSize(t, []size{{1, 30}}, func(t tb, c *cluster, s size) {
		healer := healMany(c, s, 30)
		outage := c.inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())
		pass(time.Minute)
		before := outage.Fired()
		pass(2 * time.Minute)
		if got := (outage.Fired() - before) / 2; got > 2*s.streams()+40 {
			t.Errorf("%d requests a minute", got)
		}
		outage.Lift()
		within(t, 15*time.Second, "all streams are live", func() bool { return liveOf(healer) == s.streams() })
	})
}

func TestAStuckCacheIsReportedToClientsWithShortTimeouts(t *testing.T) {
	for name, timeout := range map[string]int64{"5 s": 5, "60 s": 60} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, []size{{1, 2}}, func(t tb, c *cluster, s size) {
				healer := healMany(c, s, timeout)
				reported := func() bool {
					return slices.ContainsFunc(healer.Status(), func(s steadywatch.Status) bool { return s.Err != nil })
				}
				c.Set(func(b *simapi.Behavior) { b.StuckCaches = []string{nthResource(0).Plural} })
				c.Put(nthResource(0), nthNamespace(0)+"/changed")
				within(t, 2*time.Minute, "a stream reports it", reported)
				for range 180 {
					if pass(time.Second); !reported() || liveOf(healer) > 0 {
						t.Fatalf("it is no longer reported: %+v", healer.Status())
					}
				}
				c.Set(func(b *simapi.Behavior) { b.StuckCaches = nil })
				within(t, time.Minute, "no stream reports it", func() bool { return !reported() })
			})
		})
	}
}

func TestAFrozenServerIsReportedToClientsWithShortTimeouts(t *testing.T) {
	for name, timeout := range map[string]int64{"3 s": 3, "60 s": 60} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, []size{{1, 2}}, func(t tb, c *cluster, s size) {
				healer := healMany(c, s, timeout)
				requests, watches := c.inject(faults.NoHeaders()), c.inject(faults.Stall())
				pass(30 * time.Second)
				for range 120 {
					if liveOf(healer) > 0 {
						t.Fatalf("it is not reported: %+v", healer.Status())
					}
					pass(time.Second)
				}
				requests.Lift()
				watches.Lift()
				within(t, time.Minute, "all streams are live", func() bool { return liveOf(healer) == s.streams() })
			})
		})
	}
}
