package simtest_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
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
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	logLags   = "stream lags"
	logNoLag  = "stream no longer lags"
	logGap    = "gap in the history"
	logNoRoom = "no memory is left to read ahead"
)

// startSlow starts a Watcher whose handler takes as long as the returned value says.
func startSlow[T any](c *cluster, opts steadywatch.Options[T], each time.Duration) (*run, *atomic.Int64) {
	delay := new(atomic.Int64)
	delay.Store(int64(each))
	opts.MaxHandlerTime = 24 * time.Hour
	f := start(c, opts, func(ctx context.Context, _ steadywatch.Event[T]) error {
		for began := time.Now(); ctx.Err() == nil && time.Since(began) < time.Duration(delay.Load()); {
			// With round times, the handler would return just when the stream looks whether it is busy.
			time.Sleep(min(time.Duration(delay.Load()), time.Second) + time.Microsecond)
		}
		return nil
	})
	f.slowHandler = true
	return f.run, delay
}

// shortLived creates and deletes n objects, one after another, in the course of d.
func (c *cluster) shortLived(n int, d time.Duration) {
	for range n {
		key := fmt.Sprint("shop/job-", c.shuffles.Add(1))
		c.put(key)
		c.Delete(simapi.Pods, key)
		pass(d / time.Duration(n))
	}
}

// expireHistory makes every version that has been seen so far too old to watch from.
func (c *cluster) expireHistory() {
	c.put("shop/newest")
	pass(10 * time.Millisecond)
	c.Compact()
}

func (c *cluster) putMany(n int, patches ...string) {
	for i := range n {
		c.Put(simapi.Pods, fmt.Sprint("shop/pod-", i), patches...)
	}
}

// longestList returns for how long the server had to keep a list's response open.
func (c *cluster) longestList() (longest time.Duration) {
	for _, r := range c.proxy.Requests() {
		if r.Verb != faults.VerbList && !r.IsStreamingList() {
			continue
		}
		if r.End.IsZero() {
			r.End = time.Now()
		}
		longest = max(longest, r.End.Sub(r.Start))
	}
	return longest
}

func TestABurstCostsNoHistory(t *testing.T) {
	burst := func(t tb, c *cluster, f *run) {
		f.awaitSync(time.Second)
		pass(time.Minute) // The stream is quiet now, and has short watches.
		c.shortLived(150, 30*time.Second)
		for _, fault := range []faults.Fault{faults.Reset(), faults.Cut(20), faults.CleanClose(), faults.Garbage(), faults.DeadConnection()} {
			c.inject(fault, faults.Watches(), faults.Once())
			c.shortLived(20, 20*time.Second)
			pass(10 * time.Second)
			c.expireHistory()
		}
		for range 20 {
			c.shortLived(1, 31*time.Second)
			c.expireHistory()
		}
		testkit.Equal(t, f.status().Lag > 5*time.Minute, true, "the handler is minutes late")
		f.settles(time.Hour, check.Lossless)
		testkit.Equal(t, f.stats().Relists, 0, "relists")
	}
	simulateAs(t, "protobuf", func(t tb, c *cluster) {
		f, _ := startSlow(c, podOptions{}, 2*time.Second)
		burst(t, c, f)
	})
	simulateAs(t, "json", func(t tb, c *cluster) {
		f, _ := startSlow(c, objectOptions{}, 2*time.Second)
		burst(t, c, f)
	})
}

func TestAStreamReadsAheadWhileAnotherHasTheHandler(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f, delay := startSlow(c, podOptions{Namespaces: []string{"bank", "shop"}}, time.Hour)
		f.awaitSync(time.Second)
		c.put("bank/first")
		for range 20 {
			c.shortLived(2, 61*time.Second)
			c.expireHistory()
		}
		for _, s := range f.watcher.Status() {
			testkit.Equal(t, !s.Live && s.Lag > 19*time.Minute, true, s.Name+" lags")
		}
		delay.Store(0)
		pass(time.Minute)
		testkit.Equal(t, len(f.news()), 1+20*5, "events")
	})
}

