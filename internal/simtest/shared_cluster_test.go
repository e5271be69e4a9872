package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func sharedCluster(c *cluster) *steadywatch.Cluster {
	shared, err := steadywatch.NewCluster(c.config, steadywatch.ClusterOptions{})
	holds(c.t, err)
	return shared
}

// startOn is like start, for a Watcher of a shared Cluster.
func startOn[T any](c *cluster, shared *steadywatch.Cluster, opts steadywatch.Options[T]) *follower[T] {
	f := prepare(c, opts)
	opts.Logger = slog.New(slog.NewTextHandler(&f.Log, nil))
	w, err := steadywatch.NewWatcher(shared, opts)
	holds(c.t, err)
	f.Watcher, f.watcher = w, w
	f.begin(nil)
	return f
}

func TestUsersOfAClusterShareOneConnectionAndDiscovery(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.inject(faults.Latency(100*time.Millisecond), faults.Discovery())
		shared, opts := sharedCluster(c), objectOptions{Resources: []string{"widgets"}}
		idle := bubbleGoroutines()
		first := startOn(c, shared, opts)
		pass(10 * time.Millisecond)
		second := startOn(c, shared, opts)
		healer, err := shared.NewHealer(steadywatch.HealOptions{Expect: opts.Resources})
		holds(t, err)
		pass(10 * time.Millisecond)
		testkit.Mentions(t, first.Stop(), "canceled") // during the discovery that it started
		second.awaitSync(time.Second)
		holds(t, healer.Close())
		c.Put(simapi.Widgets, "shop/bolt")
		second.expect("ADDED shop/bolt")
		testkit.Equal(t, len(second.Warnings()), 0, "warnings")

		discoveries := 0
		for _, r := range c.proxy.Requests() {
			testkit.Equal(t, r.Connection, 1, "the connection of "+r.Path)
			if r.Path == "/apis" {
				discoveries++
			}
		}
		testkit.Equal(t, discoveries, 1, "discoveries")

		testkit.Mentions(t, second.Stop(), "canceled")
		pass(time.Second)
		testkit.Equal(t, bubbleGoroutines(), idle, "goroutines after the last user")
		startOn(c, shared, opts).awaitSync(time.Second)
	})
}

func TestWatchersOfAClusterShareOneBudget(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		shared, opts := sharedCluster(c), podOptions{Resources: []string{"pods"}}
		for i := range 20 { // Alone, each Watcher would stay within the burst of 25.
			opts.Namespaces = append(opts.Namespaces, fmt.Sprint("team-", i))
		}
		a, b := startOn(c, shared, opts), startOn(c, shared, opts)
		pass(time.Millisecond)
		testkit.Equal(t, len(slices.DeleteFunc(c.proxy.Requests(), func(r faults.Request) bool {
			return r.Verb == faults.VerbWatch && !r.IsStreamingList()
		})), 25, "requests at once")

		a.awaitSync(time.Second)
		b.awaitSync(time.Second)
	})
}

func TestAStalledWatcherKeepsItsOwnMaxSilenceAndHarmsNoOther(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		shared := sharedCluster(c)
		pods := startOn(c, shared, podOptions{Resources: []string{"pods"}})
		strict := startOn(c, shared, objectOptions{Resources: []string{"configmaps"}, MaxSilence: 4 * time.Second})
		pods.awaitSync(time.Second)
		strict.awaitSync(time.Second)
		c.inject(faults.Stall(), faults.Resource("configmaps"))
		within(t, 6*time.Second, "the stall is reported", func() bool { return !strict.live() })
		pass(recovery)
		c.put("shop/a")
		pods.expect("ADDED shop/a")
		testkit.Equal(t, pods.stats().Reconnects, map[string]uint64{}, "the other's reconnects")
	})
}

func TestAClusterMustComeFromNewCluster(t *testing.T) {
	for _, c := range []*steadywatch.Cluster{nil, {}} {
		_, err := steadywatch.NewWatcher(c, podOptions{Resources: []string{"pods"}})
		testkit.Mentions(t, err, "NewCluster")
		_, err = c.NewHealer(steadywatch.HealOptions{})
		testkit.Mentions(t, err, "NewCluster")
	}
}

func TestWaitForSync(t *testing.T) {
	// failOnce makes the first Synced event wait a minute for its second attempt.
	failOnce := func(_ context.Context, e objectEvent) error {
		if e.Attempt == 1 {
			return steadywatch.RetryAfter(errors.New("busy"), time.Minute)
		}
		return nil
	}
	for name, test := range map[string]struct {
		opts        objectOptions
		meanwhile   func(*cluster)
		synced      bool
		least, most time.Duration
	}{
		"no event":             {opts: objectOptions{Resources: []string{"pods", "po"}}, synced: true, most: time.Second},
		"a Synced event":       {opts: objectOptions{SendSynced: true}, synced: true, least: time.Minute, most: recovery},
		"no namespace matches": {opts: objectOptions{NamespaceSelector: "team=none"}, synced: true, most: time.Second},
		"a missing resource":   {opts: objectOptions{Resources: []string{"pods", "cogs"}}, least: recovery, most: recovery},
		"Run fails":            {opts: objectOptions{FieldSelector: "spec.nothing=1"}, most: maxSilence},
		"the last one leaves": {
			opts: objectOptions{NamespaceSelector: teamSelector}, synced: true, least: time.Minute, most: recovery,
			meanwhile: func(c *cluster) {
				c.inject(faults.Status(403), faults.Namespace("shop"))
				time.AfterFunc(time.Minute, c.leaveShop)
			},
		},
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			if c.enter("shop"); test.meanwhile != nil {
				test.meanwhile(c)
			}
			ctx, cancel := context.WithTimeout(t.Context(), recovery)
			defer cancel()
			f, began := start(c, test.opts, failOnce), time.Now()
			testkit.Equal(t, f.WaitForSync(ctx), test.synced, "WaitForSync")
			if took := time.Since(began); took < test.least || took > test.most {
				t.Errorf("it took %v, want %v to %v", took, test.least, test.most)
			}
		})
	}
}
