package simtest_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestAnObjectRewrittenAtTheSameVersionIsDelivered(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/again", "shop/changed", "shop/still")
		f := follow(c, podOptions{})
		backup := c.Snapshot()
		lost := c.Put(simapi.Pods, "shop/again", `{"spec":{"nodeName":"lost"}}`)
		c.put("shop/changed")
		f.news()

		c.Restore(backup)
		testkit.Equal(t, c.Put(simapi.Pods, "shop/again", `{"spec":{"nodeName":"kept"}}`), lost, "version")
		pass(maxSilence)
		f.expect("MODIFIED shop/again inferred", "MODIFIED shop/changed inferred")

		// Now the revision is past the client's before it is back.
		backup = c.Snapshot()
		c.Put(simapi.Pods, "shop/again", `{"spec":{"nodeName":"lost"}}`)
		c.put("shop/changed")
		f.news()
		c.refuse(unavailable)
		c.Restore(backup)
		c.Put(simapi.Pods, "shop/again", `{"spec":{"nodeName":"other"}}`)
		c.putElsewhere(5)
		pass(time.Second)
		c.refuse(nil)
		pass(maxSilence)
		f.expect("MODIFIED shop/again inferred", "MODIFIED shop/changed inferred")
	})
}

// putElsewhere uses up revisions.
func (c *cluster) putElsewhere(n int) {
	for range n {
		c.Put(simapi.ConfigMaps, "shop/other")
	}
}

func TestARollbackThatNewWritesHideIsFoundAfterAnyLongAbsence(t *testing.T) {
	for name, fault := range map[string]faults.Fault{
		"429":         faults.Throttle(10 * time.Second),
		"401":         faults.Status(401),
		"reset":       faults.ResetStream(),
		"clean close": faults.EmptyBody(),
		"dead path":   faults.DeadConnection(),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ tb, c *cluster) {
				c.put("shop/a")
				f := follow(c, podOptions{})
				backup := c.Snapshot()
				c.put("shop/a")
				pass(time.Second)
				away := c.proxy.Inject(fault)
				c.Restore(backup)
				c.putElsewhere(5)
				pass(10 * time.Second)
				away.Lift()
				f.settles(maxSilence, check.Converged)
			})
		})
	}
}

// A gateway may notice only late that its backend has gone, and answer at once
// from the one that has come since.
func TestARollbackThatNewWritesHideIsFoundAfterASilenceThatEndsEarly(t *testing.T) {
	for _, end := range []faults.Fault{faults.Reset(), faults.CleanClose()} {
		simulateAs(t, end.String(), func(_ tb, c *cluster) {
			c.put("shop/a")
			f := follow(c, podOptions{})
			backup := c.Snapshot()
			c.put("shop/lost")
			f.expect("ADDED shop/a initial", "ADDED shop/lost")
			pass(8 * time.Second)
			c.inject(end, faults.Once())
			synctest.Wait()
			c.Restore(backup)
			c.putElsewhere(5)
			pass(maxSilence)
			f.expect("DELETED shop/lost inferred")
		})
	}
}

func TestARollbackIsFoundPromptlyHoweverLongTheOutage(t *testing.T) {
	for _, fault := range []faults.Fault{faults.Refuse(), faults.Status(503)} {
		simulateAs(t, fault.String(), func(_ tb, c *cluster) {
			// Each stream has a backoff of its own, so that the test cannot pass by chance.
			f := follow(c, podOptions{Namespaces: []string{"a", "b", "c"}})
			backup := c.Snapshot()
			c.put("a/lost", "b/lost", "c/lost")
			f.news()
			away := c.inject(fault, faults.Interrupt())
			c.Restore(backup)
			pass(15 * time.Minute)
			away.Lift()
			pass(maxSilence / 2)
			f.expectInAnyOrder("DELETED a/lost inferred", "DELETED b/lost inferred", "DELETED c/lost inferred")
		})
	}
}

func TestARollbackThatNewWritesHideIsFoundAfterTheHandlerWasStuck(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		backup := c.Snapshot()
		c.put("shop/lost")
		f := start(c, podOptions{}, func(_ context.Context, e podEvent) error {
			if e.Name == "a" {
				time.Sleep(2 * maxSilence) // The rest of the list waits in a buffer.
			}
			return nil
		})
		pass(time.Second)
		c.Restore(backup)
		c.putElsewhere(5)
		pass(recovery)
		f.expect("ADDED shop/a initial", "ADDED shop/lost initial", "DELETED shop/lost inferred")
	})
}

