package simtest_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// staysIdle checks the price of a time in which nothing is written.
func (r *run) staysIdle(d time.Duration) {
	r.c.t.Helper()
	pass(5 * time.Second)
	from := time.Now()
	r.staysLive(d)
	r.c.keptTheBudget(from)
	r.costsLikeInformers(from, d)
	testkit.Equal(r.c.t, relistsOf(r.watcher.Stats()), 0, "relists")
}

// costsLikeInformers counts all requests of a period. On average, an informer renews
// its watch every seven and a half minutes.
func (r *run) costsLikeInformers(from time.Time, d time.Duration) {
	r.c.t.Helper()
	all := r.c.received(from, func(r simapi.Request) bool { return r.At.Sub(from) < d })
	got, informers := float64(len(all))/d.Minutes(), float64(len(r.watcher.Status()))/7.5
	r.c.t.Logf("%.1f requests a minute, where informers make %.1f", got, informers)
	if got > informers+40 {
		r.c.t.Errorf("that is more than 40 above them")
	}
}

func TestIdleStreamsShareOneBudgetAtScale(t *testing.T) {
	sizes := []size{{1, 1}, {1, 10}, {10, 1}, {1, 11}, {11, 1}, {1, 200}, {18, 4}}
	eachSize(t, sizes, func(_ tb, c *cluster, s size) { followMany(c, s.install(c)).staysIdle(25 * time.Minute) })
}

func TestShortWatchesThatEndALittleLateStayWithinTheBudget(t *testing.T) {
	eachSize(t, []size{{1, 10}}, func(_ tb, c *cluster, s size) {
		c.inject(faults.Latency(20 * time.Millisecond))
		followMany(c, s.install(c)).staysIdle(3 * time.Minute)
	})
}

// A watch's first bookmark needs a version read of its resource, on its connection.
func TestWithMoreResourcesThanTheBudgetCanReadTheBoundsGrowAndTheRequestsDoNotAtScale(t *testing.T) {
	eachSize(t, large([]size{{40, 1}}, size{20, 10}), func(_ tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		r.Promise = check.LongestWatch
		r.staysIdle(25 * time.Minute)
	})
}

// Routine audits do not wait for the budget. The watches last longer than an informer's instead.
func TestLongWatchesPayForRoutineAudits(t *testing.T) {
	eachSize(t, large([]size{{1, 20}}, size{1, 200}, size{1, 2000}), func(t tb, c *cluster, s size) {
		c.config = c.Config() // The proxy would take most of the test's time.
		r := followMany(c, s.install(c))
		from := time.Now().Add(time.Second)
		r.staysLive(71 * time.Minute)
		for i := range time.Duration(7) {
			r.costsLikeInformers(from.Add(i*10*time.Minute), 10*time.Minute)
		}
		if audits := r.stats().Audits; audits < uint64(s.streams()) {
			t.Errorf("only %d audits", audits)
		}
	})
}

func TestIdleStreamsWithoutBookmarksShareOneBudget(t *testing.T) {
	for name, edit := range map[string]func(*simapi.Behavior){
		"an old server":                func(b *simapi.Behavior) { b.OldServer = true },
		"a version that never changes": func(b *simapi.Behavior) { b.LeaseRenewals = false },
	} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, large([]size{{1, 1}, {1, 11}}, size{10, 1}, size{2, 100}), func(_ tb, c *cluster, s size) {
				c.Set(edit)
				r := followMany(c, s.install(c))
				if s.streams() > 10 {
					r.Promise = check.LongestWatch
				}
				r.staysIdle(25 * time.Minute)
			})
		})
	}
}

