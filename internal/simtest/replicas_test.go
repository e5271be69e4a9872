package simtest_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// followQuietTeams follows so many namespaces, until their watches have had bookmarks.
func followQuietTeams(c *cluster, teams int) *run {
	c.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
	var options podOptions
	for i := range teams {
		options.Namespaces = append(options.Namespaces, fmt.Sprint("team-", i))
		c.Put(simapi.Namespaces, options.Namespaces[i])
	}
	f := follow(c, options)
	pass(3 * time.Minute)
	return f.run
}

// watchesOpenSince counts the open watches that began before a time.
func (c *cluster) watchesOpenSince(began time.Time) (n int) {
	for _, r := range c.proxy.Requests() {
		if r.Verb == faults.VerbWatch && r.End.IsZero() && r.Start.Before(began) {
			n++
		}
	}
	return n
}

func TestWatchesLeaveAServerThatCannotReadOnlyForOneThatCan(t *testing.T) {
	first := faults.Matching(func(r faults.Request) bool { return r.Connection == 1 })
	for _, fault := range []faults.Fault{faults.NoHeaders(), faults.Status(http.StatusGatewayTimeout)} {
		for name, tc := range map[string]struct {
			rule faults.Rule
			stay int
		}{
			"one server":  {first, 0},
			"all servers": {faults.For(time.Hour), 20},
			"a moment":    {faults.Once(), 20},
		} {
			simulateAs(t, fault.String()+" of "+name, func(t tb, c *cluster) {
				f, began := followQuietTeams(c, 20), time.Now()
				c.inject(fault, faults.Lists(), tc.rule)
				for range 18 {
					c.put("team-0/busy") // So the server does not count as frozen.
					pass(5 * time.Second)
				}
				testkit.Equal(t, c.watchesOpenSince(began), tc.stay, "watches that have stayed")
				testkit.Equal(t, f.Warnings(), nil, "warnings")
			})
		}
	}
}

// A balancer of requests may give the reads to a healthy server, and the watches to one that lags.
func TestAWatchWithOutdatedBookmarksIsOpenedAgain(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f, began := followQuietTeams(c, 12), time.Now()
		holds(t, f.Loud())
		f.Promise = check.LongestWatch // To move all watches spends the budget, and the new ones get no bookmarks.
		c.Set(func(b *simapi.Behavior) { b.MuteWatches = true })
		pass(3 * time.Minute)
		testkit.Equal(t, c.watchesOpenSince(began), 0, "watches that have stayed")
		testkit.Equal(t, f.Warnings(), nil, "warnings")
	})
}

func TestAnAuditTriesAnotherServerBeforeItGivesUpTheHistory(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
		f := follow(c, podOptions{AuditEvery: time.Minute})
		pass(3 * time.Minute)
		c.inject(faults.Mute(), faults.Matching(func(r faults.Request) bool { return r.Connection == 1 && !r.IsStreamingList() }))
		c.put("shop/a", "shop/a")
		f.settles(recovery, check.Lossless)
		testkit.Equal(t, f.Warnings(), nil, "warnings")
	})
}

func TestAListThatIsRefusedForAStuckCacheIsReported(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := followQuietTeams(c, 1)
		c.refuse(func(r simapi.Request) error {
			if r.Verb == "list" {
				return apierrors.NewTooManyRequests("Timeout: Too large resource version: 900, current: 200", 1)
			}
			return nil
		})
		within(t, 90*time.Second, "the stream is not live", func() bool { return !f.live() })
		testkit.Mentions(t, f.status().Err, "stuck")
		c.refuse(nil)
		within(t, 90*time.Second, "the stream is live", f.live)
	})
}

func TestOneStreamThatKeepsFailingCostsFewConnectionsAtScale(t *testing.T) {
	const minutes = 15
	for _, fault := range []faults.Fault{
		faults.Status(http.StatusNotFound), faults.Stall(), faults.EmptyBody(), faults.VersionTooLarge(), faults.ErrorEvent(http.StatusInternalServerError),
	} {
		simulateAs(t, fault.String(), func(t tb, c *cluster) {
			followQuietTeams(c, 30)
			c.inject(fault, faults.Namespace("team-7"), faults.Interrupt())
			pass(minutes * time.Minute)
			all, busy := map[int]bool{}, map[int]bool{}
			for _, r := range c.proxy.Requests() {
				if all[r.Connection] = true; r.End.IsZero() {
					busy[r.Connection] = true
				}
			}
			t.Logf("%d connections, of which %d are in use", len(all), len(busy))
			if len(all) < 8 || len(all) > 6*minutes || len(busy) > 6 {
				t.Errorf("want a new one now and then, and few in use")
			}
		})
	}
}