func TestARollbackThatIsOvertakenBetweenTwoProbesIsFound(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		backup := c.Snapshot()
		c.put("shop/a")
		pass(time.Second)
		var probes testkit.List[simapi.Request]
		c.refuse(func(r simapi.Request) error {
			if r.Query.Get("limit") == "1" {
				if probes.Add(r); len(probes.All()) == 2 {
					c.putElsewhere(5)
				}
			}
			return nil
		})
		c.Restore(backup)
		f.settles(maxSilence, check.Converged)
	})
}

// New defaults look like this too, and they need no event.
func TestANewBodyAtTheSameVersionIsNoChangeByItself(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		backup := c.Snapshot()
		c.put("shop/a")
		f := follow(c, podOptions{KeepObjects: true})
		f.news()
		c.Restore(backup)
		c.Put(simapi.Pods, "shop/a", `{"spec":{"nodeName":"default"}}`)
		c.putElsewhere(5)
		c.Restart()
		pass(maxSilence)
		f.expect()
		pod, _ := f.Get("shop", "a")
		testkit.Equal(t, pod.Spec.NodeName, "default", "the kept body")
	})
}

func TestARestoreThatOnlyBringsBackAnObjectIsSaid(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		backup := c.Snapshot()
		c.Delete(simapi.Pods, "shop/a")
		f.news()
		c.Restore(backup)
		c.putElsewhere(5)
		c.Restart()
		pass(maxSilence)
		f.expect("ADDED shop/a inferred")
		said := func(line string) bool { return strings.Contains(line, "may have been restored") }
		testkit.Equal(t, slices.ContainsFunc(f.Warnings(), said), true, "it is logged")
	})
}

func TestAnObjectThatARestoreBringsBackIsDeletedUnderANewID(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		backup := c.Snapshot()
		vanish := func() string {
			c.gap(func() { c.Delete(simapi.Pods, "shop/a") })
			pass(maxSilence)
			return f.last().ID
		}
		first := vanish()
		c.Restore(backup)
		c.putElsewhere(5)
		c.Restart()
		pass(maxSilence)
		testkit.Equal(t, vanish() == first, false, "the ID is used again")
		f.expect("ADDED shop/a initial", "DELETED shop/a inferred", "ADDED shop/a inferred", "DELETED shop/a inferred")
	})
}

func TestAWatchThatIsSlowToCatchUpLosesNoChangeToTheAudit(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{AuditEvery: time.Minute})
		var lagged atomic.Bool
		c.refuse(func(r simapi.Request) error {
			if r.Lists() && !lagged.Swap(true) {
				c.Set(func(b *simapi.Behavior) { b.MuteWatches = true })
				c.put("shop/a", "shop/a")
			}
			return nil
		})
		within(c.t, recovery, "an audit", lagged.Load)
		pass(10 * time.Second)
		c.Set(func(b *simapi.Behavior) { b.MuteWatches = false })
		f.settles(maxSilence, check.Lossless)
	})
}

func TestARepairWhoseListFailsIsCountedOnce(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{AuditEvery: time.Minute})
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
		c.put("shop/a")
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = false })
		c.proxy.Inject(faults.Status(503), faults.StreamingLists(), faults.Once())
		f.settles(recovery, check.Converged)
		testkit.Equal(t, f.stats().AuditRepairs, 1, "repairs")
	})
}

// Each event out of sequence calls for an audit, and here each audit takes three tries.
func TestAPathThatRepeatsEveryEventIsNotAStringOfAudits(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/a", "shop/b")
		f := follow(c, podOptions{MaxSilence: 12 * time.Second})
		for _, fault := range []faults.Fault{faults.RepeatEvents(), faults.EmptyPage(), faults.ExpiredContinue()} {
			c.inject(fault)
		}
		c.inject(faults.Reset(), faults.Once(), faults.Interrupt())
		for range 600 {
			c.put("shop/a")
			pass(200 * time.Millisecond)
		}
		holds(t, check.Polite(c.asked()))
		if audits := f.stats().Audits; audits < 4 {
			t.Errorf("%d audits in two minutes", audits)
		}
		f.settles(recovery, check.Lossless)
	})
}

func TestRepeatedEventsDoNotPutOffTheRoutineAudit(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{MaxSilence: 10 * time.Minute, AuditEvery: time.Minute})
		c.inject(faults.RepeatEvents())
		c.inject(faults.Reset(), faults.Once(), faults.Interrupt())
		for range 120 {
			c.put("shop/a")
			pass(5 * time.Second)
		}
		if audits := f.stats().Audits; audits < 5 {
			t.Errorf("%d audits in ten minutes", audits)
		}
	})
}

