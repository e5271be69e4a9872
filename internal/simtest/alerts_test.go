package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	held = time.Minute

	// timerDelay is how late a timer may fire on a healthy stream.
	timerDelay = 2500 * time.Millisecond
)

// alertOptions wait for Pods on the node "bad".
func alertOptions(store steadywatch.Store) podOptions {
	return podOptions{When: runsOn("bad"), For: held, SendResolved: true, Store: store}
}

func (c *cluster) place(node string, keys ...string) {
	for _, key := range keys {
		c.Put(simapi.Pods, key, onNode(node))
	}
}

func (s *memoryStore) alerts() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.clone().values)), func(key string) bool { return !strings.HasPrefix(key, "alert/") })
}

func TestAnAlertFiresAfterItsTimeAndIsResolved(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		c.place("bad", "shop/old")
		f := follow(c, alertOptions(store))
		pass(10 * time.Second)
		began := time.Now()
		c.place("bad", "shop/a", "shop/brief", "shop/gone")
		pass(held - 15*time.Second)
		c.place("good", "shop/brief")
		c.Delete(simapi.Pods, "shop/gone")
		newest := c.Put(simapi.Pods, "shop/a", inTeam)
		f.expect()
		pass(14 * time.Second)
		f.expect("ADDED shop/old initial")
		pass(time.Second + timerDelay)
		f.expect("ADDED shop/a")
		fired := f.last()
		testkit.Equal(t, []string{fired.ResourceVersion, fired.Object.ResourceVersion}, []string{newest, newest}, "versions")
		testkit.Equal(t, fired.Since.Equal(began), true, "Since is the first write")
		testkit.Equal(t, store.contains("bad"), false, "a body is kept after its timer")

		c.Put(simapi.Pods, "shop/a", outOfTeam)
		pass(2 * held)
		c.place("good", "shop/a")
		f.expect("RESOLVED shop/a")
		resolved := f.last()
		testkit.Equal(t, []any{resolved.AlertKey, resolved.Since, nodeOf(resolved.Object)}, []any{fired.AlertKey, fired.Since, "good"}, "its end")
		c.Delete(simapi.Pods, "shop/old")
		f.expect("RESOLVED shop/old")
		testkit.Equal(t, nodeOf(f.last().Object), "bad", "the last body")
		testkit.Equal(t, len(store.alerts()), 0, "records left")

		c.place("bad", "shop/a")
		pass(held + timerDelay)
		f.expect("MODIFIED shop/a")
		ids, keys := map[string]bool{}, map[string]bool{}
		for _, e := range f.Events.All() {
			ids[e.ID], keys[e.AlertKey] = true, true
		}
		testkit.Equal(t, []int{len(ids), len(keys)}, []int{5, 3}, "IDs and keys")
	})
}

func TestEachAlertOptionWorksAlone(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.place("good", "shop/a")
		timed := follow(c, podOptions{When: runsOn("bad"), For: time.Second})
		resolving := follow(c, podOptions{When: runsOn("bad"), SendResolved: true, KeepObjects: true})
		for _, node := range []string{"bad", "good", "bad"} {
			c.place(node, "shop/a")
		}
		resolving.expect("MODIFIED shop/a", "RESOLVED shop/a", "MODIFIED shop/a")
		testkit.Equal(t, nodeOf(resolving.last().Old), "good", "Old")
		pass(time.Second + timerDelay)
		c.place("good", "shop/a")
		timed.expect("MODIFIED shop/a")
	})
}

func TestSkipExistingStartsNoAlertForAnExistingCondition(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.place("bad", "shop/a")
		opts := alertOptions(newStore())
		opts.SkipExisting = true
		f := follow(c, opts)
		c.Put(simapi.Pods, "shop/a", inTeam)
		pass(2 * held)
		c.place("good", "shop/a")
		f.expect()
		c.place("bad", "shop/a")
		pass(held + timerDelay)
		f.expect("MODIFIED shop/a")
	})
}

