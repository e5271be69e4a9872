package simtest_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestProbesBeforeDuringAndAfterRun(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := prepare(c, steadywatch.Options[corev1.Pod]{})
		probes := func() []int { return []int{f.probe("/livez"), f.probe("/readyz")} }
		testkit.Equal(t, probes(), []int{http.StatusOK, http.StatusServiceUnavailable}, "before")
		f.begin(nil)
		f.awaitSync(5 * time.Second)
		testkit.Equal(t, probes(), []int{http.StatusOK, http.StatusOK}, "during")
		testkit.Mentions(t, f.Stop(), "canceled")
		testkit.Equal(t, probes(), []int{http.StatusServiceUnavailable, http.StatusServiceUnavailable}, "after")
		testkit.Equal(t, f.status().State, steadywatch.Stopped, "state")
	})
}

func TestStatusShowsTwoFailuresAtOnce(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		errFull := errors.New("the disk is full")
		f := start(c, steadywatch.Options[corev1.Pod]{Flush: func(context.Context) error { return errFull }}, nil)
		f.slowHandler = true
		pass(time.Second)
		c.inject(faults.Refuse())
		pass(time.Minute)
		err := f.status().Err
		if !errors.Is(err, errFull) || api.CauseOf(err) == "" {
			t.Errorf("want the failures of both Flush and the server, got: %v", err)
		}
	})
}

func TestSinceIsWhenAFailureOnTheReceivingSideEnded(t *testing.T) {
	const failure = 2 * maxSilence
	for _, name := range []string{"stuck handler", "failing handler", "stuck flush", "failing flush"} {
		how, who, _ := strings.Cut(name, " ")
		simulateAs(t, name, func(t tb, c *cluster) {
			end := time.Now().Add(failure)
			receive := func(as string) error {
				switch {
				case as != who || !time.Now().Before(end):
				case how == "failing":
					return errors.New("not now")
				default:
					time.Sleep(time.Until(end))
				}
				return nil
			}
			f := start(c, podOptions{Flush: func(context.Context) error { return receive("flush") }},
				func(context.Context, podEvent) error { return receive("handler") })
			f.slowHandler = true
			f.awaitSync(time.Second)
			c.put("shop/a")
			pass(failure + 2*maxSilence)
			if s := f.status(); !s.Live || s.Since.Before(end) {
				t.Errorf("live: %v, since %v; the failure lasted until %v", s.Live, s.Since, end)
			}
		})
	}
}

func TestStatsCountCallsAndAreACopy(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a", "shop/b")
		f := start(c, steadywatch.Options[corev1.Pod]{}, func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
			time.Sleep(time.Second)
			if e.Name == "a" && e.Attempt < 3 {
				return errors.New("not now")
			}
			return nil
		})
		f.awaitSync(time.Minute)
		clear(f.stats().Events)
		s := f.stats()
		testkit.Equal(t, s.Events, map[steadywatch.EventType]uint64{steadywatch.Added: 2}, "events")
		testkit.Equal(t, []uint64{s.HandlerCalls, s.HandlerRetries}, []uint64{4, 2}, "calls and retries")
		testkit.Equal(t, s.HandlerTime, 4*time.Second, "time")
	})
}

// hookedStore calls before at the start of each commit.
type hookedStore struct {
	*memoryStore
	before func()
}

func (s hookedStore) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	s.before()
	return s.memoryStore.Commit(ctx, puts, deletes)
}

// The handler goes on taking events, but none is flushed or saved.
func TestAStuckStoreFailsBothProbes(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var delay atomic.Int64
		f := follow(c, podOptions{Store: hookedStore{newStore(), func() { time.Sleep(time.Duration(delay.Swap(0))) }}})
		probes := func() []int { return []int{f.probe("/livez"), f.probe("/readyz")} }
		delay.Store(int64(10 * maxSilence))
		c.put("shop/a")
		pass(maxSilence - time.Second)
		testkit.Equal(t, probes(), []int{http.StatusOK, http.StatusOK}, "while it is slow")
		pass(2 * time.Second)
		testkit.Equal(t, probes(), []int{http.StatusServiceUnavailable, http.StatusServiceUnavailable}, "while it is stuck")
		testkit.Mentions(t, f.status().Err, "the store is stuck")
		pass(10 * maxSilence)
		testkit.Equal(t, probes(), []int{http.StatusOK, http.StatusOK}, "afterwards")
		testkit.Equal(t, strings.Count(strings.Join(f.Warnings(), ""), "store is stuck"), 1, "warnings")
	})
}

func TestBusyTimeCoversEveryCallAsItRuns(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var slow atomic.Bool
		take := func(d time.Duration) {
			if slow.Load() {
				time.Sleep(d)
			}
		}
		f := start(c, podOptions{
			Flush: func(context.Context) error { take(2 * time.Second); return nil },
			Store: hookedStore{newStore(), func() { take(4 * time.Second) }},
		}, func(context.Context, podEvent) error { take(time.Second); return nil })
		f.awaitSync(time.Second)
		pass(time.Second)
		slow.Store(true)
		c.put("shop/a")
		pass(500 * time.Millisecond)
		testkit.Equal(t, f.BusyTime(), steadywatch.BusyTime{Handler: 500 * time.Millisecond}, "in the first call")
		pass(5 * time.Second)
		slow.Store(false)
		pass(5 * time.Second)
		testkit.Equal(t, f.BusyTime(), steadywatch.BusyTime{Handler: time.Second, Flush: 2 * time.Second, Commit: 4 * time.Second}, "afterwards")
	})
}
