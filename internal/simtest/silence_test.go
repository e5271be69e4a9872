package simtest_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// atEachMoment runs a test several times, so that its fault meets the streams at
// different points of their watches, bookmarks and version reads.
func atEachMoment(r *run, test func()) {
	for _, wait := range []time.Duration{time.Second, 3*time.Minute + 19*time.Second, 4*time.Minute + 41*time.Second} {
		pass(wait)
		test()
		within(r.c.t, check.LongestWatch+recovery, "all streams are live again", r.live)
	}
}

// reports waits until so many streams are not live, each with a cause.
func (r *run) reports(streams int, limit time.Duration) {
	r.c.t.Helper()
	from := time.Now()
	for len(r.notLive()) < streams && time.Since(from) < limit {
		pass(time.Second)
	}
	failing := r.notLive()
	if len(failing) != streams {
		r.c.t.Fatalf("%d streams are not live after %v, want %d", len(failing), time.Since(from), streams)
	}
	for _, s := range failing {
		if s.Err == nil {
			r.c.t.Fatalf("%s is not live, and gives no cause", s.Name)
		}
	}
}

func TestStatusGivesTheBoundOfEachStreamAtScale(t *testing.T) {
	for _, setting := range []time.Duration{0, 30 * time.Second, 90 * time.Second, 5 * time.Minute} {
		t.Run(fmt.Sprint("MaxSilence ", setting), func(t *testing.T) {
			eachSize(t, []size{{1, 1}, {5, 2}, {1, 11}, {11, 3}}, func(t tb, c *cluster, s size) {
				opts := s.install(c)
				opts.MaxSilence = setting
				r := followMany(c, opts)
				r.staysLive(3 * time.Minute)
				for _, status := range r.watcher.Status() {
					testkit.Equal(t, status.MaxSilence, check.Promised(setting, s.streams()), status.Name)
				}
			})
		})
	}
}

func TestADeadConnectionIsFoundIn10Seconds(t *testing.T) {
	eachSize(t, large([]size{{1, 1}, {1, 11}}, size{1, 100}), func(t tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		atEachMoment(r, func() {
			c.inject(faults.DeadConnection())
			want := len(r.Delivered()) + s.namespaces
			for i := range s.namespaces {
				c.Put(nthResource(0), nthNamespace(i)+"/changed")
			}
			within(t, 10*time.Second, "each stream has its change, by a new connection", func() bool { return len(r.Delivered()) == want })
		})
	})
}

// A gateway answers the pings, so only a request shows that the server is frozen.
func TestAFrozenServerIsFoundIn30Seconds(t *testing.T) {
	for name, old := range map[string]bool{"with bookmarks": false, "without": true} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, large([]size{{1, 1}, {1, 11}}, size{10, 1}, size{20, 2}, size{1, 200}), func(_ tb, c *cluster, s size) {
				c.Set(func(b *simapi.Behavior) { b.OldServer = old })
				r := followMany(c, s.install(c))
				if old && s.streams() > 10 {
					r.Promise = check.LongestWatch
				}
				atEachMoment(r, func() {
					requests, watches := c.proxy.Inject(faults.NoHeaders()), c.inject(faults.Stall())
					r.reports(s.streams(), 30*time.Second)
					requests.Lift()
					watches.Lift()
				})
			})
		})
	}
}

// The other connections still bring proof, so it is not the whole cluster that is silent.
func TestOneFrozenServerOfSeveralIsFoundIn30Seconds(t *testing.T) {
	eachSize(t, []size{{1, 100}}, func(t tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		pass(3 * time.Minute)
		requests := c.proxy.Requests()
		watch := requests[slices.IndexFunc(requests, func(r faults.Request) bool { return r.Verb == faults.VerbWatch && r.End.IsZero() })]
		c.inject(faults.FrozenBackend(), faults.Matching(func(r faults.Request) bool { return r.Connection == watch.Connection }))
		c.Put(nthResource(0), watch.Namespace+"/new")
		within(t, 30*time.Second, "the stream is not live, or has the change", func() bool { return !r.live() || check.NetDifference(r.history()) == nil })
		r.settles(recovery, check.Lossless)
	})
}

func TestOneStalledStreamIsFoundWithinItsBound(t *testing.T) {
	for _, setting := range []time.Duration{0, 30 * time.Second, 90 * time.Second, 5 * time.Minute} {
		t.Run(fmt.Sprint("MaxSilence ", setting), func(t *testing.T) {
			eachSize(t, large([]size{{1, 1}, {1, 11}}, size{1, 10}, size{1, 100}), func(_ tb, c *cluster, s size) {
				opts := s.install(c)
				opts.MaxSilence = setting
				r := followMany(c, opts)
				atEachMoment(r, func() {
					stall := c.inject(faults.Stall(), faults.Watches(), faults.Namespace(nthNamespace(0)))
					c.Put(nthResource(0), nthNamespace(0)+"/changed")
					r.reports(1, check.Promised(setting, s.streams()))
					stall.Lift()
				})
				r.settles(recovery, check.Converged)
			})
		})
	}
}

