package simtest_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// reconnects breaks the watch in each way, one after another, under writes.
func reconnects(c *cluster) {
	for _, fault := range breaks {
		c.inject(fault, faults.Once(), faults.Interrupt())
		c.shuffle()
		pass(maxSilence)
	}
}

// relists makes the server lose its history a few times, under writes.
func relists(c *cluster) {
	for range 3 {
		c.gap(func() { c.churn(time.Second) })
		c.churn(maxSilence)
	}
}

func TestComplete(t *testing.T) {
	eachRepresentation(t, func(_ tb, c *cluster, start func() *run) {
		r := start()
		r.awaitSync(time.Second)
		reconnects(c)
		r.settles(recovery, check.EveryChange)
		relists(c)
		r.settles(recovery, check.NetDifference)
	})
}

func TestOrdered(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{})
		reconnects(c)
		c.inject(faults.Cut(300), faults.Lists(), faults.StreamingLists(), faults.Times(2))
		relists(c)
		f.settles(recovery, check.Ordered)
	})
}

func TestOnce(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		c.put("shop/still", "shop/quiet", "bank/calm")
		c.inject(faults.Cut(200), faults.Lists(), faults.StreamingLists(), faults.Times(2))
		f := follow(c, podOptions{})
		reconnects(c)
		relists(c)
		f.settles(recovery, check.Once)
	})
}

func TestTruthful(t *testing.T) {
	const length = 2 * time.Minute
	during := faults.For(length)
	inLists := func(fault faults.Fault) func(*cluster) {
		return func(c *cluster) { c.inject(fault, faults.Lists(), faults.StreamingLists(), during) }
	}
	inDiscovery := func(fault faults.Fault) func(*cluster) {
		return func(c *cluster) {
			c.inject(faults.NotFound(), faults.Resource("widgets"), during) // sends the stream there
			c.inject(fault, during)
		}
	}
	for name, mislead := range map[string]func(*cluster){
		"a list that is cut":     inLists(faults.Cut(400)),
		"a list that ends early": inLists(faults.Truncate(400)),
		"an empty answer":        inLists(faults.EmptyBody()),
		"a refusal":              inLists(faults.Status(403)),
		"a 404":                  inLists(faults.Status(404)),
		"stale discovery":        inDiscovery(faults.StaleDiscovery()),
		"failing discovery":      inDiscovery(faults.FailingDiscovery()),
		"a first page alone": func(c *cluster) {
			c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
			c.inject(faults.ExpiredContinue(), during)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachWayToList(t, func(t tb, c *cluster) {
				c.Set(func(b *simapi.Behavior) { b.MaxPage = 5 })
				c.Install(simapi.Widgets)
				for i := range 10 {
					c.Put(simapi.Widgets, fmt.Sprint("shop/w", i))
				}
				f := follow(c, objectOptions{Resources: []string{"widgets"}})
				f.of(simapi.Widgets, simapi.Selection{})
				mislead(c)
				c.gap(func() { c.Put(simapi.Widgets, "shop/w0") })
				pass(length)
				f.settles(recovery, check.Truthful)
				testkit.Equal(t, f.stats().Events[steadywatch.Deleted], 0, "deletions")
			})
		})
	}
}

// outages are the faults under which no request succeeds.
var outages = []faults.Fault{
	faults.Refuse(), faults.Reset(), faults.ResetStream(), faults.CleanClose(), faults.EmptyBody(),
	faults.NoHeaders(), faults.Stall(), faults.Garbage(), faults.ErrorEvent(500), faults.ErrorEvent(410),
	faults.Status(400), faults.Status(401), faults.Status(403), faults.NotFound(), faults.Status(405),
	faults.Status(406), faults.Status(410), faults.Status(422), faults.Status(429), faults.Status(500), faults.Status(504),
}

// eachOutage puts a live stream through an outage of each kind, and calls during,
// if it is not nil, at its end, and after once the stream has had time to recover.
func eachOutage(t *testing.T, length time.Duration, during func(tb, *run), after func(tb, *run, check.Timeline)) {
	t.Helper()
	for _, fault := range outages {
		simulateAs(t, fault.String(), func(t tb, c *cluster) {
			c.put("shop/still")
			f := follow(c, podOptions{})
			pass(maxSilence + 3*time.Second)
			outage := check.Outage{From: time.Now(), To: time.Now().Add(length)}
			in := c.inject(fault, faults.Interrupt())
			c.churn(length)
			if during != nil {
				during(t, f.run)
			}
			in.Lift()
			pass(recovery)
			after(t, f.run, f.Timeline(outage))
		})
	}
}

