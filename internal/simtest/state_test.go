package simtest_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	inTeam    = `{"metadata":{"labels":{"team":"a"}}}`
	outOfTeam = `{"metadata":{"labels":{"team":"b"}}}`
)

// runOnce runs a Watcher for long enough to list and audit, stops it cleanly, and
// compares its events, in any order.
func runOnce[T any](c *cluster, opts steadywatch.Options[T], want ...string) *follower[T] {
	c.t.Helper()
	f := start(c, opts, nil)
	pass(recovery)
	f.expectInAnyOrder(want...)
	if err := f.Stop(); !errors.Is(err, context.Canceled) {
		c.t.Errorf("Run = %v", err)
	}
	return f
}

// withAndWithoutHistory gives the test a way to write while nothing runs, and
// the words that the resulting events then carry.
func withAndWithoutHistory(t *testing.T, test func(t tb, c *cluster, down func(write func()), origin string)) {
	t.Helper()
	simulateAs(t, "history", func(t tb, c *cluster) { test(t, c, func(write func()) { write() }, "") })
	simulateAs(t, "no history", func(t tb, c *cluster) {
		test(t, c, func(write func()) { write(); c.Compact() }, " inferred")
	})
}

func runsOn(node string) func(*corev1.Pod) bool {
	return func(p *corev1.Pod) bool { return p.Spec.NodeName == node }
}

func (s *memoryStore) contains(text string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.clone().values)), func(v []byte) bool { return bytes.Contains(v, []byte(text)) })
}

// moveTo reaches the same simulated server under another name.
func (c *cluster) moveTo(host string) {
	c.config = c.Config()
	c.config.Host = "http://" + host + ".invalid"
}

func TestARestartReportsWhatHappenedMeanwhile(t *testing.T) {
	withAndWithoutHistory(t, func(_ tb, c *cluster, down func(func()), origin string) {
		opts := podOptions{Store: newStore(), SkipExisting: true, SendSynced: true}
		c.put("shop/still", "shop/changed", "shop/gone", "shop/recreated")
		runOnce(c, opts, "SYNCED")
		down(func() {
			c.Delete(simapi.Pods, "shop/gone")
			c.Delete(simapi.Pods, "shop/recreated")
			c.put("shop/changed", "shop/new", "shop/recreated")
		})
		opts.SendSynced = false
		runOnce(c, opts, "MODIFIED shop/changed"+origin, "DELETED shop/gone"+origin, "ADDED shop/new"+origin,
			"DELETED shop/recreated"+origin, "ADDED shop/recreated"+origin)
		opts.SendSynced = true
		runOnce(c, opts, "SYNCED")
	})
}

func TestWhenAndOnChangeRememberAcrossRestarts(t *testing.T) {
	withAndWithoutHistory(t, func(_ tb, c *cluster, down func(func()), origin string) {
		when := podOptions{Store: newStore(), When: runsOn("north"), SkipExisting: true}
		onChange := podOptions{Store: newStore(), OnChange: func(p *corev1.Pod) any { return p.Spec.NodeName }, SkipExisting: true}
		c.Put(simapi.Pods, "shop/stays", onNode("north"))
		c.Put(simapi.Pods, "shop/leaves", onNode("north"))
		c.put("shop/arrives")
		runOnce(c, when)
		runOnce(c, onChange)

		down(func() {
			c.put("shop/stays")
			c.Put(simapi.Pods, "shop/leaves", onNode("south"))
			c.Put(simapi.Pods, "shop/arrives", onNode("north"))
		})
		runOnce(c, when, "MODIFIED shop/arrives"+origin)
		runOnce(c, onChange, "MODIFIED shop/arrives"+origin, "MODIFIED shop/leaves"+origin)

		down(func() {
			c.Delete(simapi.Pods, "shop/arrives")
			c.Put(simapi.Pods, "shop/leaves", onNode("north"))
		})
		runOnce(c, when, "MODIFIED shop/leaves"+origin)
		runOnce(c, onChange, "DELETED shop/arrives"+origin, "MODIFIED shop/leaves"+origin)
	})
}