// Together they are all that a hidden restore leaves, and that must not lose a change.
func TestAWithheldEventAndAnAlteredBodyAreTakenForARestore(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		f := follow(c, objectOptions{Resources: []string{"widgets"}, AuditEvery: time.Minute})
		c.inject(faults.WrongType(), faults.Watches(), faults.Once())
		c.Put(simapi.Widgets, "shop/altered")
		f.expect("ADDED shop/altered")

		c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
		c.Put(simapi.Widgets, "shop/withheld")
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = false })
		c.Put(simapi.Widgets, "shop/later")
		f.expect("ADDED shop/later")

		pass(recovery)
		f.expectInAnyOrder("MODIFIED shop/altered inferred", "ADDED shop/withheld inferred")
		testkit.Equal(t, f.stats().Rollbacks, 1, "rollbacks")
	})
}

// Versions are reused here, so that events cannot be matched with writes. They
// must add up to the server's state, each in order and with an ID of its own.
func TestRandomRestoresAndWithheldEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, restoreCampaign) })
}

func restoreCampaign(t *rapid.T) {
	c := newCluster(t, faults.Options{})
	paged := rapid.Bool().Draw(t, "paged")
	c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = paged, 2 })
	c.put("shop/a", "shop/b", "shop/still")
	f := follow(c, podOptions{AuditEvery: time.Minute})
	backup := c.Snapshot()

	write := func(t *rapid.T) {
		if key := rapid.SampledFrom([]string{"shop/a", "shop/b", "shop/c"}).Draw(t, "key"); rapid.Bool().Draw(t, "delete") {
			c.Delete(simapi.Pods, key)
		} else {
			c.put(key)
		}
	}
	t.Repeat(map[string]func(*rapid.T){
		"write":    write,
		"compact":  func(*rapid.T) { c.Compact(); backup = c.Snapshot() },
		"snapshot": func(*rapid.T) { backup = c.Snapshot() },
		"wait":     func(t *rapid.T) { pass(time.Duration(rapid.IntRange(0, 40).Draw(t, "seconds")) * time.Second) },
		"withhold": func(t *rapid.T) {
			c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
			write(t)
			c.Set(func(b *simapi.Behavior) { b.LoseChanges = false })
		},
		"restore": func(t *rapid.T) {
			c.refuse(unavailable)
			c.Restore(backup)
			for range rapid.IntRange(0, 2).Draw(t, "writes") {
				write(t)
			}
			c.putElsewhere(rapid.IntRange(0, 8).Draw(t, "other writes"))
			pass(time.Second)
			c.refuse(nil)
		},
		"": func(*rapid.T) { pass(200 * time.Millisecond) },
	})
	pass(2 * recovery)

	history := f.history()
	want, got, ids := map[string]check.Change{}, map[string]check.Change{}, map[string]check.Event{}
	for _, w := range history.Written {
		applyChange(want, w)
	}
	for _, e := range history.Delivered {
		if _, exists := got[e.Name]; exists == (e.Type == check.Added) || e.Name == "still" && !e.Initial {
			t.Errorf("%v is out of order", e)
		}
		if first, used := ids[e.ID]; used {
			t.Errorf("%v has the ID of %v", e, first)
		}
		ids[e.ID] = e
		applyChange(got, e.Change)
	}
	testkit.Equal(t, got, want, "objects")
	testkit.Equal(t, f.live(), true, "live")
	holds(t, check.Polite(c.asked()))
}

func applyChange(objects map[string]check.Change, c check.Change) {
	if c.Type == check.Deleted {
		delete(objects, c.Name)
	} else {
		objects[c.Name] = check.Change{UID: c.UID, ResourceVersion: c.ResourceVersion}
	}
}

func TestAuditsThatAreDueOftenStillFindALostEvent(t *testing.T) {
	for _, resource := range []simapi.Resource{simapi.Pods, simapi.Events} {
		simulateAs(t, resource.Plural, func(_ tb, c *cluster) {
			c.Install(resource)
			f := follow(c, objectOptions{Resources: []string{resource.Plural}, AuditEvery: 2 * time.Second})
			f.Promise = check.LongestWatch
			c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
			c.Put(resource, "shop/lost")
			pass(maxSilence)
			f.expect("ADDED shop/lost inferred")
		})
	}
}

func TestARollbackIsFoundWhereListsRefuseALimit(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.inject(faults.Status(400), faults.Matching(func(r faults.Request) bool { return r.Query.Has("limit") }))
		f := follow(c, podOptions{})
		backup := c.Snapshot()
		c.put("shop/lost")
		f.news()
		c.Restore(backup)
		pass(maxSilence)
		f.expect("DELETED shop/lost inferred")
	})
}
