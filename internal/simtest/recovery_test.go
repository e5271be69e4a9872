package simtest_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// restoreMany follows streams through a restore that undoes one write in each step'th of them. It
// returns when the server is back, and a function that reports whether all those writes are undone.
func restoreMany(c *cluster, s size, step, newWrites int) (undone func() bool) {
	r := followMany(c, s.install(c))
	r.Promise = check.LongestWatch
	backup, lost := c.Snapshot(), 0
	for i := 0; i < s.streams(); i += step {
		c.Put(nthResource(i%s.resources), nthNamespace(i/s.resources)+"/lost")
		lost++
	}
	pass(2 * time.Minute)
	want := len(r.Delivered()) + lost
	c.inject(faults.Refuse(), faults.For(time.Minute))
	pass(time.Second)
	c.Restore(backup)
	c.putElsewhere(newWrites)
	pass(59 * time.Second)
	return func() bool { return len(r.Delivered()) == want }
}

func TestManyStreamsRepairARestorePromptlyAndListAboutOnce(t *testing.T) {
	eachSize(t, []size{{1, 60}, {30, 1}}, func(t tb, c *cluster, s size) {
		undone := restoreMany(c, s, 1, 0)
		back := time.Now()
		within(t, 30*time.Second, "all lost writes are undone", undone)
		pass(time.Minute)
		lists := c.received(back, func(r simapi.Request) bool { return r.Lists() && !r.IsVersionRead() && r.Query.Get("limit") != "1" })
		if len(lists) > s.streams()*4/3 {
			t.Errorf("%d lists and audits", len(lists))
		}
	})
}

func TestOneAuditThatFindsARestoreStartsTheOthers(t *testing.T) {
	eachSize(t, []size{{1, 100}}, func(t tb, c *cluster, s size) {
		within(t, time.Minute, "all lost writes are undone", restoreMany(c, s, 2, 400))
	})
}

func TestALongOutageLeavesTheBudgetFreeForTheAudits(t *testing.T) {
	eachSize(t, []size{{1, 100}}, func(t tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		r.Promise = check.LongestWatch
		c.inject(faults.Refuse(), faults.For(6*time.Minute))
		pass(6 * time.Minute)
		back, before := time.Now(), r.stats().Audits
		pass(time.Minute)
		if reads := len(c.received(back, simapi.Request.IsVersionRead)); reads > 20 {
			t.Errorf("%d version reads in the first minute", reads)
		}
		if pass(time.Minute); r.stats().Audits < before+15 {
			t.Errorf("%d audits in two minutes", r.stats().Audits-before)
		}
	})
}

func TestRefusedStreamsDoNotHideARestoreUnderARunningServer(t *testing.T) {
	eachSize(t, []size{{1, 20}}, func(_ tb, c *cluster, s size) {
		forbidBut(c, func(namespace string) bool { return namespace == nthNamespace(0) })
		r := start(c, s.install(c), nil).run
		backup := c.Snapshot()
		for range 200 {
			c.Put(nthResource(0), nthNamespace(0)+"/lost")
		}
		pass(2 * time.Minute)
		c.RestoreStorage(backup)
		pass(3 * time.Minute)
		c.putElsewhere(400) // Now the versions show nothing, and the cache is still wrong.
		r.staysNotLive(s.streams(), 3*time.Minute)
	})
}

func TestQuietStreamsAuditAsOftenAsAsked(t *testing.T) {
	eachSize(t, []size{{1, 12}}, func(t tb, c *cluster, s size) {
		opts := s.install(c)
		opts.AuditEvery = time.Minute
		r := followMany(c, opts)
		pass(20 * time.Minute)
		testkit.Equal(t, min(r.stats().Audits/uint64(s.streams()), 18), 18, "audits of each stream")
	})
}

// An informer renews its watch at each cut.
func TestAGatewayThatEndsOldWatchesCostsLittleMoreThanItDoesAnInformer(t *testing.T) {
	const age, streams = 30 * time.Second, 20
	cuts := func(r *http.Request, next roundTrip) (*http.Response, error) {
		resp, err := next(r)
		if err == nil && isWatch(r) {
			body := resp.Body
			time.AfterFunc(age, func() { body.Close() })
		}
		return resp, err
	}
	simulateQuirks(t, age.String(), []quirk{cuts}, func(t tb, c *cluster) {
		opts := size{1, streams}.install(c)
		opts.Resources = []string{"pods"}
		r := followMany(c, opts)
		pass(3 * time.Minute)
		from := time.Now()
		r.staysLive(20 * age)
		if watches := len(c.received(from, isPlainWatch)); watches > 22*streams {
			t.Errorf("%d watches, where informers make %d", watches, 20*streams)
		}
	})
}

func TestStreamsRecoverPromptlyBesideManyThatAlwaysFail(t *testing.T) {
	const healthy = 20
	eachSize(t, []size{{1, 100}}, func(t tb, c *cluster, s size) {
		opts := s.install(c)
		broken := opts.Namespaces[healthy:]
		c.inject(faults.Status(http.StatusInternalServerError), faults.Matching(func(r faults.Request) bool { return slices.Contains(broken, r.Namespace) }))
		r := start(c, opts, nil).run
		r.Promise = check.LongestWatch
		pass(7 * time.Minute)
		c.inject(faults.Status(http.StatusServiceUnavailable), faults.For(3*time.Minute), faults.Interrupt())
		pass(3 * time.Minute)
		within(t, 30*time.Second, "the healthy streams are live", func() bool { return len(r.notLive()) == len(broken) })
	})
}

func TestAServerThatFreezesBeforeTheFirstWatchIsFoundIn30Seconds(t *testing.T) {
	eachSize(t, []size{{1, 12}}, func(_ tb, c *cluster, s size) {
		c.inject(faults.NoHeaders(), faults.Matching(func(r faults.Request) bool { return r.Verb == faults.VerbWatch && !r.IsStreamingList() }))
		r := followMany(c, s.install(c))
		c.proxy.Inject(faults.NoHeaders())
		r.reports(s.streams(), 30*time.Second)
	})
}

func TestASlowListGetsThrough(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		c.inject(faults.NoStreamingLists())
		c.inject(faults.Latency(longestListWait-time.Second), faults.Lists())
		f := start(c, podOptions{}, nil)
		within(t, 3*longestListWait, "the stream has caught up", f.caughtUp)
	})
}

func TestAListRecoversFromAStallOfAnyLength(t *testing.T) {
	for _, stall := range []time.Duration{160 * time.Second, 170 * time.Second, 200 * time.Second, time.Hour} {
		simulateAs(t, stall.String(), func(t tb, c *cluster) {
			c.put("shop/a")
			c.inject(faults.NoStreamingLists())
			c.inject(faults.Stall(), faults.Lists(), faults.For(stall))
			f := start(c, podOptions{}, nil)
			pass(stall)
			testkit.Equal(t, f.live(), false, "live in the stall")
			within(t, longestListWait+maxSilence, "the stream has caught up", f.caughtUp)
		})
	}
}