func TestNoTimerFiresWhileItsEndMayBeOnItsWay(t *testing.T) {
	for _, fault := range []faults.Fault{
		faults.DeadConnection(), faults.FrozenBackend(), faults.Stall(), faults.Refuse(),
		faults.Status(http.StatusServiceUnavailable), faults.Latency(4 * time.Second),
	} {
		for _, busy := range []bool{false, true} {
			simulateAs(t, fmt.Sprint(fault, ",busy=", busy), func(_ tb, c *cluster) {
				f := follow(c, alertOptions(nil))
				c.place("bad", "shop/stays", "shop/recovers")
				wait := func(d time.Duration) {
					for end := time.Now().Add(d); busy && time.Now().Before(end); d = 0 {
						c.put("shop/other")
						pass(100 * time.Millisecond)
					}
					pass(d)
				}
				pass(held - 10*time.Second)
				wait(5 * time.Second)
				failing := c.inject(fault, faults.Interrupt())
				wait(4500 * time.Millisecond)
				c.place("good", "shop/recovers")
				wait(10 * time.Second)
				failing.Lift()
				pass(recovery)
				f.expect("ADDED shop/stays")
			})
		}
	}
}

// nearlyDue returns a follower whose timers have 5 s left, and whose next watch will ask for a replay.
func nearlyDue(c *cluster, keys ...string) *follower[corev1.Pod] {
	f := follow(c, alertOptions(nil))
	c.place("bad", keys...)
	pass(held - 5*time.Second)
	c.put("shop/other")
	pass(time.Millisecond)
	return f
}

// On a slow path, a watch that is closed at once lasts as long as one that ends on time.
func TestAWatchThatLacksItsReplayShowsNoTimeToHavePassed(t *testing.T) {
	for _, slow := range []time.Duration{2 * time.Second, 4 * time.Second} {
		simulateAs(t, slow.String(), func(_ tb, c *cluster) {
			f := nearlyDue(c, "shop/stays", "shop/recovers")
			c.inject(faults.Latency(slow), faults.Watches(), faults.For(20*time.Second))
			c.inject(faults.CleanClose(), faults.Watches(), faults.For(20*time.Second))
			c.place("good", "shop/recovers")
			pass(recovery)
			f.expect("ADDED shop/stays")
		})
	}
}

// After an early close, the watch that is to prove life is longer than a brief one.
func TestAnOverdueTimerLetsAWatchProveLife(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := nearlyDue(c, "shop/stays")
		c.inject(faults.CleanClose(), faults.Watches(), faults.Once())
		pass(800 * time.Millisecond)
		c.inject(faults.Status(http.StatusGatewayTimeout), faults.Interrupt(), faults.For(10*time.Second))
		pass(recovery)
		f.expect("ADDED shop/stays")
	})
}

func TestASlowWatchThatIsClosedInItsBacklogShowsNoTimeToHavePassed(t *testing.T) {
	for name, closeEarly := range map[string]faults.Fault{"before any event": faults.CleanClose(), "after one": faults.CloseWithinVersion()} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			c.place("bad", "shop/stays", "shop/recovers")
			f := follow(c, alertOptions(nil))
			pass(held - 5*time.Second)
			c.inject(faults.Latency(2*time.Second), faults.Watches(), faults.For(20*time.Second))
			c.inject(closeEarly, faults.Watches(), faults.Interrupt(), faults.For(20*time.Second))
			c.Together(simapi.Pods, []string{"shop/a", "shop/b"}, nil)
			c.place("good", "shop/recovers")
			pass(recovery)
			f.expect("ADDED shop/stays initial")
		})
	}
}

func TestAnOutageIsNoSignOfAGatewayThatHoldsAnswersBack(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		const outage = maxSilence + 5*time.Second
		c.place("bad", "shop/stays", "shop/recovers")
		f := follow(c, alertOptions(nil))
		pass(held - 5*time.Second)
		c.inject(faults.Latency(2*time.Second), faults.Watches(), faults.For(outage+20*time.Second))
		c.inject(faults.CloseWithinVersion(), faults.Watches(), faults.Interrupt(), faults.For(outage+20*time.Second))
		for i := range 30 {
			c.put(fmt.Sprint("shop/other-", i))
		}
		c.place("good", "shop/recovers")
		pass(4500 * time.Millisecond)
		c.inject(faults.Refuse(), faults.Interrupt(), faults.For(outage))
		pass(outage + recovery)
		f.expect("ADDED shop/stays initial")
	})
}

func TestNoTimerFiresUntilAnAuditHasMadeUpForALostReplay(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put(twenty...)
		c.place("bad", "shop/stays", "shop/gone")
		f := follow(c, alertOptions(nil))
		pass(held - 5*time.Second)
		c.inject(faults.Cut(1500), faults.Watches(), faults.Once())
		c.Together(simapi.Pods, nil, append(slices.Clone(twenty), "shop/gone"))
		c.Compact()
		c.putElsewhere(1) // The audit is ahead of the stream, and cannot be judged at once.
		pass(maxSilence)
		f.expect("ADDED shop/stays initial")
	})
}

