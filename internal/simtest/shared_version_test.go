package simtest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// twenty are the objects that change in one revision.
var twenty = func() (keys []string) {
	for i := range 20 {
		keys = append(keys, fmt.Sprintf("shop/e%02d", i))
	}
	return keys
}()

// eachSharedVersion gives a test a write whose events all have one version.
func eachSharedVersion(t *testing.T, name string, test func(t tb, c *cluster, write func())) {
	t.Helper()
	simulateAs(t, name+"/deletions", func(t tb, c *cluster) {
		c.put(twenty...)
		test(t, c, func() { c.Together(simapi.Pods, nil, twenty) })
	})
	simulateAs(t, name+"/mixed", func(t tb, c *cluster) {
		c.put(twenty[5:]...)
		test(t, c, func() { c.Together(simapi.Pods, twenty[:10], twenty[10:]) })
	})
}

// breaksInAVersion each end a watch after some of twenty events.
var breaksInAVersion = map[string]faults.Fault{
	"cut": faults.Cut(300), "later cut": faults.Cut(1500), "clean end": faults.Truncate(1500), "stall": faults.StallAfter(1500),
}

func TestAWatchThatEndsWithinAVersionLosesNothing(t *testing.T) {
	for name, fault := range breaksInAVersion {
		eachSharedVersion(t, name, func(t tb, c *cluster, write func()) {
			f := follow(c, podOptions{})
			pass(time.Second)
			c.inject(fault, faults.Watches(), faults.Interrupt(), faults.Times(2))
			write()
			f.settles(recovery, check.Lossless)
			testkit.Equal(t, f.stats().AuditRepairs, 0, "repairs")
		})
	}
}

func TestAReplayIsNoReasonForAnAuditAndEnds(t *testing.T) {
	eachSharedVersion(t, "renewal", func(t tb, c *cluster, write func()) {
		f := follow(c, podOptions{})
		before := len(c.proxy.Requests())
		write()
		pass(10 * time.Minute)
		f.settles(0, check.Lossless)
		var replays int
		for _, r := range c.proxy.Requests()[before:] {
			replays += r.Events / len(twenty)
		}
		testkit.Equal(t, f.stats().Audits, 0, "audits")
		testkit.Equal(t, replays, 1, "replays")
	})
}

// stopWithin runs a Watcher until it has taken so many of a write's events.
func stopWithin(c *cluster, opts podOptions, write func(), taken int) *run {
	f := start(c, opts, func(_ context.Context, e podEvent) error {
		if !e.Initial {
			if taken--; taken < 0 {
				return errSink
			}
		}
		return nil
	})
	f.awaitSync(promptly)
	write()
	pass(time.Second)
	_ = f.Stop()
	return f.run
}

func TestARestartWithinAVersionLosesAndRepeatsNothing(t *testing.T) {
	for _, taken := range []int{1, 7, 20} {
		eachSharedVersion(t, fmt.Sprint(taken), func(t tb, c *cluster, write func()) {
			opts := podOptions{Store: newStore()}
			first := stopWithin(c, opts, write, taken)
			second := start(c, opts, nil)
			second.awaitSync(5 * time.Second)
			h := first.history()
			h.Delivered = append(h.Delivered, second.history().Delivered...)
			holds(t, check.Lossless(h))
			testkit.Equal(t, second.stats().AuditRepairs, 0, "repairs")
		})
	}
}

func TestAnAuditWaitsForTheRestOfAVersion(t *testing.T) {
	eachSharedVersion(t, "slow handler", func(t tb, c *cluster, write func()) {
		f := start(c, podOptions{AuditEvery: 5 * time.Second}, func(_ context.Context, e podEvent) error {
			if !e.Initial {
				time.Sleep(time.Second)
			}
			return nil
		})
		f.awaitSync(promptly)
		write()
		f.settles(recovery, check.Lossless)
		testkit.Equal(t, f.stats().AuditRepairs, 0, "repairs")
	})
}

func TestWithoutTheHistoryOfAVersionTheWatchGoesOnFromIt(t *testing.T) {
	eachSharedVersion(t, "whole", func(t tb, c *cluster, write func()) {
		f := follow(c, podOptions{})
		write()
		c.gap(func() {})
		c.put("shop/a", "shop/a")
		f.settles(recovery, check.Lossless)
		testkit.Equal(t, f.stats().Relists, 0, "relists")
	})
	eachSharedVersion(t, "cut", func(t tb, c *cluster, write func()) {
		f := follow(c, podOptions{})
		pass(time.Second)
		c.inject(faults.Cut(1500), faults.Watches(), faults.Interrupt(), faults.Times(2))
		write()
		within(t, promptly, "an event comes", func() bool { return !f.last().Initial })
		c.Compact()
		f.settles(recovery, check.Converged)
		testkit.Equal(t, f.last().Inferred, true, "the last event is inferred")
	})
}

