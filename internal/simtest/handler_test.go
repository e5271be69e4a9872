package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

var errSink = errors.New("the sink is down")

func TestAFailedEventComesAgainBeforeAnyOther(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a", "shop/b")
		var calls testkit.List[string]
		var times testkit.List[time.Time]
		ids := map[string]bool{}
		f := start(c, podOptions{}, func(_ context.Context, e podEvent) error {
			calls.Add(fmt.Sprint(e.Type, " ", e.Name, " ", e.Attempt))
			times.Add(time.Now())
			ids[e.ID] = true
			if e.Name == "a" && e.Attempt < 3 {
				return errSink
			}
			return nil
		})
		f.awaitSync(recovery)
		c.put("shop/a", "shop/b")
		f.settles(recovery, check.Lossless)

		testkit.Equal(t, calls.All(), []string{
			"ADDED a 1", "ADDED a 2", "ADDED a 3", "ADDED b 1",
			"MODIFIED a 1", "MODIFIED a 2", "MODIFIED a 3", "MODIFIED b 1",
		}, "calls")

		testkit.Equal(t, len(ids), 4, "distinct IDs")
		if at := times.All(); !at[1].After(at[0]) {
			t.Error("the event came again with no backoff")
		}
		testkit.Equal(t, f.stats().HandlerRetries, 4, "retries")
	})
}

func TestAFailingHandlerIsReportedAndHoldsThePosition(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var down atomic.Bool
		var calls atomic.Int32
		f := start(c, podOptions{}, func(context.Context, podEvent) error {
			if calls.Add(1); down.Load() {
				return errSink
			}
			return nil
		})
		f.awaitSync(time.Second)
		acknowledged := c.Put(simapi.Pods, "shop/a")
		f.expect("ADDED shop/a")

		down.Store(true)
		c.churn(5 * time.Second)
		pass(10 * time.Minute)
		if s := f.status(); s.Live || !errors.Is(s.Err, errSink) || s.ResourceVersion != acknowledged {
			t.Errorf("status = %+v, want it not live at %s, with the handler's error", s, acknowledged)
		}
		if calls, lines := calls.Load(), len(f.Log.Lines()); calls > 200 || lines > 10 {
			t.Errorf("%d calls and %d log lines in ten minutes", calls, lines)
		}
		down.Store(false)
		f.settles(recovery, check.Lossless)
	})
}

func TestAbortEndsRunWithoutAcknowledging(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := start(c, podOptions{}, func(_ context.Context, e podEvent) error {
			if e.Name == "b" {
				return fmt.Errorf("counting: %w", steadywatch.Abort(errSink))
			}
			return nil
		})
		f.awaitSync(time.Second)
		acknowledged := c.Put(simapi.Pods, "shop/a")
		c.put("shop/b", "shop/c")
		if err := f.awaitEnd(); !errors.Is(err, errSink) {
			t.Errorf("Run = %v, want %v", err, errSink)
		}
		f.expect("ADDED shop/a")
		s := f.status()
		testkit.Equal(t, s.ResourceVersion, acknowledged, "position")
		testkit.Equal(t, s.State, steadywatch.Stopped, "state")
		testkit.Equal(t, c.OpenWatches(), 0, "open watches")
	})
}

func TestAbortOfNilStillEndsRunWithAnError(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := start(c, podOptions{}, func(context.Context, podEvent) error { return steadywatch.Abort(nil) })
		if f.awaitEnd() == nil {
			t.Error("Run returned nil")
		}
	})
}

func TestCancellingEndsRunAtOnce(t *testing.T) {
	for name, prepare := range map[string]func(*cluster) handler[corev1.Pod]{
		"on a quiet watch": func(*cluster) handler[corev1.Pod] { return nil },
		"while refused": func(c *cluster) handler[corev1.Pod] {
			c.refuse(simapi.Request.Forbidden)
			return func(context.Context, podEvent) error { return steadywatch.Abort(errSink) }
		},
		"while an event is parked": func(*cluster) handler[corev1.Pod] {
			return func(context.Context, podEvent) error { return errSink }
		},
		"in the handler": func(*cluster) handler[corev1.Pod] {
			return func(ctx context.Context, _ podEvent) error {
				<-ctx.Done()
				return ctx.Err()
			}
		},
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.put("shop/a")
			f := start(c, podOptions{}, prepare(c))
			pass(100 * time.Second)
			began := time.Now()
			if err := f.Stop(); !errors.Is(err, context.Canceled) {
				t.Errorf("Run = %v, want %v", err, context.Canceled)
			}
			testkit.Equal(t, time.Since(began), 0, "time to stop")
		})
	}
}

