package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// These tests are of what may happen while a stream holds events that it has read ahead.

func TestAWatchThatStallsDuringABacklogCostsNoHistory(t *testing.T) {
	for _, fault := range []faults.Fault{faults.Stall(), faults.Mute()} {
		simulateAs(t, fault.String(), func(t tb, c *cluster) {
			f, delay := startSlow(c, podOptions{}, time.Hour)
			f.awaitSync(time.Second)
			c.put("shop/first")
			pass(time.Second)
			for range 3 { // The first is the stream's own watch, and the others are opened ahead.
				c.inject(fault, faults.Watches(), faults.Once())
				c.shortLived(1, 80*time.Second)
				c.expireHistory()
			}
			delay.Store(0)
			f.settles(time.Minute, check.Lossless)
			testkit.Equal(t, f.stats().Gaps, 0, "gaps")
		})
	}
}

func TestARestoreDuringABacklogIsFound(t *testing.T) {
	for _, quiet := range []time.Duration{time.Second, 25 * time.Second, 6 * time.Minute} {
		for _, writes := range []int{0, 50} { // Enough of them hide the restore from a version read.
			simulateAs(t, fmt.Sprint(quiet, writes), func(_ tb, c *cluster) {
				f, delay := startSlow(c, podOptions{}, 0)
				f.awaitSync(time.Second)
				delay.Store(int64(time.Second))
				c.putMany(500)
				backup := c.Snapshot()
				c.put("shop/lost", "shop/pod-1")
				pass(quiet)
				c.refuse(unavailable)
				c.inject(faults.Reset(), faults.Once())
				pass(time.Millisecond)
				c.Restore(backup)
				c.putElsewhere(writes)
				pass(20 * time.Second)
				c.refuse(nil)
				pass(9*time.Minute - quiet)
				f.settles(maxSilence, check.Converged)
			})
		}
	}
}

func TestANamespaceThatLeavesDuringABacklogHasItsLastChangesDelivered(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.enter("shop")
		f, delay := startSlow(c, podOptions{NamespaceSelector: teamSelector}, time.Hour)
		f.awaitSync(promptly)
		c.put("shop/a")
		pass(40 * time.Minute) // several watches without a change
		c.inject(faults.Status(403), faults.Watches(), faults.Namespace("shop"), faults.Once())
		pass(10 * time.Minute)
		c.shortLived(1, time.Second)
		c.leaveShop()
		c.put("shop/too-late")
		pass(time.Minute)
		delay.Store(0)
		pass(time.Minute)
		f.expect("ADDED shop/a", "ADDED shop/job-1", "DELETED shop/job-1", "DELETED shop/a inferred")
	})
}

func TestARestartDuringABacklogGoesOnAfterTheLastHandledEvent(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		opts := podOptions{Store: newStore()}
		var got, want []string
		for round := range 4 {
			f := start(c, opts, func(ctx context.Context, e podEvent) error {
				select {
				case <-time.After(2 * time.Second):
					got = append(got, e.Name)
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
			f.slowHandler = true
			pass(10 * time.Second)
			for i := range 100 * (1 - round) {
				want = append(want, fmt.Sprint("pod-", i))
				c.put("shop/" + want[i])
			}
			c.inject(faults.CleanClose(), faults.Watches(), faults.Once())
			pass(time.Minute + time.Second/2)
			began := time.Now()
			_ = f.Stop() // The error is that of the context.
			testkit.Equal(t, time.Since(began) < 3*time.Second, true, "Run returns at once")
		}
		testkit.Equal(t, got, want, "handled events")
	})
}

func TestAHandlerThatFailsDuringABacklogCostsNoHistory(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		failsUntil := time.Now().Add(10 * time.Minute)
		f := start(c, podOptions{MaxHandlerTime: time.Hour}, func(context.Context, podEvent) error {
			if time.Now().Before(failsUntil) {
				return errors.New("not now")
			}
			return nil
		})
		f.slowHandler = true
		f.awaitSync(time.Second)
		for range 12 {
			c.shortLived(3, time.Minute)
			c.expireHistory()
		}
		f.settles(time.Minute, check.Lossless)
		testkit.Equal(t, f.stats().Gaps, 0, "gaps")
	})
}

func TestManyStreamsBehindOneHandlerStayInTheBudget(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var namespaces []string
		for i := range 100 {
			namespaces = append(namespaces, fmt.Sprint("team-", i))
		}
		f, delay := startSlow(c, podOptions{Namespaces: namespaces}, time.Hour)
		f.awaitSync(time.Minute)
		for range 2 {
			before := len(c.proxy.Requests())
			for _, namespace := range namespaces {
				c.put(namespace + "/a")
			}
			pass(5 * time.Minute)
			c.expireHistory()
			if n := len(c.proxy.Requests()) - before; n > 5*40+2*len(namespaces) {
				t.Errorf("%d requests in 5 minutes", n)
			}
		}
		delay.Store(0)
		pass(2 * time.Minute)
		events := f.news()
		testkit.Equal(t, len(events), 2*len(namespaces), "events")
		testkit.Equal(t, len(slices.Compact(slices.Sorted(slices.Values(events)))), len(events), "different events")
		testkit.Equal(t, f.live(), true, "live")
	})
}

func TestAHandlerThatIsALittleTooSlowCostsNoHistory(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f, _ := startSlow(c, podOptions{}, 520*time.Millisecond)
		f.awaitSync(time.Second)
		for range 20 {
			c.shortLived(60, time.Minute)
			c.expireHistory()
		}
		testkit.Equal(t, f.live(), false, "live")
		f.settles(2*time.Minute, check.Lossless)
		testkit.Equal(t, f.stats().Gaps, 0, "gaps")
	})
}