func TestATimerDoesNotWaitLongForTheAuditOfALostReplay(t *testing.T) {
	for name, spoil := range map[string]func(*cluster){
		"audits are throttled": func(c *cluster) {
			c.inject(faults.Throttle(5*time.Minute), faults.Lists(), faults.StreamingLists())
			c.Compact()
			c.inject(faults.Reset(), faults.Watches(), faults.Interrupt(), faults.Once())
		},
		"each watch skips one": func(c *cluster) { c.inject(faults.Cut(300), faults.Watches(), faults.Interrupt()) },
	} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			f := follow(c, alertOptions(nil))
			c.place("bad", "shop/stays")
			pass(time.Second)
			spoil(c)
			for end := time.Now().Add(held + 2*recovery); len(f.Events.All()) == 0 && time.Now().Before(end); pass(3 * time.Second) {
				c.put("shop/other")
			}
			f.expect("ADDED shop/stays")
		})
	}
}

func TestAListThatWasReadAheadShowsOnlyThatItsOwnTimeHasPassed(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		store := newStore()
		opts := alertOptions(store)
		opts.For = 10 * time.Second // After longer waits, the lag alone would stop the timers.
		f := follow(c, opts)
		pass(time.Second)
		store.fail(errSink) // The stream waits for the store at the end of its next list.
		c.gap(func() { c.place("bad", "shop/stays", "shop/recovers") })
		pass(2 * time.Second)
		c.put("shop/other")
		pass(3 * time.Second)
		c.gap(func() { c.put("shop/other") })
		pass(2 * time.Second)
		c.place("good", "shop/recovers")
		pass(opts.For)
		store.fail(nil)
		pass(recovery)
		f.expect("ADDED shop/stays inferred")
	})
}

func TestTimersFireBehindASlowGatewayThatHoldsAnswersBack(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, alertOptions(nil))
		c.inject(faults.Latency(time.Second), faults.Watches())
		c.inject(faults.Buffer(4096), faults.Watches())
		pass(2 * time.Minute)
		c.place("bad", "shop/stays")
		pass(maxSilence + held + 2*timerDelay) // The change itself is held back.
		f.expect("ADDED shop/stays")
	})
}

func TestATimerFiresThoughNoReplayEverComes(t *testing.T) {
	for _, auditsFail := range []bool{false, true} {
		simulateAs(t, fmt.Sprint("auditsFail=", auditsFail), func(_ tb, c *cluster) {
			f := follow(c, alertOptions(nil))
			c.place("bad", "shop/stays")
			pass(time.Second)
			c.inject(faults.Mute(), faults.Watches(), faults.Interrupt())
			if auditsFail {
				c.inject(faults.Status(http.StatusForbidden), faults.Lists(), faults.StreamingLists())
			}
			pass(held + timerDelay)
			f.expect("ADDED shop/stays")
		})
	}
}

func TestEventsThatComeLateShowOnlyThatTheirOwnTimeHasPassed(t *testing.T) {
	for _, readsFail := range []bool{false, true} {
		simulateAs(t, fmt.Sprint("readsFail=", readsFail), func(_ tb, c *cluster) {
			f := follow(c, alertOptions(nil))
			c.place("bad", "shop/stays", "shop/recovers")
			for i := range 900 {
				switch c.put("shop/other"); i {
				case 300:
					if c.inject(faults.Latency(4*time.Second), faults.Watches()); readsFail {
						c.inject(faults.Status(http.StatusServiceUnavailable), faults.Lists())
					}
				case 580:
					c.place("good", "shop/recovers")
				}
				pass(100 * time.Millisecond)
			}
			f.expect("ADDED shop/stays")
		})
	}
}

func TestNoTimerFiresWhileTheWatchCacheIsStuck(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		opts := alertOptions(nil)
		opts.For = 10 * time.Minute
		f := follow(c, opts)
		c.place("bad", "shop/stays", "shop/recovers")
		pass(time.Minute)
		c.Set(func(b *simapi.Behavior) { b.StuckCaches, b.LeaseRenewals = []string{"pods"}, true })
		c.place("good", "shop/recovers")
		pass(opts.For)
		testkit.Equal(t, f.live(), false, "live")
		f.expect()
		c.Set(func(b *simapi.Behavior) { b.StuckCaches = nil })
		pass(recovery)
		f.expect("ADDED shop/stays")
	})
}

