package simtest_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const teamSelector = "team=a"

// enter creates a namespace or relabels it, so that teamSelector matches.
func (c *cluster) enter(namespace string) {
	c.Put(simapi.Namespaces, namespace, `{"metadata":{"labels":{"team":"a"}}}`)
}

func (c *cluster) leaveShop() {
	c.Put(simapi.Namespaces, "shop", `{"metadata":{"labels":{"team":"b"}}}`)
}

func TestANamespaceThatComesBackHasNewEventIDs(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.enter("shop")
		c.put("shop/a")
		f := follow(c, podOptions{NamespaceSelector: teamSelector})
		f.expect("ADDED shop/a initial")
		for range 3 {
			c.leaveShop()
			pass(time.Second)
			f.expect("DELETED shop/a inferred")
			c.enter("shop")
			pass(time.Second)
			f.expect("ADDED shop/a")
		}
		ids := map[string]bool{}
		for _, e := range f.Events.All() {
			ids[e.ID] = true
		}
		testkit.Equal(t, len(ids), 7, "distinct IDs")
	})
}

func TestANamespacesLastChangesComeBeforeItsDeletions(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.enter("shop")
		f := start(c, podOptions{NamespaceSelector: teamSelector}, func(context.Context, podEvent) error {
			time.Sleep(time.Second)
			return nil
		})
		f.awaitSync(promptly)
		c.put("shop/a", "shop/b", "shop/a")
		c.Delete(simapi.Pods, "shop/b")
		c.leaveShop()
		c.put("shop/too-late")
		pass(10 * time.Second)
		f.expect("ADDED shop/a", "ADDED shop/b", "MODIFIED shop/a", "DELETED shop/b", "DELETED shop/a inferred")
	})
}

func TestANamespaceThatLeavesDuringABackoffHasItsLastChangesDelivered(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.enter("shop")
		f := follow(c, podOptions{NamespaceSelector: teamSelector})
		c.refuse(func(r simapi.Request) error {
			if r.Namespace == "shop" {
				return unavailable(r)
			}
			return nil
		})
		pass(time.Minute)
		c.put("shop/a", "shop/a")
		c.refuse(nil)
		c.leaveShop()
		pass(2 * time.Second)
		f.expect("ADDED shop/a", "MODIFIED shop/a", "DELETED shop/a inferred")
	})
}

func TestANamespaceLeavesAndReturnsWhileTheHandlerFails(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.enter("shop")
		c.enter("bank")
		var fixed atomic.Bool
		f := start(c, podOptions{NamespaceSelector: teamSelector}, func(_ context.Context, e podEvent) error {
			if e.Namespace == "shop" && !fixed.Load() {
				return errSink
			}
			return nil
		})
		f.slowHandler = true
		f.awaitSync(promptly)
		c.put("shop/a", "shop/a")
		c.leaveShop()
		pass(time.Minute)
		c.enter("shop")
		c.put("bank/b")
		f.expect("ADDED bank/b")
		testkit.Equal(t, f.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")

		fixed.Store(true)
		pass(recovery)
		f.expect("ADDED shop/a", "MODIFIED shop/a", "DELETED shop/a inferred", "ADDED shop/a")
		testkit.Equal(t, f.probe("/readyz"), http.StatusOK, "/readyz")
	})
}

func TestNamespacesThatChangeDuringAGapAreCaughtUpWith(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		c.enter("shop")
		c.put("shop/a", "bank/b")
		f := follow(c, podOptions{NamespaceSelector: teamSelector})
		f.expect("ADDED shop/a initial")
		c.gap(func() {
			c.Delete(simapi.Namespaces, "shop")
			c.enter("bank")
		})
		pass(recovery)
		f.expectInAnyOrder("DELETED shop/a inferred", "ADDED bank/b")
	})
}

func TestLosingSightOfTheNamespacesDeletesNothing(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.enter("shop")
		f := follow(c, podOptions{NamespaceSelector: teamSelector})
		c.inject(faults.Status(http.StatusForbidden), faults.Resource("namespaces"), faults.Interrupt())
		c.put("shop/a")
		pass(recovery)
		f.expect("ADDED shop/a")
		testkit.Equal(t, f.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")
	})
}

func TestAForbiddenNamespaceDoesNotHideAResourceFromTheOthers(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(crds)
		c.inject(faults.StaleDiscovery("example.com"))
		c.inject(faults.Status(http.StatusForbidden), faults.Namespace("bank"))
		f := start(c, objectOptions{Resources: []string{"widgets.example.com"}, Namespaces: []string{"bank", "shop"}}, nil)
		pass(time.Minute)
		c.define(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a")
		pass(promptly)
		f.expect("ADDED shop/a")
		testkit.Mentions(t, f.status().Err, "bank", "forbidden")
	})
}

func TestStreamsWhoseWatchesAloneAreNotFoundShareTheSearch(t *testing.T) {
	const period = 2 * time.Minute
	for _, streams := range []int{1, 2, 30} {
		simulateAs(t, fmt.Sprint(streams), func(t tb, c *cluster) {
			for i := range streams {
				c.enter(fmt.Sprint("team-", i))
			}
			f := follow(c, podOptions{NamespaceSelector: teamSelector})
			pass(time.Second)
			c.inject(faults.NotFound(), faults.Watches(), faults.Resource("pods"), faults.Interrupt(), faults.For(period))
			c.put("team-0/a")
			pass(period)
			if lists, most := len(c.asked(faults.VerbWatch)), int(period/(4*time.Second))+streams+5; lists < most/4 || lists > most {
				t.Errorf("%d lists in %v, want %d to %d", lists, period, most/4, most)
			}
			// The watch and its search each wait for a turn in the budget.
			within(t, maxSilence/3, "the object is delivered", func() bool { return len(f.Events.All()) == 1 })
		})
	}
}

func TestNamespacesThatCameAndWentLeaveNothingBehind(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{NamespaceSelector: teamSelector})
		pass(time.Second)
		before := bubbleGoroutines()
		var names []string
		for i := range 50 {
			name := fmt.Sprint("job-", i)
			names = append(names, name)
			c.enter(name)
			c.put(name + "/a")
		}
		pass(promptly)
		if during := bubbleGoroutines(); during < before+len(names) {
			t.Fatalf("%d goroutines before and %d with %d streams: the count misses them", before, during, len(names))
		}
		for _, name := range slices.Backward(names) {
			c.Delete(simapi.Namespaces, name)
		}
		pass(recovery)
		testkit.Equal(t, len(f.Events.All()), 2*len(names), "events")
		testkit.Equal(t, len(f.Status()), 1, "streams")
		testkit.Equal(t, c.OpenWatches(), 1, "open watches")
		if after := bubbleGoroutines(); after > before {
			t.Errorf("%d goroutines before, and %d after", before, after)
		}
	})
}

func TestA404InTheNamespaceAloneChangesNoScope(t *testing.T) {
	for name, existing := range map[string][]string{"empty": nil, "with objects": {"shop/a"}} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			c.put(existing...)
			f := follow(c, podOptions{Namespaces: []string{"shop"}})
			f.news()
			c.inject(faults.NotFound(), faults.Namespace("shop"), faults.Interrupt(), faults.For(time.Minute))
			pass(30 * time.Second)
			c.put("other/b", "shop/c")
			pass(time.Minute)
			f.expect("ADDED shop/c")
		})
	}
}