func TestLoud(t *testing.T) {
	eachOutage(t, 2*time.Minute, func(t tb, r *run) {
		testkit.Equal(t, len(r.Warnings()) > 0, true, "it is logged")
		testkit.Equal(t, r.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")
		testkit.Equal(t, r.probe("/livez"), http.StatusOK, "/livez")
	}, func(t tb, r *run, line check.Timeline) {
		holds(t, check.Loud(line))
		holds(t, r.status().Err)
		testkit.Equal(t, r.probe("/readyz"), http.StatusOK, "/readyz")
		testkit.Equal(t, len(r.Log.Lines()) > len(r.Warnings()), true, "the end is logged")
	})
}

func TestPersistent(t *testing.T) {
	eachOutage(t, 5*time.Minute, nil, func(t tb, r *run, line check.Timeline) {
		holds(t, check.Persistent(line, 2*maxSilence))
		holds(t, check.Converged(r.history()))
	})
}

func TestPolite(t *testing.T) {
	t.Run("whatever the answer", func(t *testing.T) {
		eachOutage(t, 3*time.Minute, nil, func(t tb, r *run, _ check.Timeline) {
			notFound := func(r faults.Request) bool { return r.Status == http.StatusNotFound }
			if !slices.ContainsFunc(r.c.proxy.Requests(), notFound) {
				holds(t, check.Polite(r.c.asked()))
				return
			}
			// A missing resource must be found within 3 s of being served, which takes
			// a list and discovery each time. So the two have a budget each.
			holds(t, check.Polite(r.c.asked(faults.VerbDiscovery)))
			holds(t, check.Polite(r.c.asked(faults.VerbList)))
		})
	})
	t.Run("when idle", func(t *testing.T) {
		eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
			const period = 20 * time.Minute
			r := start()
			r.awaitSync(time.Second)
			before, since := len(c.asked()), r.status().Since
			pass(period)
			holds(t, check.PoliteWhenIdle(c.asked()[before:], period, maxSilence))
			testkit.Equal(t, r.Warnings(), nil, "warnings")
			testkit.Equal(t, r.stats().Relists, 0, "relists")
			testkit.Equal(t, r.status().Since, since, "Since")
			c.put("shop/first")
			r.expect("ADDED shop/first")
		})
	})
	simulateAs(t, "with jitter", func(t tb, c *cluster) {
		follow(c, podOptions{Namespaces: []string{"a", "b", "c", "d", "e"}})
		c.inject(faults.Status(503), faults.Interrupt())
		pass(time.Minute)
		before := len(c.asked())
		pass(5 * time.Minute)
		retries, moments := c.asked()[before:], map[time.Time]bool{}
		for _, r := range retries {
			moments[r.At] = true
		}
		if len(moments) <= len(retries)/2 {
			t.Errorf("%d retries came at only %d moments", len(retries), len(moments))
		}
	})
}

func TestALongOutageDoesNotFloodTheLog(t *testing.T) {
	for _, fault := range []faults.Fault{faults.Refuse(), faults.Status(503), faults.EmptyBody(), faults.Stall()} {
		simulateAs(t, fault.String(), func(t tb, c *cluster) {
			f := follow(c, podOptions{})
			c.inject(fault, faults.Interrupt())
			pass(20 * time.Minute)
			if lines := len(f.Log.Lines()); lines == 0 || lines > 10 {
				t.Errorf("%d lines in twenty minutes", lines)
			}
		})
	}
}

func TestAHealthyPeriodResetsTheBackoff(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{})
		c.inject(faults.Status(503), faults.For(10*time.Minute), faults.Interrupt())
		pass(10*time.Minute + recovery)
		c.inject(faults.Status(503), faults.Once(), faults.Interrupt())
		pass(time.Millisecond)
		c.shuffle()
		f.settles(2*time.Second, check.Lossless)
	})
}

// The heap is the whole process's, so this test must not run beside others.
func TestBounded(t *testing.T) {
	const (
		objects, rounds = 200, 3
		bodySize        = 8 << 10   // 1.6 MiB a round
		slack           = 512 << 10 // what may be in flight
	)
	simulate(t, func(t tb, c *cluster) {
		var handled atomic.Int32
		// The proxy is left out, since its buffers would count.
		w, err := steadywatch.New(c.Config(), podOptions{Resources: []string{"pods"}, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		go w.Run(t.Context(), func(_ context.Context, e podEvent) error { //nolint:errcheck // cancelled when the test ends
			handled.Add(1)
			time.Sleep(100 * time.Millisecond)
			return e.Err
		})
		pass(time.Second)

		// All is written before the first sample, so that only the client can grow.
		c.Set(func(b *simapi.Behavior) { b.MuteWatches = true })
		for i := range objects {
			c.Put(simapi.Pods, fmt.Sprint("shop/pod-", i), `{"metadata":{"annotations":{"a":"`+strings.Repeat("x", bodySize)+`"}}}`)
		}
		for i := range objects * (rounds - 1) {
			c.put(fmt.Sprint("shop/pod-", i%objects))
		}
		var samples []check.Heap
		measure := func() {
			samples = append(samples, check.Heap{Objects: w.Status()[0].Objects, Bytes: liveHeap()})
		}
		measure()
		c.Set(func(b *simapi.Behavior) { b.MuteWatches = false })
		for range 5 {
			pass(20 * time.Second)
			measure()
		}
		t.Logf("heap: %v", samples)
		testkit.Equal(t, handled.Load(), objects*rounds, "events")
		// What is read ahead takes little more than its size on the wire, and is freed.
		holds(t, check.Bounded(samples, 1<<10, slack+objects*rounds*bodySize))
		holds(t, check.Bounded([]check.Heap{samples[0], samples[len(samples)-1]}, 1<<10, slack))
	})
}