func TestTimersThatKeepComingFireOnTimeWithinTheStreamsBudget(t *testing.T) {
	for _, milliseconds := range []time.Duration{9, 130, 610, 1300, 2300} {
		gap := milliseconds * time.Millisecond
		simulateAs(t, gap.String(), func(t tb, c *cluster) {
			var late atomic.Int64
			f := start(c, podOptions{When: runsOn("bad"), For: 5 * time.Second}, func(_ context.Context, e podEvent) error {
				late.Store(max(late.Load(), int64(time.Since(e.Since)-5*time.Second)))
				return nil
			})
			f.awaitSync(time.Second)
			lasts := min(time.Minute, 1200*gap)
			before, timers := len(c.proxy.Requests()), int(lasts/gap)
			for i := range timers {
				c.place("bad", fmt.Sprint("shop/", i))
				pass(gap)
			}
			if n := len(c.proxy.Requests()) - before; n > int(lasts/time.Second) {
				t.Errorf("%v of timers took %d requests", lasts, n)
			}
			pass(5*time.Second + timerDelay)
			testkit.Equal(t, len(f.Events.All()), timers, "events")
			if late := time.Duration(late.Load()); late > timerDelay {
				t.Errorf("a timer was %v late", late)
			}
		})
	}
}

func teamAlert(after time.Duration) objectOptions {
	return objectOptions{When: func(u *unstructured.Unstructured) bool { return u.GetLabels()["team"] == "a" }, For: after}
}

func TestATimerIsPromptWhereTimeoutsAreIgnored(t *testing.T) {
	const server, after = "held headers, no timeout", 5 * time.Second
	for _, slow := range []time.Duration{time.Millisecond, 600 * time.Millisecond} {
		for _, listed := range []bool{false, true} {
			simulateQuirks(t, fmt.Sprint(slow, " listed=", listed), unusualServers()[server], func(_ tb, c *cluster) {
				c.inject(faults.Latency(slow), faults.Watches())
				if listed {
					c.Put(simapi.Pods, "shop/a", inTeam)
				}
				f := start(c, teamAlert(after), nil)
				f.slowHandler = true
				if f.awaitSync(recovery); !listed {
					pass(3 * time.Second)
					c.Put(simapi.Pods, "shop/a", inTeam)
				}
				within(c.t, after+maxSilence/3, "the timer fires", func() bool { return len(f.Events.All()) == 1 })
			})
		}
	}
}

func TestTimersFireOnUnusualServers(t *testing.T) {
	for name, quirks := range unusualServers() {
		simulateQuirks(t, name, quirks, func(_ tb, c *cluster) {
			f := start(c, teamAlert(held), nil)
			f.slowHandler = true
			f.awaitSync(recovery)
			c.Put(simapi.Pods, "shop/a", inTeam)
			pass(held - time.Second)
			f.expect()
			within(c.t, maxSilence, "the timer fires", func() bool { return len(f.Events.All()) == 1 })
		})
	}
}

func TestATimerThatCameDueDuringAStopFiresAfterTheStreamHasCaughtUp(t *testing.T) {
	withAndWithoutHistory(t, func(t tb, c *cluster, down func(func()), origin string) {
		opts := alertOptions(newStore())
		opts.SendSynced = true
		first := follow(c, opts)
		c.place("bad", "shop/fired", "shop/deleted")
		pass(held + timerDelay)
		c.place("bad", "shop/stays", "shop/recovers")
		first.expect("SYNCED", "ADDED shop/fired", "ADDED shop/deleted")
		key := first.last().AlertKey
		_ = first.Stop()

		pass(2 * held)
		down(func() {
			c.place("good", "shop/recovers", "shop/fired")
			c.Delete(simapi.Pods, "shop/deleted")
		})
		second := follow(c, opts)
		second.expect("RESOLVED shop/fired"+origin, "RESOLVED shop/deleted"+origin, "ADDED shop/stays", "SYNCED")
		events := second.Events.All()
		testkit.Equal(t, []string{events[1].AlertKey, nodeOf(events[2].Object)}, []string{key, "bad"}, "the saved key and body")
	})
}