func TestOneStreamNeverHoldsUpAnother(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.refuse(func(r simapi.Request) error {
			if r.Namespace == "forbidden" {
				return r.Forbidden()
			}
			return nil
		})
		c.put("parked/a")
		f := start(c, objectOptions{Resources: []string{"gadgets", "pods"}, Namespaces: []string{"forbidden", "parked", "shop"}},
			func(_ context.Context, e objectEvent) error {
				if e.Namespace == "parked" {
					return errSink
				}
				return nil
			})
		for range 5 {
			pass(37 * time.Second)
			c.put("shop/a")
			c.Delete(simapi.Pods, "shop/a")
			f.expect("ADDED shop/a", "DELETED shop/a")
		}
		for _, s := range f.Status() {
			testkit.Equal(t, s.Live, s.Namespace == "shop" && s.Resource == simapi.Pods.GVR(), s.Name+" is live")
		}
	})
}

func TestTheHandlerGetsOneEventAtATime(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		namespaces := []string{"a", "b", "c", "d"}
		var busy atomic.Bool
		f := start(c, podOptions{Namespaces: namespaces}, func(context.Context, podEvent) error {
			if busy.Swap(true) {
				t.Error("two calls overlap")
			}
			time.Sleep(time.Second)
			busy.Store(false)
			return nil
		})
		f.awaitSync(time.Second)
		for range 5 {
			for _, namespace := range namespaces {
				c.put(namespace + "/pod")
			}
		}
		pass(time.Minute)
		testkit.Equal(t, len(f.news()), 20, "events")
	})
}

func TestTimeInTheHandlerIsNotSilence(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := start(c, podOptions{MaxHandlerTime: time.Hour}, func(context.Context, podEvent) error {
			time.Sleep(5 * time.Minute)
			return nil
		})
		f.slowHandler = true
		f.awaitSync(time.Second)
		c.put("shop/a", "shop/b")
		f.settles(11*time.Minute, check.Lossless)
		testkit.Equal(t, f.stats().Reconnects["stalled"], 0, "stalls")
	})
}

func TestASlowHandlerCutsNoAnswerShort(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.config = c.Config() // no buffers on the way, so that the answer is still open
		c.put("shop/a", "shop/b")
		f := start(c, podOptions{MaxHandlerTime: time.Hour}, func(context.Context, podEvent) error {
			time.Sleep(time.Minute)
			return nil
		})
		f.slowHandler = true
		f.awaitSync(3 * time.Minute)
		c.put("shop/a", "shop/b")
		f.settles(3*time.Minute, check.Lossless)
		testkit.Equal(t, f.stats().Reconnects["stalled"], 0, "stalls")
	})
}

func TestAStuckHandlerFailsLivez(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := start(c, podOptions{}, func(context.Context, podEvent) error {
			time.Sleep(2 * maxSilence)
			return nil
		})
		f.slowHandler = true
		f.awaitSync(time.Second)
		c.put("shop/a")
		pass(maxSilence - time.Second)
		testkit.Equal(t, f.probe("/livez"), http.StatusOK, "/livez before MaxHandlerTime")
		pass(2 * time.Second)
		testkit.Equal(t, f.probe("/livez") >= 500, true, "/livez fails after it")
		testkit.Equal(t, len(f.Warnings()) > 0, true, "it is logged")
		f.settles(recovery, check.Lossless)
		testkit.Equal(t, f.probe("/livez"), http.StatusOK, "/livez at the end")
	})
}

func TestTheServerNeedNotDropTheWatchOfASlowHandler(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.config = c.Config() // no buffers on the way, so that the server notices
		f := start(c, podOptions{}, func(context.Context, podEvent) error {
			time.Sleep(2 * time.Second)
			return nil
		})
		c.put("shop/still")
		f.awaitSync(5 * time.Second)
		for range 6 {
			for range 10 {
				c.shuffle()
			}
			c.Compact()
			pass(time.Second)
		}
		f.settles(time.Hour, check.Lossless)
	})
}

func TestAListThatOutlastsItsTimeoutIsDeliveredWhole(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		for i := range 600 {
			c.put(fmt.Sprint("shop/pod-", i))
		}
		f := start(c, podOptions{}, func(context.Context, podEvent) error {
			time.Sleep(300 * time.Millisecond)
			return nil
		})
		f.awaitSync(5 * time.Minute)
		f.settles(0, check.Lossless)
		for _, e := range f.Events.All() {
			if !e.Initial {
				t.Fatalf("%s existed at the start, and is not Initial", e.Name)
			}
		}
	})
}