func TestAListIsReadAtTheServersSpeed(t *testing.T) {
	list := func(t tb, c *cluster, start func() *run) {
		c.putMany(1200)
		f := start()
		pass(2 * time.Second)
		f.before = len(c.Written(f.resource, f.selection))
		for range 9 {
			c.shortLived(10, time.Minute)
			c.expireHistory() // also the continue tokens
			if s := f.status(); s.Synced || s.Lag != 0 || len(f.Warnings()) > 0 {
				t.Fatalf("status = %+v with warnings %q, want it only not synced", s, f.Warnings())
			}
		}
		within(t, 2*time.Minute, "the list is delivered", func() bool { return f.status().Synced })
		if s := f.status(); s.Live || s.Lag < 9*time.Minute {
			t.Errorf("status = %+v, want it to lag by the changes that waited for the list", s)
		}
		f.settles(time.Hour, check.Lossless)
		testkit.Equal(t, c.longestList() < time.Second, true, "each list ended at once")
		testkit.Equal(t, f.stats().Relists, 0, "relists")
	}
	t.Run("protobuf", func(t *testing.T) {
		eachWayToList(t, func(t tb, c *cluster) {
			list(t, c, func() *run { f, _ := startSlow(c, steadywatch.Options[corev1.Pod]{}, 500*time.Millisecond); return f })
		})
	})
	t.Run("json", func(t *testing.T) {
		eachWayToList(t, func(t tb, c *cluster) {
			list(t, c, func() *run {
				f, _ := startSlow(c, steadywatch.Options[unstructured.Unstructured]{}, 500*time.Millisecond)
				return f
			})
		})
	})
}

func TestTheWatchBeginsWhileAListsDeletionsAreHandled(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.putMany(20)
		f, delay := startSlow(c, podOptions{}, 0)
		f.awaitSync(time.Second)
		f.news()
		delay.Store(int64(10 * time.Second))
		c.gap(func() {
			for i := range 20 {
				c.Delete(simapi.Pods, fmt.Sprint("shop/pod-", i))
			}
		})
		pass(10 * time.Second)
		c.shortLived(1, time.Second)
		c.expireHistory()
		pass(5 * time.Minute)
		testkit.Equal(t, f.news()[20:], []string{"ADDED shop/job-1", "DELETED shop/job-1", "ADDED shop/newest"}, "events after the deletions")
		testkit.Equal(t, f.stats().Gaps, 1, "gaps")
	})
}

// The tests of the limit are not parallel, since it is for the whole process.
var oneMiB = fmt.Sprintf(`{"metadata":{"annotations":{"padding":%q}}}`, strings.Repeat("x", 1<<20))

func TestAListBeyondTheLimitGoesOnInPagesAtScale(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.putMany(60, oneMiB)
		f, _ := startSlow(c, podOptions{}, 20*time.Second)
		f.awaitSync(21 * time.Minute)
		f.settles(0, check.Lossless)
		testkit.Equal(t, c.longestList() < 12*time.Second, true, "no list waited for the handler")
		testkit.Equal(t, f.Warnings(), nil, "warnings")
	})
}

func TestAFullLimitLeavesRoomForAnotherStream(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.config = c.Config() // no buffers on the way, so that the server notices
		large, largeDelay := startSlow(c, podOptions{Namespaces: []string{"bank"}}, time.Hour)
		small, smallDelay := startSlow(c, podOptions{Namespaces: []string{"shop"}}, time.Hour)
		large.of(simapi.Pods, simapi.Selection{Namespace: "bank"})
		small.of(simapi.Pods, simapi.Selection{Namespace: "shop"})
		large.awaitSync(time.Second)
		small.awaitSync(time.Second)
		c.Put(simapi.Pods, "bank/large", oneMiB)
		for range 70 {
			c.put("bank/large")
		}
		for range 15 {
			c.shortLived(2, 61*time.Second)
			c.expireHistory()
		}
		testkit.Equal(t, len(large.Log.Lines(logNoRoom)), 1, "warnings of the full limit")
		largeDelay.Store(0)
		smallDelay.Store(0)
		small.settles(recovery, check.Lossless)
		large.settles(recovery, check.Converged)
		if n := len(large.Delivered()); n < 45 || n > 52 {
			t.Errorf("%d changes of 1 MiB were delivered, want about three quarters of the limit", n)
		}
		testkit.Equal(t, large.stats().Gaps, 1, "gaps")
		testkit.Equal(t, large.stats().Reconnects["stalled"], 0, "stalls, while it waited for room")
	})
}

