package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// These are faults that come during the recovery from another.

func TestAListThatWasGivenUpInfersNoDeletionLater(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = true, 2 })
		c.put("shop/a", "shop/b", "shop/c", "shop/d")
		f := follow(c, podOptions{AuditEvery: time.Minute})
		f.news()
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
		c.Delete(simapi.Pods, "shop/d")
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = false })
		var pages atomic.Int32 // the audit's second page passes, the repair's does not, nor any list after it
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.List && r.Query.Get("continue") != "" {
				pages.Add(1)
			}
			if r.Verb == simapi.List && pages.Load() >= 2 {
				return unavailable(r)
			}
			return nil
		})
		within(t, 5*time.Minute, "repair fails", func() bool { return pages.Load() >= 2 })
		pass(20 * time.Second)
		c.inject(faults.ErrorEvent(410), faults.Watches(), faults.Interrupt(), faults.Once())
		pass(10 * time.Millisecond)
		c.refuse(nil)
		pass(5 * time.Second)
		f.expect("DELETED shop/d inferred")
	})
}

func TestASlowEmptyAnswerIsNoProofOfLife(t *testing.T) {
	for _, d := range []time.Duration{time.Second, 3 * time.Second} {
		simulateAs(t, d.String(), func(t tb, c *cluster) {
			f := follow(c, podOptions{})
			c.inject(faults.Latency(d))
			c.inject(faults.EmptyBody())
			pass(20 * time.Second)
			c.shuffle()
			live := 0
			for range 600 {
				if pass(time.Second); f.live() {
					live++
				}
			}
			if live > 30 {
				t.Errorf("live %d of 600 s, events %v", live, f.news())
			}
		})
	}
}

func TestAPathThatIsNoLongerSlowIsBelievedAfterAnEarlyClose(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		slow := c.inject(faults.Latency(4 * time.Second))
		pass(time.Minute)
		asked := len(c.Requests())
		within(t, maxSilence, "a watch begins", func() bool { return len(c.Requests()) > asked })
		slow.Lift()
		c.inject(faults.CleanClose(), faults.Once())
		pass(recovery)
		testkit.Equal(t, f.live(), true, "live")
		testkit.Equal(t, f.stats().Reconnects["closed"], 1, "closes")
	})
}

func TestAnAuditThatIsRefusedMakesNoBurstOfRequests(t *testing.T) {
	for _, code := range []int{401, 403} {
		simulateAs(t, fmt.Sprint(code), func(t tb, c *cluster) {
			follow(c, podOptions{})
			c.inject(faults.Status(code), faults.Lists(), faults.StreamingLists())
			c.inject(faults.Status(503), faults.Times(4), faults.Interrupt())
			pass(time.Minute)
			holds(t, check.Polite(c.asked()))
			pass(10 * time.Minute)
			before := len(c.proxy.Requests())
			pass(time.Hour)
			lists := slices.DeleteFunc(c.proxy.Requests()[before:], func(r faults.Request) bool { return r.Status != code })
			if len(lists) > 90 {
				t.Errorf("%d refused requests in an hour", len(lists))
			}
		})
	}
}

func TestAnEventInTheHandlerIsNoDifferenceToTheAudit(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := start(c, podOptions{AuditEvery: time.Minute}, func(context.Context, podEvent) error { time.Sleep(300 * time.Millisecond); return nil })
		f.awaitSync(5 * time.Second)
		c.Set(func(b *simapi.Behavior) { b.MaxPage = 1 })
		c.put("shop/a", "shop/b")
		var n atomic.Int32
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.List && r.Query.Get("continue") != "" && n.Add(1) == 1 {
				c.put("shop/new", "shop/a", "shop/a", "shop/a")
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
		pass(3 * time.Minute)
		holds(t, check.Lossless(f.history()))
		if s := f.stats(); s.AuditRepairs+s.Relists > 0 {
			t.Errorf("%+v %v", s, f.news())
		}
	})
}

func TestABusyStreamResumesThoughItsAuditFails(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		st := newStore()
		c.put("shop/a")
		_ = follow(c, podOptions{Store: st}).Stop()
		var once atomic.Bool
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.List && !once.Swap(true) {
				return unavailable(r)
			}
			return nil
		})
		f := start(c, podOptions{Store: st}, nil)
		f.slowHandler = true
		for range 600 {
			c.put("shop/a")
			pass(500 * time.Millisecond)
		}
		if !f.live() {
			t.Errorf("%+v", f.status())
		}
	})
}

