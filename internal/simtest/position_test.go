package simtest_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestAnExpiredVersionIsHealedByTheNetDifference(t *testing.T) {
	for name, asStatus := range map[string]bool{"as an event": false, "as the HTTP status": true} {
		t.Run(name, func(t *testing.T) {
			eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
				c.Set(func(b *simapi.Behavior) { b.GoneAsStatus = asStatus })
				c.put("shop/changed", "shop/gone", "shop/still")
				r := start()
				r.awaitSync(time.Second)
				r.news()
				c.gap(func() {
					c.put("shop/changed", "shop/changed", "shop/new")
					c.Delete(simapi.Pods, "shop/gone")
				})
				r.settles(5*time.Second, check.Converged)
				r.expect("MODIFIED shop/changed inferred", "ADDED shop/new inferred", "DELETED shop/gone inferred")
				testkit.Equal(t, r.stats().Relists, 1, "relists")
			})
		})
	}
}

func TestARestartWithNothingChangedDeliversNothing(t *testing.T) {
	eachRepresentation(t, func(_ tb, c *cluster, start func() *run) {
		c.put("shop/a")
		r := start()
		r.awaitSync(time.Second)
		c.Put(simapi.ConfigMaps, "shop/other") // the new cache starts past the position
		c.Restart()
		pass(recovery)
		c.put("shop/b")
		r.expect("ADDED shop/a initial", "ADDED shop/b")
	})
}

func TestTheWatchResumesFromTheListsVersion(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/b", "shop/c", "shop/a")
		version := c.Put(simapi.ConfigMaps, "shop/other")
		f := follow(c, podOptions{})
		pass(2 * maxSilence)
		testkit.Equal(t, f.status().ResourceVersion, version, "position")
		for _, r := range c.Requests() {
			if from := r.Query.Get("resourceVersion"); from == "0" && !r.IsVersionRead() || (r.Verb == simapi.Watch && !r.Lists() && from != version) {
				t.Errorf("%s from version %q", r.Verb, from)
			}
		}
	})
}

func TestABookmarkOnlyMovesThePosition(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{Namespaces: []string{"shop"}})
		pass(2*maxSilence + 5*time.Second)
		var version string
		for range 4 { // one of these falls well inside a watch
			version = c.Put(simapi.Pods, "bank/other")
			pass(time.Second)
		}
		within(t, maxSilence, "the position moves", func() bool { return f.status().ResourceVersion == version })
		c.Compact()
		pass(recovery)
		f.expect()
		testkit.Equal(t, f.stats().Relists, 0, "relists")
	})
}

func TestVersionTooLargeLeadsToAConsistentRead(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		backup := c.Snapshot()
		c.put("shop/b", "shop/b")
		f := follow(c, podOptions{})
		position := f.status().ResourceVersion
		c.refuse(func(r simapi.Request) error {
			if r.Query.Get("resourceVersion") == position {
				return simapi.TooLarge(8, 6)
			}
			return nil
		})
		c.Restore(backup)
		f.settles(maxSilence, check.Converged)
	})
}

func TestARollbackIsFoundAndSaid(t *testing.T) {
	eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
		c.put("shop/changed", "shop/gone", "shop/still")
		r := start()
		r.awaitSync(time.Second)
		backup := c.Snapshot()
		c.put("shop/changed", "shop/new", "shop/new", "shop/new")
		c.Delete(simapi.Pods, "shop/gone")
		pass(time.Second)
		r.news()

		c.Restore(backup)
		r.settles(maxSilence, check.Converged)
		r.expect("MODIFIED shop/changed inferred", "ADDED shop/gone inferred", "DELETED shop/new inferred")
		testkit.Equal(t, r.stats().Rollbacks, 1, "rollbacks")
		testkit.Equal(t, len(r.Warnings()) > 0, true, "it is logged")

		// This reuses a version, and must not reuse its ID.
		c.put("shop/changed")
		r.expect("MODIFIED shop/changed")
		holds(t, check.Converged(r.history()))
	})
}

func TestARollbackThatNewWritesHideIsFoundByTheAudit(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{AuditEvery: 5 * time.Minute})
		backup := c.Snapshot()
		c.put("shop/lost")
		pass(time.Second)
		c.refuse(unavailable)
		c.Restore(backup)
		c.put("shop/b", "shop/c")
		pass(10 * time.Second)
		c.refuse(nil)
		f.settles(10*time.Minute, check.Truthful)
	})
}