func TestLagFailsReadinessOnceAndNotLiveness(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f, _ := startSlow(c, podOptions{}, time.Second)
		f.awaitSync(time.Second)
		c.putMany(28)
		for range 60 {
			c.put("shop/a")
			pass(time.Second)
			testkit.Equal(t, f.probe("/readyz"), http.StatusOK, "/readyz under MaxSilence")
		}
		for range 20 { // The lag goes up and down around MaxSilence.
			c.putMany(10)
			pass(10 * time.Second)
		}
		s := f.status()
		if s.Live || s.Lag < 25*time.Second || s.Lag > 40*time.Second || !strings.Contains(fmt.Sprint(s.Err), "faster than they are handled") {
			t.Errorf("status = %+v, want it not live for its lag", s)
		}
		testkit.Equal(t, f.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")
		testkit.Equal(t, f.probe("/livez"), http.StatusOK, "/livez")
		f.settles(time.Minute, check.Lossless)
		testkit.Equal(t, f.status().Lag, 0, "lag at the end")
		testkit.Equal(t, []int{len(f.Warnings()), len(f.Log.Lines(logLags)), len(f.Log.Lines(logNoLag))}, []int{1, 1, 1}, "lines in the log")
	})
}

// slowPath lets a watch's events through one at a time, with a pause before each.
type slowPath struct {
	http.RoundTripper
	pause atomic.Int64
}

func (p *slowPath) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := p.RoundTripper.RoundTrip(r)
	if err == nil && r.URL.Query().Has("watch") {
		resp.Body = slowBody{resp.Body, &p.pause}
	}
	return resp, err
}

type slowBody struct {
	io.ReadCloser
	pause *atomic.Int64
}

func (b slowBody) Read(p []byte) (int, error) {
	time.Sleep(time.Duration(b.pause.Load()))
	return b.ReadCloser.Read(p)
}

func TestEventsThatAreDelayedOnTheWayAreLag(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		path := &slowPath{RoundTripper: c.Server}
		c.config = c.Config()
		c.config.Transport = path
		f := follow(c, podOptions{})
		write := func(d time.Duration) {
			for range d / time.Second {
				c.put("shop/a", "shop/b")
				pass(time.Second)
			}
		}
		write(5 * time.Second)
		// Events keep coming, so there is no silence, but each is later than the one before.
		path.pause.Store(int64(700 * time.Millisecond))
		write(6 * time.Minute)
		if s := f.status(); s.Live || s.Lag < maxSilence || !strings.Contains(fmt.Sprint(s.Err), "on the way") {
			t.Errorf("status = %+v, want it not live for its lag", s)
		}
		path.pause.Store(0)
		write(100 * time.Second)
		testkit.Equal(t, f.live(), true, "live again, though still busy")
		testkit.Equal(t, len(f.Warnings()), 1, "warnings")
	})
}

func TestAGapIsAWarningEvenIfNothingDiffers(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		pass(time.Minute)
		c.gap(func() { c.shortLived(1, time.Millisecond) })
		pass(time.Minute)
		f.expect()
		testkit.Equal(t, f.stats().Gaps, 1, "gaps")
		testkit.Equal(t, len(f.Log.Lines("level=WARN msg=\""+logGap)), 1, "warnings")
	})
}