func TestPagesComeBackAfterAnUnpagedListFails(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		for i := range 200 {
			c.put(fmt.Sprint("shop/pod-", i))
		}
		c.inject(faults.Cut(8 << 10))
		c.inject(faults.ExpiredContinue(), faults.Times(2))
		start(c, podOptions{}, nil).awaitSync(10 * time.Minute)
	})
}

func expectRollback(t tb, c *cluster, f *run) {
	t.Helper()
	c.put("shop/after")
	pass(2 * time.Minute)
	if !f.live() || f.stats().Rollbacks != 1 {
		t.Errorf("live: %v, after %d rollbacks and the events %v", f.live(), f.stats().Rollbacks, f.news())
	}
}

func TestARollbackIsFoundWhateverHidTheRestart(t *testing.T) {
	setup := func(c *cluster) simapi.Snapshot {
		c.put("shop/a")
		b := c.Snapshot()
		c.put("shop/b", "shop/b", "shop/b", "shop/b")
		return b
	}
	simulateAs(t, "slow list", func(t tb, c *cluster) {
		b := setup(c)
		f := start(c, podOptions{}, func(context.Context, podEvent) error { time.Sleep(10 * time.Second); return nil })
		f.slowHandler = true
		pass(5 * time.Second)
		c.Restore(b)
		expectRollback(t, c, f.run)
	})
	simulateAs(t, "429", func(t tb, c *cluster) {
		b := setup(c)
		f := follow(c, podOptions{})
		c.refuse(func(simapi.Request) error { return apierrors.NewTooManyRequests("busy", 5) })
		pass(30 * time.Second)
		c.Restore(b)
		c.refuse(nil)
		expectRollback(t, c, f.run)
	})
	simulateAs(t, "an audit that waits for Retry-After", func(_ tb, c *cluster) {
		c.put("shop/a")
		b := c.Snapshot()
		f := follow(c, podOptions{})
		c.inject(faults.Throttle(40*time.Second), faults.Lists(), faults.Once())
		c.inject(faults.Status(503), faults.Watches(), faults.Interrupt(), faults.Once())
		pass(3 * time.Second)
		c.Delete(simapi.Pods, "shop/a")
		pass(time.Second)
		down := c.inject(faults.Refuse())
		c.Restore(b)
		c.putElsewhere(10)
		pass(6 * time.Second)
		down.Lift()
		f.settles(recovery, check.Converged)
	})
	simulateAs(t, "lists that were refused for long", func(t tb, c *cluster) {
		b := setup(c)
		f := follow(c, podOptions{})
		refusal := c.inject(faults.NotFound(), faults.Lists(), faults.StreamingLists())
		pass(15 * time.Minute)
		down := c.inject(faults.Refuse())
		c.Restore(b)
		pass(10 * time.Second)
		down.Lift()
		pass(10 * time.Second)
		refusal.Lift()
		expectRollback(t, c, f.run)
	})
	simulateAs(t, "late close", func(t tb, c *cluster) {
		b := setup(c)
		f := follow(c, podOptions{})
		pass(14 * time.Second)
		c.Restore(b)
		expectRollback(t, c, f.run)
	})
	simulateAs(t, "no list right", func(t tb, c *cluster) {
		b := setup(c)
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.List {
				return r.Forbidden()
			}
			return nil
		})
		f := follow(c, podOptions{})
		pass(2 * time.Second)
		c.Restore(b)
		expectRollback(t, c, f.run)
	})
}

func TestAWatchThatLeadsNowhereDoesNotFloodTheLog(t *testing.T) {
	simulateAs(t, "empty watches", func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		c.inject(faults.EmptyBody(), faults.Watches())
		pass(time.Hour)
		if n := len(f.Log.Lines()); n > 15 {
			t.Errorf("%d lines, %d relists", n, f.stats().Relists)
		}
	})
	simulateAs(t, "mute", func(t tb, c *cluster) {
		f := follow(c, podOptions{AuditEvery: time.Minute})
		c.Set(func(b *simapi.Behavior) { b.MuteWatches = true })
		dead := 0
		for range 360 {
			c.put("shop/a")
			if pass(10 * time.Second); !f.live() {
				dead++
			}
		}
		if n := len(f.Log.Lines()); n > 15 || dead < 300 {
			t.Errorf("%d lines, not live in %d of 360 samples", n, dead)
		}
	})
}