func TestANewFilterVersionMissesNothingThatHappenedMeanwhile(t *testing.T) {
	withAndWithoutHistory(t, func(_ tb, c *cluster, down func(func()), origin string) {
		opts := podOptions{Store: newStore(), When: runsOn("north"), FilterVersion: "north", SkipExisting: true}
		c.Put(simapi.Pods, "shop/moves", onNode("north"))
		c.Put(simapi.Pods, "shop/still", onNode("south"))
		c.Put(simapi.Pods, "shop/touched", onNode("south"))
		runOnce(c, opts)
		down(func() {
			c.Put(simapi.Pods, "shop/moves", onNode("south"))
			c.put("shop/touched")
		})
		want := []string{"MODIFIED shop/moves" + origin}
		if origin != "" { // Nothing can tell what the condition was before.
			want = append(want, "MODIFIED shop/touched inferred")
		}
		opts.When, opts.FilterVersion = runsOn("south"), "south"
		runOnce(c, opts, want...)
		c.put("shop/moves", "shop/still", "shop/touched")
		runOnce(c, opts)
	})
}

func TestStreamsMayBeAddedAndRemoved(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		store := newStore()
		of := func(resources, namespaces string) objectOptions {
			return objectOptions{Store: store, Resources: strings.Fields(resources), Namespaces: strings.Fields(namespaces)}
		}
		c.put("shop/a", "bank/b")
		c.Put(simapi.Nodes, "north")
		runOnce(c, of("pods", "shop"), "ADDED shop/a initial")
		runOnce(c, of("Pod nodes", "shop bank"), "ADDED bank/b initial", "ADDED north initial")
		c.put("shop/a")
		c.Delete(simapi.Nodes, "north")
		runOnce(c, of("po", "bank"))
		runOnce(c, of("no pods.v1.", "shop bank"), "MODIFIED shop/a", "DELETED north")
	})
}

func TestOneNamespaceToAllAndBack(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		all := podOptions{Store: newStore()}
		shop := podOptions{Store: all.Store, Namespaces: []string{"shop"}}
		c.put("shop/a", "shop/b", "shopping/c")
		runOnce(c, shop, "ADDED shop/a initial", "ADDED shop/b initial")
		c.put("shop/a")
		runOnce(c, all, "MODIFIED shop/a inferred", "ADDED shopping/c inferred")
		c.put("shop/a")
		runOnce(c, all, "MODIFIED shop/a")
		c.Delete(simapi.Pods, "shop/b")
		c.Delete(simapi.Pods, "shopping/c")
		runOnce(c, shop, "DELETED shop/b inferred")
		runOnce(c, all, "DELETED shopping/c inferred")
	})
}

func TestAFirstStartUnderAnotherScopeCounts(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		all := podOptions{Store: newStore(), SkipExisting: true}
		shop := podOptions{Store: all.Store, SkipExisting: true, Namespaces: []string{"shop"}}
		c.put("shop/old")
		refusal := c.inject(faults.Status(403), faults.Resource("pods"))
		runOnce(c, all)
		refusal.Lift()
		runOnce(c, shop)
		c.put("shop/new")
		runOnce(c, all, "ADDED shop/new inferred")
	})
}

func TestAnEditedSelectorGivesTheDifferenceUnderNewIDs(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		c.Put(simapi.Pods, "shop/a", inTeam, onNode("north"))
		c.put("shop/b")
		ids := map[string]bool{runOnce(c, podOptions{Store: store}, "ADDED shop/a initial", "ADDED shop/b initial").last().ID: true}
		for _, narrow := range []podOptions{{Store: store, LabelSelector: "team=a"}, {Store: store, FieldSelector: "spec.nodeName=north"}} {
			ids[runOnce(c, narrow, "DELETED shop/b inferred").last().ID] = true
			ids[runOnce(c, podOptions{Store: store}, "ADDED shop/b inferred").last().ID] = true
		}
		testkit.Equal(t, len(ids), 5, "distinct IDs")
	})
}