func TestWatchersAndAHealerOfOneClusterShareOneBudgetAtScale(t *testing.T) {
	// Each user alone has few enough streams for short watches.
	eachSize(t, []size{{4, 2}, {4, 10}}, func(t tb, c *cluster, s size) {
		all, shared := s.install(c), sharedCluster(c)
		var runs []*run
		for _, resource := range all.Resources[1:] {
			f := startOn(c, shared, objectOptions{Resources: []string{resource}, Namespaces: all.Namespaces})
			f.Promise = check.Promised(0, s.streams())
			f.awaitSync(time.Minute)
			runs = append(runs, f.run)
		}
		healer, err := shared.NewHealer(steadywatch.HealOptions{Logger: slog.New(slog.DiscardHandler)})
		testkit.Must(t, err)
		t.Cleanup(func() { holds(t, healer.Close()) })
		for _, namespace := range all.Namespaces {
			client := dynamic.NewForConfigOrDie(healer.Config()).Resource(nthResource(0).GVR()).Namespace(namespace)
			list, err := client.List(t.Context(), metav1.ListOptions{})
			testkit.Must(t, err)
			w, err := client.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion(), TimeoutSeconds: new(int64(3600))})
			testkit.Must(t, err)
			t.Cleanup(w.Stop)
		}

		pass(5 * time.Second)
		from := time.Now()
		runs[0].staysLive(25 * time.Minute)
		c.keptTheBudget(from)
		testkit.Equal(t, len(healer.Status()), s.namespaces, "the Healer's streams")
		for _, status := range healer.Status() {
			if bound := check.Promised(0, s.streams()); !status.Live || status.MaxSilence > bound || time.Since(status.LastProof) > status.MaxSilence {
				t.Errorf("want a live stream with a bound of %v: %+v", bound, status)
			}
		}
	})
}

func TestABusyStreamIsNotRenewedEarlyAtScale(t *testing.T) {
	for _, setting := range []time.Duration{0, 30 * time.Second} {
		t.Run(fmt.Sprint("MaxSilence ", setting), func(t *testing.T) {
			eachSize(t, large([]size{{1, 1}, {1, 12}}, size{1, 10}, size{1, 100}), func(t tb, c *cluster, s size) {
				opts := s.install(c)
				opts.MaxSilence = setting
				r := followMany(c, opts)
				write := func(d time.Duration) {
					for range d / (5 * time.Second) {
						c.Put(nthResource(0), nthNamespace(0)+"/busy")
						pass(5 * time.Second)
					}
				}
				pass(2 * time.Minute) // It was quiet at first.
				write(time.Minute)
				from := time.Now()
				write(24 * time.Minute)
				renewals := c.received(from, func(r simapi.Request) bool { return isPlainWatch(r) && r.Namespace == nthNamespace(0) })
				if len(renewals) > 3 {
					t.Errorf("%d watches in 24 minutes", len(renewals))
				}
				r.settles(time.Second, check.Lossless)
			})
		})
	}
}

func TestQuietStreamsBesideManyBusyOnesKeepTheShortBound(t *testing.T) {
	eachSize(t, []size{{1, 30}}, func(t tb, c *cluster, s size) {
		r := followMany(c, s.install(c))
		for range 60 {
			for i := 5; i < s.namespaces; i++ {
				c.Put(nthResource(0), nthNamespace(i)+"/busy")
			}
			pass(5 * time.Second)
		}
		for _, status := range r.watcher.Status() {
			testkit.Equal(t, status.MaxSilence, maxSilence, status.Name)
		}
	})
}

func TestAMaxSilenceOf90SecondsOrMoreMakesNoShortWatches(t *testing.T) {
	for _, setting := range []time.Duration{90 * time.Second, 5 * time.Minute} {
		t.Run(setting.String(), func(t *testing.T) {
			eachSize(t, []size{{1, 1}, {1, 15}}, func(t tb, c *cluster, s size) {
				opts := s.install(c)
				opts.MaxSilence = setting
				r, from := followMany(c, opts), time.Now().Add(time.Second)
				r.staysIdle(24 * time.Minute)
				if watches := len(c.received(from, isPlainWatch)); watches > 3*s.streams() {
					t.Errorf("%d watches in 24 minutes", watches)
				}
			})
		})
	}
}

func TestIdleEventsDoNotMakeStorageReplayItsHistory(t *testing.T) {
	eachSize(t, []size{{1, 1}, {1, 20}}, func(t tb, c *cluster, s size) {
		c.Install(simapi.Events)
		opts := s.install(c)
		opts.Resources = []string{"events"}
		r := followMany(c, opts)
		r.Promise = check.LongestWatch
		from := time.Now().Add(5 * time.Second)

		// The server compacts etcd every five minutes.
		const writes, periods = 300, 8
		for range periods {
			for range 10 {
				c.putElsewhere(writes / 10)
				pass(30 * time.Second)
			}
			c.Compact()
		}
		t.Logf("%d revisions replayed for each stream, of %d", c.Replayed()/int64(s.namespaces), writes*periods)
		if each := c.Replayed() / int64(s.namespaces); each > writes*periods/2 {
			t.Errorf("that is too many")
		}
		c.keptTheBudget(from)
		c.Put(simapi.Events, nthNamespace(0)+"/first")
		r.expect("ADDED team-0/first")
		testkit.Equal(t, r.Warnings(), nil, "warnings")
	})
}