func TestPagesGrowAgainAfterCuts(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		for i := range 600 {
			c.put(fmt.Sprint("shop/pod-", i))
		}
		c.inject(faults.Cut(50), faults.For(5*time.Second))
		start(c, podOptions{}, nil).awaitSync(10 * time.Minute)
		if n := len(c.Requests()); n > 50 {
			t.Errorf("%d requests", n)
		}
	})
}

func TestASingle405DoesNotEndRun(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var n atomic.Int32
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.Watch && !r.Lists() {
				switch n.Add(1) {
				case 1:
					return apierrors.NewInternalError(errors.New("x"))
				case 2:
					return apierrors.NewMethodNotSupported(r.Resource.GroupResource(), "watch")
				}
			}
			return nil
		})
		f := start(c, podOptions{}, nil)
		if pass(time.Minute); f.Ended() {
			t.Errorf("%v", f.Stop())
		}
	})
}

func TestAWithheldEventIsNoRollback(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
		c.put("shop/a")
		c.Set(func(b *simapi.Behavior) { b.LoseChanges = false })
		c.put("shop/b")
		pass(time.Second)
		c.inject(faults.Reset(), faults.Interrupt(), faults.Once())
		pass(3 * time.Second)
		c.gap(func() { c.put("shop/c") })
		pass(time.Minute)
		testkit.Equal(t, f.stats().Rollbacks, 0, "rollbacks")
	})
}

func TestAGateways400DoesNotRuleOutStreamingLists(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.List {
				return r.Forbidden()
			}
			return nil
		})
		c.inject(faults.Status(400), faults.Once())
		start(c, podOptions{}, nil).awaitSync(10 * time.Minute)
	})
}

func TestAnAuditGetsThroughFailingPages(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		for i := range 60 {
			c.put(fmt.Sprint("shop/pod-", i))
		}
		f := follow(c, podOptions{AuditEvery: time.Minute})
		c.Set(func(b *simapi.Behavior) { b.MaxPage, b.LoseChanges = 2, true })
		c.put("shop/pod-1")
		var n atomic.Int32
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.List && n.Add(1)%20 == 0 {
				return unavailable(r)
			}
			return nil
		})
		f.settles(30*time.Minute, check.Converged)
	})
}

func TestDiscoveryObeysRetryAfter(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.inject(faults.Throttle(30 * time.Second))
		start(c, objectOptions{Resources: []string{"widgets." + simapi.Widgets.GVR().Group}}, nil)
		pass(25 * time.Second)
		testkit.Equal(t, len(c.asked()), 1, "requests")
	})
}

func TestAVersionReadObeysRetryAfterAcrossAnOutage(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{Namespaces: strings.Fields("a b c d e f g h")}) // They take turns at their shared reads.
		throttle := c.inject(faults.Throttle(time.Minute), faults.Lists(), faults.Once())
		within(t, 2*time.Minute, "a version read", func() bool { return throttle.Fired() > 0 })
		before := len(c.proxy.Requests())
		c.inject(faults.Refuse(), faults.Interrupt(), faults.For(10*time.Second))
		pass(50 * time.Second)
		for _, r := range c.proxy.Requests()[before:] {
			if (simapi.Request{Query: r.Query}).IsVersionRead() {
				t.Errorf("a version read at %v", r.Start)
			}
		}
		f.settles(recovery, check.Converged)
	})
}

func TestTheWaitsOfAnAuditDoNotPutOffTheNext(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.MaxPage = 1 })
		c.put("shop/a", "shop/b")
		f := follow(c, podOptions{})
		requireAudit := func() {
			c.inject(faults.Status(503), faults.Watches(), faults.Interrupt(), faults.For(3*time.Second))
			pass(3 * time.Second)
		}
		c.inject(faults.Throttle(40*time.Second), faults.Matching(faults.Request.IsContinuePage), faults.Once())
		requireAudit()
		pass(time.Minute)
		dropped := c.inject(faults.DropEvents(), faults.Watches())
		c.Delete(simapi.Pods, "shop/a")
		c.put("shop/b")
		pass(time.Second)
		dropped.Lift()
		c.put("shop/c", "shop/d")
		pass(time.Second)
		requireAudit()
		f.settles(recovery, check.Converged)
	})
}