func TestARestartDoesNotResetATimer(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		opts := alertOptions(newStore())
		c.place("bad", "shop/a")
		first := follow(c, opts)
		pass(held / 2)
		_ = first.Stop()
		opts.Namespaces = []string{"shop"}
		second := follow(c, opts)
		pass(held/2 - 3*time.Second)
		second.expect()
		pass(3*time.Second + timerDelay)
		second.expect("ADDED shop/a initial")
	})
}

func TestAnEventThatACrashMayHaveLetOutComesAgain(t *testing.T) {
	withAndWithoutHistory(t, func(t tb, c *cluster, down func(func()), origin string) {
		store := newStore()
		var crashes testkit.List[*memoryStore]
		f := start(c, alertOptions(store), func(context.Context, podEvent) error {
			crashes.Add(store.clone())
			return nil
		})
		f.awaitSync(time.Second)
		c.place("bad", "shop/a")
		pass(held + timerDelay)
		c.place("good", "shop/a")
		f.expect("ADDED shop/a", "RESOLVED shop/a")
		_ = f.Stop()
		down(func() { c.place("good", "shop/a") })

		ids := func(f *follower[corev1.Pod]) (all []string) {
			for _, e := range f.Events.All() {
				all = append(all, e.ID)
			}
			return all
		}
		testkit.Equal(t, ids(runOnce(c, alertOptions(crashes.All()[0]), "ADDED shop/a", "RESOLVED shop/a"+origin)), ids(f), "IDs")
		down(func() { c.place("bad", "shop/a") })
		again := runOnce(c, alertOptions(crashes.All()[1]), "RESOLVED shop/a", "MODIFIED shop/a"+origin)
		testkit.Equal(t, ids(again)[0], ids(f)[1], "ID")
	})
}

func TestEachOfVeryManyTimersIsSavedAsDueBeforeItsEvent(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		const timers = 1010 // more than share a commit
		for i := range timers {
			c.place("bad", fmt.Sprint("shop/", i))
		}
		store := newStore()
		f := start(c, alertOptions(store), func(_ context.Context, e podEvent) error {
			store.mu.Lock()
			defer store.mu.Unlock()
			if record := store.values["alert/pods/shop/"+e.Name+"/"+e.AlertKey]; !strings.Contains(string(record), `"due":true`) {
				t.Errorf("%s is delivered before it is saved as due", e.Name)
			}
			return nil
		})
		pass(2 * held)
		testkit.Equal(t, len(f.Events.All()), timers, "events")
	})
}

func TestAlertsThatComeAndGoDuringAFailureAllArrive(t *testing.T) {
	for _, failing := range []string{"handler", "flush", "store"} {
		for _, crash := range slices.Compact([]bool{false, failing != "store"}) {
			simulateAs(t, fmt.Sprint(failing, ",crash=", crash), func(t tb, c *cluster) {
				var down atomic.Bool
				failure := func(part string) error {
					if down.Load() && part == failing {
						return errors.New("down")
					}
					return nil
				}
				var batch []string
				var arrived testkit.List[string]
				begin := func(store *memoryStore) *follower[corev1.Pod] {
					opts := alertOptions(store)
					opts.Flush = func(context.Context) (err error) {
						if err = failure("flush"); err == nil && len(batch) > 0 {
							arrived.Add(strings.Join(batch, ""))
						}
						batch = nil
						return err
					}
					return start(c, opts, func(_ context.Context, e podEvent) (err error) {
						if err = failure("handler"); err == nil {
							batch = append(batch, fmt.Sprint(e.Type, " ", e.Name, "; "))
						}
						return err
					})
				}
				store := newStore()
				f := begin(store)
				f.awaitSync(time.Second)
				down.Store(true)
				store.fail(failure("store"))
				for i, pod := range []string{"shop/b", "shop/a", "shop/b"} {
					c.place("bad", pod)
					pass(2 * held)
					if c.place("good", pod); i == 0 && failing != "store" {
						c.gap(func() { c.put("shop/other") })
						pass(recovery)
					}
				}
				testkit.Equal(t, f.live(), false, "live")
				if pass(time.Second); crash {
					store = store.clone()
					_ = f.Stop()
					begin(store)
				}
				down.Store(false)
				store.fail(nil)
				pass(recovery)
				testkit.Equal(t, strings.Join(arrived.All(), ""), "ADDED b; RESOLVED b; ADDED a; RESOLVED a; MODIFIED b; RESOLVED b; ", "events")
				testkit.Equal(t, len(store.alerts()), 0, "records left")
			})
		}
	}
}

