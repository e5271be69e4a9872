package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func (c *cluster) refuseAll() {
	c.refuse(func(simapi.Request) error { return apierrors.NewServiceUnavailable("away") })
}

// ownMap is a service that keeps the objects in its own memory.
type ownMap struct {
	mu      sync.Mutex
	objects map[string]*placed
}

func (m *ownMap) handle(_ context.Context, e steadywatch.Event[placed]) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects == nil {
		m.objects = map[string]*placed{}
	}
	if m.objects[e.Name] = e.Object; e.Type == steadywatch.Deleted {
		delete(m.objects, e.Name)
	}
	return nil
}

func (m *ownMap) has() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(slices.Values(answer(slices.Collect(maps.Values(m.objects)), nil)))
}

// saveOnce runs a Watcher until it has saved what the server has.
func saveOnce[T any](c *cluster, opts steadywatch.Options[T]) {
	f := follow(c, opts)
	pass(time.Second)
	_ = f.Stop()
}

func TestAWarmStartAnswersWhileTheServerIsAway(t *testing.T) {
	for name, opts := range map[string]placedOptions{
		"built in":           {Resources: []string{"pods"}},
		"by short name":      {Resources: []string{"wd"}},
		"named namespaces":   {Resources: []string{"Widget"}, Namespaces: []string{"shop", "bank", "empty"}},
		"namespace selector": {Resources: []string{"widgets.example.com"}, NamespaceSelector: "team=a"},
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			resource := simapi.Pods
			if opts.Resources[0] != "pods" {
				resource = simapi.Widgets
				c.Install(resource)
			}
			for _, namespace := range []string{"shop", "bank"} {
				c.Put(simapi.Namespaces, namespace, inTeam)
			}
			c.Put(resource, "bank/a", onNode("north"))
			c.Put(resource, "shop/b", onNode("north"))
			opts.Store, opts.KeepObjects = newStore(), true
			f := follow(c, opts)
			pass(time.Hour)
			_ = f.Stop()
			stopped := time.Now()
			c.Put(resource, "shop/b", onNode("south"))
			c.refuseAll()
			pass(time.Hour)

			var own ownMap
			opts.Replay = true
			f = start(c, byNode(opts), own.handle) // The index is new.
			testkit.Equal(t, f.Lister().Wait(t.Context()), true, "Wait")
			testkit.Equal(t, time.Since(stopped), time.Hour, "the time until then")
			f.expectInAnyOrder("ADDED bank/a", "ADDED shop/b")
			for range 2 {
				reads(t, own.has(), "a@north", "b@north")
				reads(t, answer(f.Lister().ByIndex("node", "north")), "a@north", "b@north")
				reads(t, one(f.Lister().Get("shop", "c")), "not found")
				testkit.Equal(t, f.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")
				if s := f.status(); s.Objects == 0 || s.AsOf.After(stopped) || stopped.Sub(s.AsOf) > maxSilence {
					t.Errorf("it stopped at %v, and the status is %+v", stopped, s)
				}
				pass(recovery)
			}

			c.refuse(nil)
			f.awaitSync(recovery)
			f.expect("MODIFIED shop/b")
			events := f.Events.All()
			testkit.Equal(t, []bool{events[0].Replayed, events[1].Replayed, events[2].Replayed}, []bool{true, true, false}, "Replayed")
			reads(t, answer(f.Lister().ByIndex("node", "south")), "b@south")
			testkit.Equal(t, time.Since(f.status().AsOf) <= maxSilence, true, "AsOf is recent")
		})
	}
}

func TestSavedObjectsOfOtherOptionsAreNoAnswer(t *testing.T) {
	for name, edit := range map[string]func(*placedOptions){
		"label selector":     func(o *placedOptions) { o.LabelSelector = "team=a" },
		"another namespace":  func(o *placedOptions) { o.Namespaces = []string{"shop", "bank"} },
		"all namespaces":     func(o *placedOptions) { o.Namespaces = nil },
		"namespace selector": func(o *placedOptions) { o.Namespaces, o.NamespaceSelector = nil, "team=a" },
		"filter version":     func(o *placedOptions) { o.FilterVersion = "2" },
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.Install(simapi.Widgets)
			c.Put(simapi.Namespaces, "shop", inTeam)
			c.Put(simapi.Widgets, "shop/a", onNode("north"), inTeam)
			opts := byNode(placedOptions{Resources: []string{"widgets"}, Namespaces: []string{"shop"}, Store: newStore(), Transform: func(*placed) {}})
			saveOnce(c, opts)

			edit(&opts)
			c.refuseAll()
			f := start(c, opts, nil)
			pass(recovery)
			_, err := f.Lister().List()
			testkit.Equal(t, errors.Is(err, steadywatch.ErrNotSynced), true, "not synced")
			c.refuse(nil)
			f.awaitSync(recovery)
			reads(t, answer(f.Lister().ByIndex("node", "north")), "a@north")
			f.expect()
		})
	}
}

func TestAnInterruptedFirstListIsNoAnswer(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a", "shop/b")
		opts := byNode(placedOptions{Store: newStore()})
		_ = start(c, opts, func(_ context.Context, e steadywatch.Event[placed]) error {
			if e.Name == "b" {
				return steadywatch.Abort(nil)
			}
			return nil
		}).awaitEnd()
		c.refuseAll()
		f := start(c, opts, nil)
		pass(recovery)
		reads(t, answer(f.Lister().List()), "a@", "not synced")
	})
}

