package simtest_test

import (
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// staysNotLive lets time go by, in which so many streams must not be live.
func (r *run) staysNotLive(streams int, d time.Duration) {
	r.c.t.Helper()
	for from := time.Now(); time.Since(from) < d; pass(time.Second) {
		if got := len(r.notLive()); got != streams {
			r.c.t.Fatalf("%d streams are not live after %v, want %d", got, time.Since(from), streams)
		}
	}
}

// allowLargerBounds checks the bounds of a healthy time, and then allows them to grow:
// after a fault, many streams are without bookmarks at once.
func (r *run) allowLargerBounds(s size) {
	r.c.t.Helper()
	pass(2 * time.Minute)
	holds(r.c.t, r.Loud())
	if s.streams() > 10 {
		r.Promise = check.LongestWatch
	}
}

func TestAStuckWatchCacheIsFoundIn2MinutesAtScale(t *testing.T) {
	// From 1.31 to 1.33, streaming lists are mostly off.
	for name, paged := range map[string]bool{"streaming": false, "paged": true} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, large([]size{{1, 1}, {10, 1}, {1, 11}}, size{20, 2}, size{1, 200}), func(t tb, c *cluster, s size) {
				c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = paged })
				r := followMany(c, s.install(c))
				r.allowLargerBounds(s)
				atEachMoment(r, func() {
					c.Set(func(b *simapi.Behavior) { b.StuckCaches = []string{nthResource(0).Plural} })
					c.Put(nthResource(0), nthNamespace(0)+"/changed")
					r.reports(s.namespaces, 2*time.Minute)
					testkit.Mentions(t, r.notLive()[0].Err, "cache")
					r.staysNotLive(s.namespaces, 3*time.Minute)
					c.Set(func(b *simapi.Behavior) { b.StuckCaches = nil })
					r.settles(recovery, check.Converged)
				})
			})
		})
	}
}

func TestAnOldServerIsNeverCalledStuck(t *testing.T) {
	for name, oldEtcd := range map[string]bool{"an old release": false, "an old etcd": true} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, []size{{1, 1}, {3, 4}}, func(_ tb, c *cluster, s size) {
				c.Set(func(b *simapi.Behavior) { b.OldServer, b.OldEtcd = true, oldEtcd })
				r := followMany(c, s.install(c))
				if s.streams() > 10 {
					r.Promise = check.LongestWatch
				}
				// A write brings the cache up to date for a moment, as on a new server.
				for range 60 {
					c.Put(nthResource(0), nthNamespace(0)+"/busy")
					pass(time.Second)
				}
				r.staysLive(5 * time.Minute)
				c.inject(faults.Latency(3100*time.Millisecond), faults.Lists())
				r.staysLive(10 * time.Minute)
			})
		})
	}
}

func TestASlowServerIsNotCalledStuck(t *testing.T) {
	eachSize(t, []size{{1, 1}, {3, 4}}, func(_ tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		c.inject(faults.Latency(3100*time.Millisecond), faults.Lists())
		r.staysLive(20 * time.Minute)
	})
}

func TestARestoreUnderARunningServerIsFoundIn2MinutesAtScale(t *testing.T) {
	for name, edit := range map[string]func(*objectOptions, *simapi.Behavior){
		"some namespaces": func(*objectOptions, *simapi.Behavior) {},
		"all namespaces":  func(o *objectOptions, _ *simapi.Behavior) { o.Namespaces = nil },
		"an old server":   func(_ *objectOptions, b *simapi.Behavior) { b.OldServer = true },
	} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, large([]size{{1, 1}, {2, 6}}, size{10, 1}, size{2, 50}), func(_ tb, c *cluster, s size) {
				opts := s.install(c)
				c.Set(func(b *simapi.Behavior) { edit(&opts, b) })
				r := followMany(c, opts)
				if name == "an old server" {
					if s.streams() > 10 {
						r.Promise = check.LongestWatch
					}
					pass(8 * time.Minute) // It takes more reads to learn how such a server works.
				}
				backup := c.Snapshot()
				for range 200 { // With only the server's own writes, storage needs half an hour to pass these.
					c.Put(nthResource(0), nthNamespace(0)+"/lost")
				}
				r.allowLargerBounds(s)
				c.RestoreStorage(backup)
				c.Put(nthResource(0), nthNamespace(0)+"/after")
				within(c.t, 2*time.Minute, "a stream is not live", func() bool { return !r.live() })
				pass(time.Minute)
				for range 60 {
					if pass(5 * time.Second); r.live() {
						c.t.Fatalf("live again, though the server's watches still get no change")
					}
				}

				c.Restart()
				r.settles(10*time.Minute, check.NetDifference)
			})
		})
	}
}

func TestACacheThatOnlyWritesMoveIsNotCalledStuck(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.LeaseRenewals, b.NoProgress = true, true })
		pass(time.Minute)
		r := start(c, podOptions{}, nil).run
		r.awaitSync(maxSilence)
		pass(time.Second)
		r.staysLive(10 * time.Minute)
	})
}

func TestAPathThatRefusesEveryVersionIsNoRestore(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		c.inject(faults.VersionTooLarge(), faults.Lists())
		pass(time.Second)
		f.staysLive(5 * time.Minute)
	})
}