// A watch from the old position would leave the difference to an audit, which
// would report it as the server's mistake.
func TestAnEditedSelectorBeginsWithAList(t *testing.T) {
	for name, narrow := range map[string]podOptions{"labels": {LabelSelector: "team=a"}, "fields": {FieldSelector: "spec.nodeName=north"}} {
		simulateAs(t, name, func(t tb, c *cluster) {
			narrow.Store = newStore()
			c.put("shop/a")
			runOnce(c, podOptions{Store: narrow.Store}, "ADDED shop/a initial")
			before := len(c.Requests())
			f := runOnce(c, narrow, "DELETED shop/a inferred")
			testkit.Equal(t, c.Requests()[before].Lists(), true, "the first request lists")
			testkit.Equal(t, f.Warnings(), nil, "warnings")
		})
	}
}

func TestAnotherVersionKeepsTheStateAndShowsNoOldShape(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		opts := objectOptions{Store: newStore(), Resources: []string{"widgets.v1.example.com"}, KeepObjects: true}
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a")
		c.Put(simapi.Widgets, "shop/b")
		runOnce(c, opts, "ADDED shop/a initial", "ADDED shop/b initial")
		c.Delete(simapi.Widgets, "shop/b")
		v2 := simapi.Widgets
		v2.Version = "v2"
		c.Install(v2)
		opts.Resources = []string{"widgets.v2.example.com"}
		testkit.Equal(t, runOnce(c, opts, "DELETED shop/b inferred").last().Object.GetAPIVersion(), "example.com/v2", "apiVersion")
		c.Put(v2, "shop/a")
		testkit.Equal(t, runOnce(c, opts, "MODIFIED shop/a").last().Old.GetAPIVersion(), "example.com/v2", "old apiVersion")
	})
}

func TestBodiesAreSavedOnlyWhileKeepObjectsAsks(t *testing.T) {
	withAndWithoutHistory(t, func(t tb, c *cluster, down func(func()), origin string) {
		store := newStore()
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		c.Put(simapi.Pods, "bank/b", onNode("north"))
		both := podOptions{Store: store, Namespaces: []string{"shop", "bank"}, SkipExisting: true}
		runOnce(c, both)
		testkit.Equal(t, store.contains("north"), false, "a body is saved")

		both.KeepObjects = true
		down(func() { c.put("shop/new") })
		runOnce(c, both, "ADDED shop/new"+origin)
		down(func() { c.Put(simapi.Pods, "shop/a", onNode("south")) })
		testkit.Equal(t, nodeOf(runOnce(c, both, "MODIFIED shop/a"+origin).last().Old), "north", "Old")

		runOnce(c, podOptions{Store: store, Namespaces: []string{"shop"}})
		testkit.Equal(t, store.contains("south"), false, "a body is left")
		testkit.Equal(t, store.contains("north"), false, "a body is left in the stream that was removed")

		runOnce(c, both)
		down(func() { c.Delete(simapi.Pods, "bank/b") })
		testkit.Equal(t, nodeOf(runOnce(c, both, "DELETED bank/b"+origin).last().Object), "north", "the deleted body")
	})
}

func TestMetadataOnlyMayBeSwitchedOnAndOff(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		whole := podOptions{Store: newStore(), KeepObjects: true}
		metadata := steadywatch.Options[metav1.PartialObjectMetadata]{Store: whole.Store, KeepObjects: true}
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		c.put("shop/b")
		runOnce(c, whole, "ADDED shop/a initial", "ADDED shop/b initial")
		c.put("shop/b")
		runOnce(c, metadata, "MODIFIED shop/b")
		runOnce(c, whole)
		c.put("shop/a")
		testkit.Equal(t, nodeOf(runOnce(c, whole, "MODIFIED shop/a").last().Old), "north", "Old")
	})
}

func TestNamespacesLeaveAndJoinTheSelectionMeanwhile(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		opts := podOptions{Store: newStore(), NamespaceSelector: "team=a", SkipExisting: true}
		c.put("shop/a", "bank/b")
		runOnce(c, opts) // Nothing matches, and yet it is the first start.
		c.Put(simapi.Namespaces, "shop", inTeam)
		runOnce(c, opts, "ADDED shop/a")
		c.Put(simapi.Namespaces, "shop", outOfTeam)
		c.Put(simapi.Namespaces, "bank", inTeam)
		runOnce(c, opts, "DELETED shop/a inferred", "ADDED bank/b")
		runOnce(c, opts)
		c.Put(simapi.Namespaces, "shop", inTeam)
		runOnce(c, opts, "ADDED shop/a")
	})
}