func TestNothingIsReadyUntilTheHandlerHasTakenTheReplay(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a", "shop/b")
		opts := placedOptions{Store: newStore(), KeepObjects: true, Replay: true}
		saveOnce(c, opts)
		until := time.Now().Add(time.Minute)
		f := start(c, opts, func(_ context.Context, e steadywatch.Event[placed]) error {
			if e.Name == "b" && time.Now().Before(until) {
				return errors.New("the map is full")
			}
			return nil
		})
		for _, wait := range []func(context.Context) bool{f.Lister().Wait, f.WaitForSync} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			testkit.Equal(t, wait(ctx), false, "the wait has ended")
			cancel()
		}
		testkit.Equal(t, f.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")
		testkit.Mentions(t, f.status().Err, "shop/b", "the map is full")
		f.awaitSync(recovery)
		f.expect("ADDED shop/a", "ADDED shop/b")
	})
}

func TestAReplayPausesOnlyItsStreamAndEndsWithAFlush(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("bank/b", "shop/a")
		opts := placedOptions{Store: newStore(), Namespaces: []string{"shop", "bank"}, KeepObjects: true, Replay: true}
		saveOnce(c, opts)
		c.put("shop/new")
		var flushes testkit.List[time.Time]
		opts.FlushEvery, opts.Flush = time.Minute, func(context.Context) error { flushes.Add(time.Now()); return nil }
		began := time.Now()
		f := start(c, opts, func(_ context.Context, e steadywatch.Event[placed]) error {
			if e.Namespace == "bank" {
				return errors.New("not this one")
			}
			return nil
		})
		pass(recovery)
		f.expect("ADDED shop/a", "ADDED shop/new")
		testkit.Equal(t, flushes.All()[0], began, "the first Flush")
	})
}

func TestAsOfIsNoLaterThanAChangeThatStillWaits(t *testing.T) {
	for name, away := range map[string]time.Duration{"a burst": 0, "after an outage": time.Hour} {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.put("shop/last")
			store := newStore()
			opts := byNode(placedOptions{Store: store})
			f := start(c, opts, func(context.Context, steadywatch.Event[placed]) error { time.Sleep(time.Second); return nil })
			f.slowHandler = true
			pass(time.Minute)
			if away > 0 {
				c.refuseAll()
				pass(15 * time.Minute) // The open watch ends.
			}
			for i := range 300 {
				c.put(fmt.Sprint("shop/", i))
			}
			c.Delete(simapi.Pods, "shop/last")
			deleted := time.Now()
			pass(away)
			c.refuse(nil)
			pass(200 * time.Second)

			check := func(when string, f *follower[placed]) {
				reads(t, one(f.Lister().Get("shop", "last")), "last@")
				if asOf := f.status().AsOf; asOf.IsZero() || asOf.Sub(deleted) > 2*time.Second {
					t.Errorf("%s, AsOf is %v, and the deletion at %v has not come", when, asOf, deleted)
				}
			}
			check("while it runs", f)
			crashed := store.clone()
			_ = f.Stop()
			c.refuseAll()
			check("after a stop", runOnce(c, opts))
			opts.Store = crashed
			check("after a crash", runOnce(c, opts))
		})
	}
}

func TestReplayFillsTheMapWhenTheSavedBodiesDoNotServe(t *testing.T) {
	withAndWithoutHistory(t, func(t tb, c *cluster, down func(func()), _ string) {
		for _, name := range []string{"same", "moved", "touched", "gone"} {
			c.Put(simapi.Pods, "shop/"+name, onNode("north"))
		}
		opts := placedOptions{Store: newStore(), OnChange: func(p *placed) any { return p.Spec.NodeName }}
		saveOnce(c, opts)
		down(func() {
			c.Put(simapi.Pods, "shop/moved", onNode("south"))
			c.Put(simapi.Pods, "shop/touched", inTeam)
			c.Delete(simapi.Pods, "shop/gone")
		})

		var own ownMap
		opts.KeepObjects, opts.Replay = true, true
		f := start(c, opts, own.handle)
		testkit.Equal(t, f.Lister().Wait(t.Context()), true, "Wait")
		reads(t, own.has(), "moved@south", "same@north", "touched@north")
	})
}

// A restore that later writes hide, and that touches only objects beyond the first page.
func TestALargeWarmStartIsAuditedAfterItIsReadyAtScale(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		for i := range 5001 {
			c.put(fmt.Sprint("shop/", i))
		}
		backup := c.Snapshot()
		c.put("shop/lost")
		opts := byNode(placedOptions{Store: newStore()})
		saveOnce(c, opts)
		c.put("shop/998", "shop/997")
		c.Put(simapi.Pods, "shop/999", onNode("north"))
		c.Put(simapi.ConfigMaps, "shop/other")

		before := len(c.Requests())
		f := start(c, opts, func(context.Context, steadywatch.Event[placed]) error {
			time.Sleep(time.Millisecond) // The first page is compared before these changes come.
			return nil
		})
		testkit.Equal(t, f.WaitForSync(t.Context()), true, "WaitForSync")
		reads(t, answer(f.Lister().ByIndex("node", "north")), "999@north")
		if requests := c.Requests()[before:]; len(requests) > 6 { // The audit has 11 pages.
			t.Errorf("it was synced after %d requests: %+v", len(requests), requests)
		}
		pass(recovery)
		testkit.Equal(t, []uint64{f.stats().Audits, f.stats().Relists}, []uint64{1, 0}, "audits and relists")
		_ = f.Stop()

		c.Restore(backup)
		for range 10 {
			c.Put(simapi.ConfigMaps, "shop/other")
		}
		f = start(c, opts, nil)
		pass(maxSilence)
		f.expectInAnyOrder("DELETED shop/lost inferred", "MODIFIED shop/997 inferred", "MODIFIED shop/998 inferred", "MODIFIED shop/999 inferred")
	})
}