func TestAnIdleStreamWhosePositionExpiresHasNoGapsAtScale(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Events)
		c.Put(simapi.Events, "shop/a")
		f := follow(c, objectOptions{Resources: []string{"events"}})
		f.Promise = time.Hour
		c.Put(simapi.Events, "shop/b")
		for range 40 {
			pass(5 * time.Minute)
			c.expireHistory()
		}
		testkit.Equal(t, f.stats().Relists > 10, true, "its renewals needed lists")
		testkit.Equal(t, f.stats().Gaps, 0, "gaps")
		testkit.Equal(t, f.Warnings(), nil, "warnings")
	})
}

func TestAHealerReadsAheadOfASlowClient(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{}, func(t tb, c *cluster, h *healed) {
		c.put("shop/newest")
		w, err := h.open(metav1.ListOptions{ResourceVersion: h.listed(), TimeoutSeconds: new(int64(60))})
		holds(t, err)
		defer w.Stop()
		for range 10 {
			c.shortLived(5, 41*time.Second)
			c.expireHistory()
		}
		if all := h.healer.Status(); len(all) != 1 || all[0].Live || all[0].Lag < 6*time.Minute {
			t.Errorf("status = %+v, want one watch that lags", all)
		}
		testkit.Equal(t, h.livez(), http.StatusOK, "/livez")

		events := 0
		for range w.ResultChan() { // It ends, since its timeout has passed.
			events++
			time.Sleep(time.Second)
		}
		testkit.Equal(t, events, 10*11, "events")
	})
}

func TestAGapWhileTheHandlerIsSlowCostsNoLaterHistory(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		f, delay := startSlow(c, podOptions{}, time.Hour)
		f.awaitSync(time.Second)
		c.put("shop/first")
		pass(time.Minute)
		c.gap(func() { c.put("shop/missed") })
		pass(time.Minute)
		c.shortLived(1, time.Minute)
		c.expireHistory()
		delay.Store(0)
		pass(time.Minute)
		f.expect("ADDED shop/first", "ADDED shop/missed inferred", "ADDED shop/job-1", "DELETED shop/job-1", "ADDED shop/newest")
		testkit.Equal(t, f.stats().Gaps, 1, "gaps")
	})
}

// Reading ahead starts and stops again and again, at any place in a response, and meets failures.
func TestAHandlerOfChangingSpeedLosesAndRepeatsNothing(t *testing.T) {
	failures := []faults.Fault{
		faults.Reset(), faults.Cut(100), faults.Truncate(100), faults.CleanClose(), faults.Garbage(), faults.DeadConnection(),
		faults.Status(http.StatusServiceUnavailable), faults.Throttle(2 * time.Second), faults.ErrorEvent(http.StatusInternalServerError),
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c := newCluster(t, faults.Options{})
			c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = rapid.Bool().Draw(t, "paged"), 7 })
			c.putMany(20)
			var f *run
			var delay *atomic.Int64
			if rapid.Bool().Draw(t, "json") {
				f, delay = startSlow(c, objectOptions{}, 700*time.Millisecond)
			} else {
				f, delay = startSlow(c, podOptions{}, 700*time.Millisecond)
			}
			pass(2 * time.Second)
			f.before = len(c.Written(f.resource, f.selection))
			for range 30 {
				switch rapid.IntRange(0, 4).Draw(t, "step") {
				case 0:
					delay.Store(int64(rapid.SampledFrom([]time.Duration{0, 150 * time.Millisecond, time.Second, 40 * time.Second}).Draw(t, "handler")))
				case 1:
					c.proxy.Inject(rapid.SampledFrom(failures).Draw(t, "fault"), faults.Watches(), faults.Once())
				case 2:
					c.Together(simapi.Pods, []string{"shop/x", "shop/y", "shop/z"}, nil)
				default:
					c.shuffle()
				}
				pass(rapid.SampledFrom([]time.Duration{0, 300 * time.Millisecond, 3 * time.Second, time.Minute}).Draw(t, "pause"))
			}
			delay.Store(0)
			f.settles(10*time.Minute, check.Lossless)
		})
	})
}