// To go on from the version would deliver the later change with no sign of the one before.
func TestAVersionThatNoWatchCanCarryIsLeftToAList(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put(twenty...)
		f := follow(c, podOptions{})
		pass(time.Second)
		c.inject(faults.Cut(1500), faults.Watches(), faults.Interrupt())
		c.Together(simapi.Pods, twenty, nil)
		c.put(twenty[19])
		f.settles(recovery, check.Converged)
	})
}

// The client watches from a version that the Healer has not seen, or has listed, and
// comes back with the version of its last event.
func TestAHealersClientGetsEachEventOfAVersionOnce(t *testing.T) {
	for name, fault := range breaksInAVersion {
		for _, memory := range []int64{0, largeMemory} {
			for _, timeout := range []int64{0, 2} {
				eachSharedVersion(t, fmt.Sprint(name, "/", memory, "/", timeout), func(t tb, c *cluster, write func()) {
					h := heal(c, runtime.ContentTypeProtobuf, steadywatch.HealOptions{MaxMemory: memory})
					list, err := h.list(metav1.ListOptions{})
					holds(t, err)
					options := metav1.ListOptions{ResourceVersion: list.(metav1.ListInterface).GetResourceVersion(), TimeoutSeconds: &timeout}
					var names testkit.List[string]
					go func() {
						for w, err := h.open(options); err == nil; w, err = h.open(options) {
							for e := range w.ResultChan() {
								if e.Type == watch.Error {
									return
								}
								change := record.Change(check.Type(e.Type), e.Object.(metav1.Object))
								options.ResourceVersion = change.ResourceVersion
								names.Add(change.Namespace + "/" + change.Name)
							}
						}
					}()
					pass(500 * time.Millisecond)
					c.inject(fault, faults.Watches(), faults.Interrupt(), faults.Times(2))
					write()
					pass(recovery)
					testkit.Equal(t, slices.Sorted(slices.Values(names.All())), twenty, "events")
				})
			}
		}
	}
}

func TestAHealersClientThatHasListedGetsNoReplay(t *testing.T) {
	eachSharedVersion(t, "no memory", func(t tb, c *cluster, write func()) {
		h := heal(c, runtime.ContentTypeProtobuf, steadywatch.HealOptions{})
		events := func(meanwhile func()) (n int) {
			list, err := h.list(metav1.ListOptions{})
			holds(t, err)
			meanwhile()
			w, err := h.open(metav1.ListOptions{ResourceVersion: list.(metav1.ListInterface).GetResourceVersion(), TimeoutSeconds: new(int64(2))})
			holds(t, err)
			for range w.ResultChan() {
				n++
			}
			return n
		}
		c.inject(faults.StallAfter(1500), faults.Watches(), faults.Once())
		if n := events(write); n == 0 || n == len(twenty) {
			t.Fatalf("the first watch brought %d events, want a part of the version", n)
		}
		testkit.Equal(t, events(func() {}), 0, "events after the second list")
	})
}

// What a client that has gone left behind must not cost another its replay.
func TestAHealersClientGetsItsReplayWhateverOthersHad(t *testing.T) {
	eachSharedVersion(t, "no memory", func(t tb, c *cluster, write func()) {
		h := heal(c, runtime.ContentTypeProtobuf, steadywatch.HealOptions{})
		events := func(from string) (n int, last string) {
			w, err := h.open(metav1.ListOptions{ResourceVersion: from, TimeoutSeconds: new(int64(1))})
			holds(t, err)
			for e := range w.ResultChan() {
				n, last = n+1, record.Change(check.Type(e.Type), e.Object.(metav1.Object)).ResourceVersion
			}
			return n, last
		}
		before := h.listed()
		write()
		events(before)
		c.inject(faults.StallAfter(1500), faults.Watches(), faults.Once())
		first, version := events(before)
		rest, _ := events(version)
		if first == 0 || rest == 0 || first+rest != len(twenty) {
			t.Errorf("got %d events and then %d, want %d in two parts", first, rest, len(twenty))
		}
	})
}

// Bodies that were not saved are read again, and the position's list lacks those that are yet to be deleted.
func TestARestartWithinAVersionFindsEveryOldBody(t *testing.T) {
	eachSharedVersion(t, "newly kept", func(t tb, c *cluster, write func()) {
		opts := podOptions{Store: newStore()}
		stopWithin(c, opts, write, 7)
		opts.KeepObjects = true
		second := follow(c, opts)
		testkit.Equal(t, len(second.Events.All()), 13, "events")
		for _, e := range second.Events.All() {
			if e.Type != steadywatch.Added && e.Old == nil {
				t.Errorf("%s %s has no old object", e.Type, e.Name)
			}
		}
	})
}

func TestOneCutAfterAnOutageIsNoReasonToSkipTheReplay(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put(twenty...)
		f := follow(c, podOptions{})
		c.inject(faults.Cut(300), faults.Watches(), faults.Times(2)) // Each lets one event through.
		c.Together(simapi.Pods, nil, twenty)
		pass(time.Millisecond)
		c.inject(faults.Refuse(), faults.For(5*time.Minute))
		pass(5 * time.Minute)
		f.settles(recovery, check.Lossless)
		testkit.Equal(t, f.stats().AuditRepairs, 0, "repairs")
	})
}