func TestAlertsDoNotEndABatchEarly(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var unflushed int
		var batches testkit.List[int]
		opts := podOptions{When: runsOn("bad"), SendResolved: true, Store: newStore(), FlushEvery: 10 * time.Second}
		opts.Flush = func(context.Context) error {
			if unflushed > 0 {
				batches.Add(unflushed)
			}
			unflushed = 0
			return nil
		}
		start(c, opts, func(context.Context, podEvent) error { unflushed++; return nil }).awaitSync(time.Second)
		for i := range 8 {
			c.place("bad", fmt.Sprint("shop/", i))
			pass(time.Second)
		}
		pass(time.Minute)
		testkit.Equal(t, batches.All(), []int{8}, "batches")
	})
}

func TestAnObjectThatDoesNotDecodeIsFlushedAndLeavesItsAlertAlone(t *testing.T) {
	type pod struct {
		Spec struct {
			NodeName string `json:"nodeName"`
			Hostname int    `json:"hostname"`
		} `json:"spec"`
	}
	simulate(t, func(_ tb, c *cluster) {
		store, flushes := newStore(), atomic.Bool{}
		opts := steadywatch.Options[pod]{When: func(p *pod) bool { return p.Spec.NodeName == "bad" }, SendResolved: true, Store: store}
		opts.Flush = func(context.Context) error {
			if !flushes.Load() {
				return errors.New("down")
			}
			return nil
		}
		flushes.Store(true)
		f := follow(c, opts)
		c.place("bad", "shop/a")
		f.expect("ADDED shop/a")
		flushes.Store(false)
		c.Put(simapi.Pods, "shop/a", `{"spec":{"hostname":"text"}}`)
		c.Put(simapi.Pods, "shop/a", `{"spec":{"hostname":null,"nodeName":"good"}}`)
		pass(time.Second)
		opts.Store = store.clone()
		_ = f.Stop()
		flushes.Store(true)
		runOnce(c, opts, "MODIFIED shop/a", "RESOLVED shop/a")
	})
}

func TestANamespaceThatLeavesResolvesItsAlerts(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.enter("shop")
		store := newStore()
		opts := alertOptions(store)
		opts.NamespaceSelector = teamSelector
		f := start(c, opts, func(context.Context, podEvent) error { time.Sleep(time.Second); return nil })
		f.awaitSync(promptly)
		c.place("bad", "shop/a", "shop/b")
		pass(2 * held)
		c.place("bad", "shop/pending")
		c.leaveShop()
		for range 100 {
			pass(100 * time.Millisecond)
			testkit.Equal(t, f.live(), true, "live")
		}
		f.expectInAnyOrder("ADDED shop/a", "ADDED shop/b", "RESOLVED shop/a inferred", "RESOLVED shop/b inferred")
		testkit.Equal(t, len(store.alerts()), 0, "records left")
	})
}

func TestSavedAlertsFollowEditedOptions(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*podOptions)
		want []string
		left int
	}{
		"another condition": {func(o *podOptions) { o.When, o.FilterVersion = runsOn("good"), "2" }, []string{"RESOLVED shop/fired inferred", "MODIFIED shop/well inferred"}, 1},
		"a longer time":     {func(o *podOptions) { o.For = time.Hour }, nil, 2},
		"only When":         {func(o *podOptions) { o.For, o.SendResolved = 0, false }, []string{"ADDED shop/pending"}, 2},
		"no When":           {func(o *podOptions) { *o = podOptions{Store: o.Store} }, nil, 0},
		"a selector":        {func(o *podOptions) { o.LabelSelector = "team" }, []string{"RESOLVED shop/fired inferred"}, 0},
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			store := newStore()
			opts := alertOptions(store)
			f := follow(c, opts)
			c.place("bad", "shop/fired")
			pass(held + timerDelay)
			c.place("bad", "shop/pending")
			c.place("good", "shop/well")
			f.expect("ADDED shop/fired")
			_ = f.Stop()

			test.edit(&opts)
			runOnce(c, opts, test.want...)
			testkit.Equal(t, len(store.alerts()), test.left, "records left")
		})
	}
}