func TestAResourceThatCameMeanwhileHasNoInitialObjects(t *testing.T) {
	for _, spellings := range [][2]string{{"wd", "wd"}, {"widgets.v1.example.com", "wd"}, {"Widget", "widgets"}} {
		simulateAs(t, spellings[0], func(_ tb, c *cluster) {
			opts := objectOptions{Store: newStore(), Resources: spellings[:1], SkipExisting: true}
			runOnce(c, opts)
			c.Install(simapi.Widgets)
			c.Put(simapi.Widgets, "shop/a")
			opts.Resources = spellings[1:]
			runOnce(c, opts, "ADDED shop/a")
		})
	}
}

func TestTheSameClusterIsRecognizedAtAnotherAddress(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		opts := podOptions{Store: newStore(), LabelSelector: "team=a"}
		c.Put(simapi.Pods, "shop/a", inTeam)
		runOnce(c, opts, "ADDED shop/a initial")
		c.Put(simapi.Pods, "shop/a", outOfTeam)
		c.moveTo("elsewhere")
		runOnce(c, opts, "DELETED shop/a")

		// Without objects nothing tells, so the position is not trusted.
		c.Put(simapi.Pods, "shop/b", inTeam)
		c.moveTo("third")
		runOnce(c, opts, "ADDED shop/b inferred")
	})
}

func TestTheClusterIsRecognizedWithRightsForTheSelectionAlone(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.refuse(func(r simapi.Request) error {
			if !strings.Contains(r.Query.Get("fieldSelector"), "spec.nodeName=north") {
				return r.Forbidden()
			}
			return nil
		})
		opts := podOptions{Store: newStore(), FieldSelector: "spec.nodeName=north"}
		c.Put(simapi.Pods, "shop/a", `{"spec":{"nodeName":"north"}}`)
		runOnce(c, opts, "ADDED shop/a initial")
		c.put("shop/a")
		c.moveTo("elsewhere")
		runOnce(c, opts, "MODIFIED shop/a")
	})
}

// refused checks that Run ends with these words, and that nothing was delivered
// or written.
func refused(c *cluster, store *memoryStore, words ...string) {
	c.t.Helper()
	before := store.clone()
	f := start(c, objectOptions{Store: store, Resources: []string{"nodes", "pods", "widgets"}}, nil)
	testkit.Mentions(c.t, f.awaitEnd(), words...)
	f.expect()
	testkit.Equal(c.t, store.clone().values, before.values, "the state")
}

func TestTheStateOfAnotherClusterIsRefused(t *testing.T) {
	for _, resource := range []simapi.Resource{simapi.Pods, simapi.Widgets} {
		simulateAs(t, resource.Plural, func(t tb, c *cluster) {
			store := newStore()
			c.Install(simapi.Widgets)
			c.Put(resource, "shop/a")
			runOnce(c, objectOptions{Store: store, Resources: []string{resource.Plural}, KeepObjects: true}, "ADDED shop/a initial")

			other := newCluster(t, faults.Options{})
			other.moveTo("other")
			other.Put(simapi.Nodes, "north") // It takes the UID that shop/a has in the first.
			other.put("shop/a")
			refused(other, store, "another cluster", "other.invalid", "use another place")
		})
	}
}

func TestUnusableStateIsRefused(t *testing.T) {
	const advice = "restore it from a backup"
	for name, test := range map[string]struct{ key, value, says string }{
		"newer format":   {"meta", `{"format":2,"server":["any"]}`, "upgrade"},
		"no meta":        {"meta", "", advice},
		"no server":      {"meta", `{"format":1}`, advice},
		"cut meta":       {"meta", `{"format"`, advice},
		"no position":    {"stream/pods/", `{}`, advice},
		"unknown origin": {"stream/pods/", `{"checkpoint":{"owed":"what"}}`, advice},
		"cut object":     {"object/pods/shop/a", "short", advice},
	} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			store := newStore()
			c.put("shop/a")
			c.Put(simapi.Nodes, "north")
			runOnce(c, podOptions{Store: store}, "ADDED shop/a initial")
			if store.values[test.key] = []byte(test.value); test.value == "" {
				delete(store.values, test.key)
			}
			refused(c, store, test.says)
		})
	}
}