func TestAnAggregatedAPIConvergesWithoutRepeats(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		minimal := simapi.Widgets
		minimal.Aggregated = true
		c.Install(minimal)
		for _, key := range []string{"shop/changed", "shop/gone", "shop/reused", "shop/still"} {
			c.Put(minimal, key)
		}
		f := start(c, objectOptions{Resources: []string{"widgets"}}, nil)
		f.of(minimal, simapi.Selection{})
		f.awaitSync(5 * time.Second)
		f.news()
		c.Put(minimal, "shop/changed")
		pass(5 * maxSilence)
		f.expect("MODIFIED shop/changed")

		c.gap(func() {
			c.Put(minimal, "shop/changed")
			c.Put(minimal, "shop/changed")
			c.Delete(minimal, "shop/gone")
			c.Delete(minimal, "shop/reused")
			c.Put(minimal, "shop/reused")
		})
		f.settles(recovery, check.Converged)
		holds(t, check.Polite(c.asked()))
	})
}

func TestAnExpiredContinueTokenStartsTheListAgain(t *testing.T) {
	eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = true, 2 })
		c.put("shop/a", "shop/b", "shop/c", "shop/d", "shop/e")
		var expired atomic.Bool
		c.refuse(func(r simapi.Request) error {
			if r.Query.Get("continue") != "" && !expired.Swap(true) {
				c.Delete(simapi.Pods, "shop/a") // delivered already
				c.Delete(simapi.Pods, "shop/d") // never to be seen
				c.Compact()
			}
			return nil
		})
		r := start()
		r.awaitSync(5 * time.Second)
		r.settles(0, check.Converged)
		testkit.Equal(t, len(r.news()), 5, "events")
	})
}

func TestAnEmptyContinueTokenEndsTheList(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = true, 2 })
		c.Install(simapi.Widgets)
		for i := range 6 {
			c.Put(simapi.Widgets, fmt.Sprint("shop/w", i))
		}
		f := follow(c, objectOptions{Resources: []string{"widgets"}})
		testkit.Equal(t, len(f.news()), 6, "events")
		pages := slices.DeleteFunc(c.Requests(), func(r simapi.Request) bool { return r.Verb != simapi.List })
		testkit.Equal(t, len(pages), 3, "pages")
	})
}

func TestTheAuditFindsWhatTheServerWithheld(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/changed", "shop/gone", "shop/still")
		f := follow(c, podOptions{AuditEvery: 5 * time.Minute})
		f.news()
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
		c.put("shop/changed", "shop/new")
		c.Delete(simapi.Pods, "shop/gone")
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = false })

		f.settles(6*time.Minute+recovery, check.Converged)
		f.expect("MODIFIED shop/changed inferred", "ADDED shop/new inferred", "DELETED shop/gone inferred")
		testkit.Equal(t, f.stats().AuditRepairs, 3, "repairs")
		testkit.Equal(t, len(f.Warnings()) > 0, true, "it is logged")
	})
}

func TestAMuteWatchIsOvertakenByTheAudit(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{AuditEvery: 5 * time.Minute})
		c.Set(func(b *simapi.Behavior) { b.MuteWatches = true })
		c.churn(5 * time.Second)
		f.settles(6*time.Minute+recovery, check.Converged)
		c.Set(func(b *simapi.Behavior) { b.MuteWatches = false })
		c.churn(5 * time.Second)
		f.settles(time.Second, check.Converged)
	})
}

func TestTheAuditRaisesNoFalseAlarmUnderWrites(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{AuditEvery: time.Minute})
		c.Set(func(b *simapi.Behavior) { b.MaxPage = 2 })
		c.refuse(func(r simapi.Request) error {
			if r.Lists() {
				c.shuffle() // which the watch has had no time to deliver
			}
			return nil
		})
		pass(10 * time.Minute)
		c.refuse(nil)
		f.settles(recovery, check.Lossless)
		if s := f.stats(); s.Audits < 3 || s.AuditRepairs+s.Relists > 0 {
			t.Errorf("stats = %+v, want audits and no repair", s)
		}
	})
}

func unavailable(simapi.Request) error {
	return apierrors.NewServiceUnavailable("the server is not ready")
}