func TestAnEditedConditionDoesNotInheritATimer(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		opts := alertOptions(newStore())
		c.place("bad", "shop/a")
		first := follow(c, opts)
		pass(held - 10*time.Second)
		_ = first.Stop()
		opts.FilterVersion = "2"
		second := follow(c, opts)
		pass(held - 10*time.Second)
		second.expect()
		pass(10*time.Second + timerDelay)
		second.expect("MODIFIED shop/a inferred")
	})
}

func TestAConditionThatFiredWithoutAnAlertIsResolved(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		store := newStore()
		c.place("bad", "shop/a", "shop/b")
		runOnce(c, podOptions{When: runsOn("bad"), Store: store}, "ADDED shop/a initial", "ADDED shop/b initial")
		c.place("good", "shop/a")
		c.place("bad", "shop/b")
		runOnce(c, alertOptions(store), "RESOLVED shop/a")
	})
}

func TestATimerSavesNoValueOfASecretAndNothingThatTransformRemoves(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(secrets)
		store := newStore()
		opts := secretOptions{
			Resources: []string{"secrets"}, Store: store, For: held,
			When: func(*corev1.Secret) bool { return true }, Transform: func(s *corev1.Secret) { s.Labels = nil },
		}
		c.putSecret("shop/a", "2")
		_ = follow(c, opts).Stop()
		testkit.Equal(t, len(store.alerts()), 1, "records")
		testkit.Equal(t, store.contains("hunter") || store.contains("team"), false, "the store has too much")
		testkit.Equal(t, passwordOf(runOnce(c, opts, "ADDED shop/a initial").last().Object), "hunter2", "the password")
	})
}

func TestADamagedAlertIsNamed(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		c.place("bad", "shop/a")
		_ = follow(c, alertOptions(store)).Stop()
		key := store.alerts()[0]
		store.values[key] = store.values[key][:len(store.values[key])-1]
		if err := start(c, alertOptions(store), nil).awaitEnd(); !strings.Contains(err.Error(), `damaged at key "alert/pods/shop/a/`) {
			t.Errorf("Run = %v", err)
		}
	})
}

// A crash keeps what the store had at one moment, and the receiver keeps all that it has had.
func TestAlertsPairUpThroughCrashesAndGaps(t *testing.T) {
	for seed := range uint64(4) {
		simulateAs(t, fmt.Sprint(seed), func(t tb, c *cluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			store := newStore()
			var received testkit.List[podEvent]
			var crashed atomic.Pointer[memoryStore]
			var calls atomic.Int64
			begin := func(store *memoryStore) *follower[corev1.Pod] {
				return start(c, alertOptions(store), func(_ context.Context, e podEvent) error {
					if crashed.Load() == nil {
						if received.Add(e); calls.Add(1)%3 == 0 {
							crashed.Store(store.clone())
						}
					}
					return nil
				})
			}
			f := begin(store)
			wait := func(d time.Duration) {
				for range d / time.Second {
					if pass(time.Second); random.IntN(100) == 0 {
						crashed.CompareAndSwap(nil, store.clone())
					}
					if crashed.Load() != nil {
						_ = f.Stop()
						if random.IntN(2) == 0 {
							c.put("shop/other")
							c.Compact()
						}
						store = crashed.Swap(nil)
						f = begin(store)
					}
				}
			}

			want := map[string]string{}
			for i := range 10 {
				long, brief := fmt.Sprint("long-", i%2), fmt.Sprint("brief-", i%2)
				c.place("bad", "shop/"+long, "shop/"+brief)
				wait(held - 2*time.Second)
				c.place("good", "shop/"+brief)
				wait(20 * time.Second)
				if want[long] += "firing resolved "; random.IntN(2) == 0 {
					c.Delete(simapi.Pods, "shop/"+long)
				} else {
					c.place("good", "shop/"+long)
				}
				wait(10 * time.Second)
			}
			wait(10 * time.Second)

			got, seen, open := map[string]string{}, map[string]bool{}, map[string]string{}
			for _, e := range received.All() {
				switch {
				case seen[e.ID]:
				case e.Type != steadywatch.Resolved:
					got[e.Name], open[e.Name] = got[e.Name]+"firing ", e.AlertKey
				case e.AlertKey == open[e.Name]:
					got[e.Name] += "resolved "
				}
				seen[e.ID] = true
			}
			testkit.Equal(t, got, want, "alerts")
			testkit.Equal(t, len(seen), 20, "IDs")
		})
	}
}