func TestAFullDiskHoldsEventsBackAndLosesNone(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store, full := newStore(), errors.New("no space left on device")
		f := follow(c, podOptions{Store: store})
		store.fail(full)
		c.put("shop/a")
		f.expect("ADDED shop/a")
		c.put("shop/b", "shop/c")
		pass(recovery)
		f.expect("ADDED shop/b")
		if err := f.Stop(); !errors.Is(err, full) || errors.Is(err, context.Canceled) {
			t.Errorf("Run = %v, want %v alone", err, full)
		}
		store.fail(nil)
		runOnce(c, podOptions{Store: store}, "ADDED shop/a", "ADDED shop/b", "ADDED shop/c")
	})
}

func TestABatchIsCommittedOnlyOnceItIsFlushed(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		var flushes atomic.Int32
		f := follow(c, podOptions{Store: store, FlushEvery: 10 * time.Second, Flush: func(ctx context.Context) error {
			flushes.Add(1)
			return ctx.Err()
		}})
		c.put("shop/a")
		pass(time.Millisecond)
		flushes.Store(0)
		pass(5 * time.Second)
		c.put("shop/b")
		pass(4 * time.Second)
		testkit.Equal(t, flushes.Load(), 0, "flushes inside the window")
		insideWindow := store.clone()
		pass(time.Second)
		testkit.Equal(t, flushes.Load(), 1, "flushes at its end")
		afterWindow := store.clone()

		c.put("shop/c")
		f.expect("ADDED shop/a", "ADDED shop/b", "ADDED shop/c")
		testkit.Equal(t, f.Stop().Error(), context.Canceled.Error(), "Run")
		testkit.Equal(t, flushes.Load(), 2, "flushes after the stop")

		runOnce(c, podOptions{Store: insideWindow}, "ADDED shop/a", "ADDED shop/b", "ADDED shop/c")
		runOnce(c, podOptions{Store: afterWindow}, "ADDED shop/c")
		runOnce(c, podOptions{Store: store})
	})
}

func TestNothingIsCommittedWhileFlushFails(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		store := newStore()
		var failing atomic.Bool
		follow(c, podOptions{Store: store, Flush: func(context.Context) error {
			if failing.Load() {
				return errSink
			}
			return nil
		}})
		failing.Store(true)
		c.put("shop/a")
		pass(time.Minute)
		runOnce(c, podOptions{Store: store.clone()}, "ADDED shop/a")
	})
}

func TestALastFlushThatFailsCommitsNothing(t *testing.T) {
	for name, flush := range map[string]func(context.Context) error{
		"fails":  func(context.Context) error { return errSink },
		"aborts": func(context.Context) error { return steadywatch.Abort(errSink) },
		"hangs":  func(ctx context.Context) error { <-ctx.Done(); return errSink },
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			store := newStore()
			runOnce(c, podOptions{Store: store})
			var armed atomic.Bool
			f := follow(c, podOptions{Store: store, FlushEvery: time.Hour, Flush: func(ctx context.Context) error {
				if armed.Load() {
					return flush(ctx)
				}
				return nil
			}})
			c.put("shop/a")
			f.expect("ADDED shop/a")
			armed.Store(true)
			f.slowHandler = true
			stopped := time.Now()
			if err := f.Stop(); !errors.Is(err, errSink) || errors.Is(err, context.Canceled) || time.Since(stopped) > 10*time.Second {
				t.Errorf("Run = %v after %v, want %v alone within 10s", err, time.Since(stopped), errSink)
			}
			runOnce(c, podOptions{Store: store}, "ADDED shop/a")
		})
	}
}

func TestAStopCommitsWhatWasAcknowledgedAndNoMore(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		opts := podOptions{Store: newStore(), FlushEvery: time.Hour}
		c.put("shop/a", "shop/b", "shop/c")
		f := start(c, opts, func(_ context.Context, e podEvent) error {
			if e.Name == "b" {
				return steadywatch.Abort(errSink)
			}
			return nil
		})
		testkit.Mentions(t, f.awaitEnd(), errSink.Error())
		runOnce(c, opts, "ADDED shop/b initial", "ADDED shop/c initial")
	})
}