func TestAStalledWatchIsReplacedWithinItsBound(t *testing.T) {
	eachSize(t, large([]size{{1, 10}, {1, 11}}, size{1, 200}), func(t tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		atEachMoment(r, func() {
			c.inject(faults.Stall(), faults.Watches(), faults.Namespace(nthNamespace(0)), faults.Once())
			c.Put(nthResource(0), nthNamespace(0)+"/changed")
			within(t, check.Promised(0, s.streams())+2*time.Second, "the change arrives", func() bool { return check.NetDifference(r.history()) == nil })
		})
		r.settles(recovery, check.Lossless)
	})
}

// Version reads still get answers. Past the budget the bounds grow, and the requests do not.
func TestAllStreamsStalledAreFoundWithinTheBoundsThatTheyGive(t *testing.T) {
	eachSize(t, large([]size{{1, 10}, {1, 40}}, size{1, 200}), func(t tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		pass(3 * time.Minute)
		if s.streams() > 10 {
			r.Promise = check.LongestWatch
		}
		from := time.Now()
		stall := c.inject(faults.Stall(), faults.Watches())
		r.reports(s.streams(), max(r.Promise, maxSilence))
		for _, status := range r.watcher.Status() {
			testkit.Equal(t, status.LastProof.After(from), false, "a proof during the stall of", status.Name)
		}
		stall.Lift()
		c.Put(nthResource(0), nthNamespace(0)+"/changed")
		r.settles(recovery, check.Converged)
	})
}

func TestAStalledStreamWithoutBookmarksIsFoundWhenItsWatchShouldEnd(t *testing.T) {
	eachSize(t, []size{{1, 20}}, func(_ tb, c *cluster, s size) {
		c.Set(func(b *simapi.Behavior) { b.OldServer = true })
		r := followMany(c, s.install(c))
		r.Promise = check.LongestWatch
		r.staysLive(5 * time.Minute)
		c.inject(faults.Stall(), faults.Watches(), faults.Namespace(nthNamespace(0)))
		i := slices.IndexFunc(r.watcher.Status(), func(s steadywatch.Status) bool { return s.Namespace == nthNamespace(0) })
		r.reports(1, r.watcher.Status()[i].MaxSilence)
	})
}

// Such a server sends no bookmarks for a quiet resource, as for Events. But it has a watch cache.
func TestFewStreamsOfAnOldServerKeepTheShortBound(t *testing.T) {
	eachSize(t, []size{{1, 1}, {3, 3}}, func(_ tb, c *cluster, s size) {
		c.Set(func(b *simapi.Behavior) { b.OldServer = true })
		r := followMany(c, s.install(c))
		for range 20 {
			c.putElsewhere(50)
			r.staysLive(30 * time.Second)
		}
		c.inject(faults.Stall(), faults.Watches(), faults.Resource(nthResource(0).Plural), faults.Namespace(nthNamespace(0)))
		r.reports(1, maxSilence)
	})
}

// The first watch of each waits for the first lists of all the others.
func TestThousandsOfStreamsStartWithoutAWarning(t *testing.T) {
	eachSize(t, large(nil, size{1, 2000}), func(t tb, c *cluster, s size) {
		c.config = c.Config() // The proxy would take most of the test's time.
		r := followMany(c, s.install(c))
		r.staysLive(time.Minute)
		testkit.Equal(t, len(r.Warnings()), 0, "warnings")
	})
}

// That is how a server looks whose etcd is frozen. To end all watches would only add to its load.
func TestAServerThatFailsOnlyListsIsNotCalledFrozen(t *testing.T) {
	eachSize(t, []size{{1, 11}}, func(_ tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		pass(2 * time.Minute)
		c.inject(faults.NoHeaders(), faults.Lists())
		from := time.Now()
		r.staysLive(5 * time.Minute)
		c.keptTheBudget(from)
	})
}

func TestAGatewayThatSendsOnlyHeadersIsNoProofOfLife(t *testing.T) {
	eachSize(t, []size{{1, 11}}, func(_ tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		pass(2 * time.Minute)
		c.inject(faults.Stall())
		r.reports(s.streams(), 30*time.Second)
	})
}

func TestALongWatchThatABusyServerBeginsLateIsNotStalled(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		// Events get no bookmark just before the end.
		c.Install(simapi.Events)
		c.refuse(func(r simapi.Request) error {
			if isPlainWatch(r) {
				time.Sleep(8 * time.Second) // In a queue of the server's flow control.
			}
			return nil
		})
		f := follow(c, objectOptions{Resources: []string{"events"}})
		f.Promise = check.LongestWatch
		pass(time.Second)
		f.staysLive(13 * time.Minute)
	})
}

func TestCatchingUpDoesNotHideTheSilenceBeforeIt(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		opts := podOptions{Store: newStore()}
		_ = follow(c, opts).Stop()
		c.inject(faults.Latency(9500*time.Millisecond), faults.Lists(), faults.Once())
		f := start(c, opts, nil)
		pass(recovery)
		testkit.Equal(t, f.live(), true, "live")
		holds(t, f.Loud())
	})
}

func TestStalledWatchesGiveTheListAfterThemNoLongerDeadline(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		stall := c.inject(faults.NoHeaders(), faults.Interrupt())
		pass(3 * time.Minute)
		c.gap(func() { c.put("shop/a") })
		c.inject(faults.Stall(), faults.StreamingLists(), faults.Once())
		stall.Lift()
		within(t, time.Minute, "it has caught up", f.caughtUp)
	})
}