// A crash is what would be left if the process died just after one commit.
type crash struct {
	store  *memoryStore
	events int // that it covers
}

type observedStore struct {
	*memoryStore
	committed func()
}

func (s observedStore) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	defer s.committed()
	return s.memoryStore.Commit(ctx, puts, deletes)
}

// crashes runs a Watcher whose handler is slower than a commit, so that one falls
// after every event, and returns all the ways in which it could have died.
func crashes(c *cluster, opts podOptions, store *memoryStore) ([]check.Event, []crash) {
	var all testkit.List[crash]
	var f *follower[corev1.Pod]
	all.Add(crash{store.clone(), 0})
	opts.Store = observedStore{store, func() { all.Add(crash{store.clone(), len(f.Acknowledged.All())}) }}
	f = prepare(c, opts)
	f.begin(func(context.Context, podEvent) error {
		time.Sleep(25*time.Millisecond + time.Microsecond)
		return nil
	})
	pass(20 * time.Second)
	_ = f.Stop()
	return f.Acknowledged.All(), all.All()
}

// The committed events of all runs must read as those of one run that never died.
func TestRandomCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, crashCampaign) })
}

func crashCampaign(t *rapid.T) {
	c := newCluster(t, faults.Options{})
	paged, forgets := rapid.Bool().Draw(t, "paged"), rapid.Bool().Draw(t, "the server forgets")
	c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = paged, 3 })
	keys := []string{"shop/a", "shop/b", "shop/c", "shop/d", "bank/a", "bank/b"}
	c.put(keys...)

	store, history, ids := newStore(), check.History{}, map[check.Change]string{}
	runs := rapid.IntRange(2, 6).Draw(t, "runs")
	for run := range runs {
		for range rapid.IntRange(0, 8).Draw(t, "writes") {
			if key := rapid.SampledFrom(keys).Draw(t, "key"); rapid.Bool().Draw(t, "delete") {
				c.Delete(simapi.Pods, key)
			} else {
				c.put(key)
			}
		}
		if forgets && rapid.Bool().Draw(t, "compact") {
			c.Compact()
		}
		if history.Written = c.Written(simapi.Pods, simapi.Selection{}); !store.contains(`"position":"`) || store.contains(`"owed":"initial"`) {
			history.Before = len(history.Written)
		}

		events, points := crashes(c, podOptions{KeepObjects: rapid.Bool().Draw(t, "KeepObjects")}, store)
		for _, e := range events {
			if id, ok := ids[e.Change]; ok && !e.Inferred && id != e.ID {
				t.Fatalf("%v came as %s, and again as %s", e.Change, id, e.ID)
			} else if !e.Inferred {
				ids[e.Change] = e.ID
			}
		}
		point := points[len(points)-1]
		if run < runs-1 {
			point = points[rapid.IntRange(0, len(points)-1).Draw(t, "crash after commit")]
		}
		store, history.Delivered = point.store, append(history.Delivered, events[:point.events]...)
	}
	holds(t, check.Converged(history))
	if !forgets {
		holds(t, check.EveryChange(history))
	}
}

func TestACrashAtEachCommitOfAnEdit(t *testing.T) {
	team := podOptions{NamespaceSelector: "team=a"}
	for name, test := range map[string]struct {
		before, after podOptions
		events        int
	}{
		"label selector":    {podOptions{}, podOptions{LabelSelector: "team=a"}, 5},
		"to all namespaces": {podOptions{Namespaces: []string{"shop", "bank"}}, podOptions{}, 4},
		"filter":            {podOptions{When: runsOn("north")}, podOptions{When: runsOn(""), FilterVersion: "2"}, 1},
		"namespaces":        {team, team, 4},
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.Put(simapi.Namespaces, "shop", inTeam)
			c.put("shop/a", "shop/b", "shop/c", "bank/a", "mall/a")
			store := newStore()
			crashes(c, test.before, store)
			c.Put(simapi.Namespaces, "shop", outOfTeam)
			c.Put(simapi.Namespaces, "mall", inTeam)
			c.put("shop/a", "bank/new")
			c.Delete(simapi.Pods, "shop/b")

			events, points := crashes(c, test.after, store)
			testkit.Equal(t, len(events), test.events, "events")
			byID := func(a, b check.Event) int { return strings.Compare(a.ID, b.ID) }
			for i, point := range points {
				again, _ := crashes(c, test.after, point.store)
				testkit.Equal(t, slices.SortedFunc(slices.Values(again), byID), slices.SortedFunc(slices.Values(events[point.events:]), byID), fmt.Sprint("after commit ", i))
			}
		})
	}
}

// The sample and these events stand for every user's state. Never change either:
// a new format gets a sample of its own.
func TestTheSampleOfFormat1(t *testing.T) {
	dir := t.TempDir()
	unpack(t, "../../testdata/state-1.db.gz", filepath.Join(dir, "state.db"))
	store, err := filestore.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { holds(t, store.Close()) }()

	simulate(t, func(t tb, c *cluster) {
		c.moveTo("sample")
		var got []string
		resume := func(opts objectOptions) {
			opts.Store, opts.KeepObjects = store, true
			f := start(c, opts, nil)
			pass(recovery)
			_ = f.Stop()
			for _, e := range f.Events.All() {
				line := fmt.Sprintf("%s %s %s %s/%s initial=%t inferred=%t", e.ID, e.Type, e.Resource.Resource, e.Namespace, e.Name, e.Initial, e.Inferred)
				if e.Old != nil {
					line += " was=" + e.Old.GetLabels()["team"]
				}
				got = append(got, line)
			}
		}
		inA := func(u *unstructured.Unstructured) bool { return u.GetLabels()["team"] == "a" }
		pods := objectOptions{Resources: []string{"pods"}, When: inA, FilterVersion: "team a"}
		configMaps := objectOptions{
			Resources: []string{"configmaps"}, NamespaceSelector: "team=a",
			OnChange: func(u *unstructured.Unstructured) any { return u.GetLabels() },
		}
		nodes := objectOptions{Resources: []string{"nodes"}, LabelSelector: "team", FieldSelector: "metadata.name!=west"}
		widgets := objectOptions{Resources: []string{"widgets.example.com"}}

		// The sample was saved after these writes. It has Pods in a second epoch, Nodes
		// in the middle of the list after an edit, and Widgets still awaited.
		c.Put(simapi.Namespaces, "shop", inTeam)
		c.Put(simapi.Namespaces, "bank", inTeam)
		for _, key := range []string{"shop/a", "shop/b", "bank/c"} {
			c.Put(simapi.ConfigMaps, key, inTeam)
		}
		for _, key := range []string{"east", "north", "south", "west"} {
			c.Put(simapi.Nodes, key, inTeam)
		}
		c.Put(simapi.Pods, "shop/fired", inTeam)
		c.Put(simapi.Pods, "shop/armed", outOfTeam)

		c.put("shop/fired")
		c.Put(simapi.Pods, "shop/armed", inTeam)
		c.Put(simapi.ConfigMaps, "shop/a")
		c.Put(simapi.ConfigMaps, "shop/b", outOfTeam)
		resume(pods)
		resume(configMaps)
		c.Put(simapi.Namespaces, "bank", outOfTeam)
		resume(configMaps)
		resume(nodes)
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/late")
		resume(widgets)
		testkit.Equal(t, got, []string{
			"c154a55578cf4d72c99c970e510de2d7 MODIFIED pods shop/armed initial=false inferred=false was=b",
			"b9984fc1533fcafdb584c014a80d43f3 MODIFIED configmaps shop/b initial=false inferred=false was=a",
			"72ed3cf61480740868bcce67faf15eb3 DELETED configmaps bank/c initial=false inferred=true was=a",
			"135674e297b7d65181fe51e8dffad690 DELETED nodes /west initial=false inferred=true was=a",
			"c7b7c13ad0a7ec1278997c1b90a71959 ADDED widgets shop/late initial=false inferred=false",
		}, "events")
	})
}

func unpack(t *testing.T, from, to string) {
	t.Helper()
	packed, err := os.ReadFile(from)
	if err != nil {
		t.Fatal(err)
	}
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(r)
	if err := errors.Join(err, os.WriteFile(to, data, 0o600)); err != nil {
		t.Fatal(err)
	}
}
