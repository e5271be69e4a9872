package simtest_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func unusualServers() map[string][]quirk {
	streaming := has("sendInitialEvents")
	servers := map[string][]quirk{
		"no timeout":                 {ignoresTimeout},
		"no timeout or streaming":    {ignoresTimeout, ignoresStreaming},
		"no timeout or bookmarks":    {ignoresTimeout, ignoresStreaming, ignoresBookmarks},
		"timeout of 10 s":            {endsWatchesAfter(10)},
		"timeout of 60 s":            {endsWatchesAfter(60)},
		"no bookmarks":               {ignoresBookmarks},
		"no streaming":               {ignoresStreaming},
		"starts at the present":      {ignoresStreaming, startsAtPresent},
		"sends all objects again":    {ignoresStreaming, ignores("resourceVersion")},
		"no pages":                   {ignoresStreaming, ignores("limit", "continue")},
		"no field selector":          {ignores("fieldSelector")},
		"only JSON":                  {ignoresAccept},
		"held headers":               {holdsHeaders},
		"held headers, no timeout":   {holdsHeaders, ignoresTimeout},
		"projects":                   likeProjects,
		"no parameter, held headers": slices.Concat([]quirk{holdsHeaders, ignoresTimeout}, likeProjects),
		"field selector refused":     {refusesWith(400, has("fieldSelector"))},
		"limit refused":              {refusesWith(422, streaming), refusesWith(400, has("limit"))},
		"exact refused": {refusesWith(500, func(r *http.Request) bool {
			return r.URL.Query().Get("resourceVersionMatch") == "Exact"
		})},
		"metadata refused": {refusesWith(406, func(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), "as=") })},
	}
	for _, code := range []int{0, 400, 403, 405, 429, 500, 504} {
		servers[fmt.Sprint("streaming refused with ", code)] = []quirk{refusesWith(code, streaming)}
		servers[fmt.Sprint("pages refused with ", code)] = []quirk{refusesWith(code, isPage)}
	}
	return servers
}

// followUnusual starts a stream that may have any bound, as long as it keeps it.
func followUnusual(c *cluster, opts podOptions) *follower[corev1.Pod] {
	c.t.Helper()
	f := start(c, opts, nil)
	f.Promise = check.LongestWatch
	f.awaitSync(12 * time.Second)
	return f
}

// staysReady lets time go by, in which the stream may list but must be live.
func (r *run) staysReady(d time.Duration) {
	r.c.t.Helper()
	for range d / time.Second {
		if pass(time.Second); !r.live() {
			r.c.t.Fatalf("not live: %+v", r.status())
		}
	}
}

func TestAnUnusualServerIsFollowedWithoutFlappingAtScale(t *testing.T) {
	for name, quirks := range unusualServers() {
		simulateQuirks(t, name, quirks, func(t tb, c *cluster) {
			c.put("shop/a", "shop/b")
			f := followUnusual(c, podOptions{})
			f.expect("ADDED shop/a initial", "ADDED shop/b initial")
			began := time.Now()
			f.staysReady(15 * time.Minute)
			holds(t, check.PoliteWhenAllIdle(c.asked(), began.Add(time.Minute)))
			for range 3 {
				c.put("shop/a", "shop/c")
				c.Delete(simapi.Pods, "shop/c")
				if name == "starts at the present" {
					pass(time.Second) // Once, events wait for the watch that tests for history.
				}
				f.expect("MODIFIED shop/a", "ADDED shop/c", "DELETED shop/c")
				f.staysReady(101 * time.Second)
			}
			f.expect()
			testkit.Equal(t, f.Warnings(), nil, "warnings")

			c.gap(func() { c.Delete(simapi.Pods, "shop/b") })
			pass(recovery)
			f.expect("DELETED shop/b inferred")
			f.staysReady(time.Minute)
		})
	}
}

func TestAGatewayThatIgnoresAParameterStaysReadyWhenBusyAndWhenQuiet(t *testing.T) {
	for name, quirks := range map[string][]quirk{
		"no timeout":                {ignoresTimeout},
		"no timeout, probe refused": {ignoresTimeout, refusesWith(400, has("fieldSelector"))},
		"no version or streaming":   {ignoresStreaming, ignores("resourceVersion")},
		"no timeout or version":     {ignoresTimeout, ignores("resourceVersion")},
		"no parameter":              {ignoresTimeout, ignoresStreaming, ignoresBookmarks, startsAtPresent},
	} {
		for _, bound := range []time.Duration{0, 6 * time.Second} {
			simulateQuirks(t, fmt.Sprint(name, "/", bound), slices.Concat([]quirk{delaysWatches}, quirks), func(t tb, c *cluster) {
				c.shuffle()
				f := followUnusual(c, podOptions{MaxSilence: bound})
				for _, pause := range []time.Duration{time.Second, 7 * time.Second, 31 * time.Second} {
					for range 6 {
						c.shuffle()
						f.staysReady(pause)
					}
				}
				h := f.history()
				h.Hidden = true // A watch from the present passes over changes.
				holds(t, check.NetDifference(h))
			})
		}
	}
}

// Before any watch has ended on time, both the watch and its test may be late for another reason.
func TestPassingFaultsAreNotTakenForAnIgnoredTimeout(t *testing.T) {
	for _, slow := range []bool{false, true} {
		var late atomic.Bool
		simulateQuirks(t, fmt.Sprint("slow=", slow), []quirk{func(r *http.Request, next roundTrip) (*http.Response, error) {
			if late.Load() {
				return ignoresTimeout(r, next)
			}
			return next(r)
		}}, func(t tb, c *cluster) {
			c.Set(func(b *simapi.Behavior) { b.LeaseRenewals = true })
			f := follow(c, podOptions{})
			late.Store(true)
			c.inject(faults.CleanClose(), faults.Watches(), faults.Once())
			pass(3 * time.Second)
			if late.Store(false); slow {
				c.inject(faults.Pause(4*time.Second), faults.Watches())
			}
			pass(3 * time.Minute)
			holds(t, f.Loud())
		})
	}
}

func TestAnUnusualServerWithNoObjectsIsFollowed(t *testing.T) {
	for _, name := range []string{"no timeout", "no streaming", "no bookmarks", "projects", "held headers"} {
		simulateQuirks(t, name, unusualServers()[name], func(_ tb, c *cluster) {
			f := followUnusual(c, podOptions{})
			f.staysReady(15 * time.Minute)
			c.put("shop/a")
			f.expect("ADDED shop/a")
		})
	}
}

func TestAnUnusualServerIsFollowedFromSavedState(t *testing.T) {
	for name, quirks := range unusualServers() {
		simulateQuirks(t, name, quirks, func(t tb, c *cluster) {
			c.put("shop/a", "shop/b", "shop/same")
			opts := podOptions{Store: newStore()}
			_ = followUnusual(c, opts).Stop()
			c.put("shop/a")
			c.Delete(simapi.Pods, "shop/b")
			f := start(c, opts, nil)
			f.Promise = check.LongestWatch
			f.awaitSync(time.Minute)
			f.staysReady(2 * time.Minute)
			got := strings.ReplaceAll(fmt.Sprint(f.news()), " inferred", "")
			testkit.Equal(t, got, "[MODIFIED shop/a DELETED shop/b]", "events")
		})
	}
}

func TestAnUnusualServerIsFollowedThroughAHealer(t *testing.T) {
	for name, quirks := range unusualServers() {
		simulateQuirks(t, name, quirks, func(_ tb, c *cluster) {
			c.put("shop/a")
			h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{MaxMemory: largeMemory})
			h.watch(metav1.ListOptions{})
			h.expect(101*time.Second, "ADDED a")
			c.put("shop/b")
			h.expect(13*time.Minute, "ADDED b")
			c.Delete(simapi.Pods, "shop/a")
			h.expect(time.Second, "DELETED a")
		})
	}
}

func TestAServerWithNoHistoryLosesNoChange(t *testing.T) {
	for name, quirks := range map[string][]quirk{"projects": likeProjects, "with versions": {ignoresStreaming, startsAtPresent}} {
		simulateQuirks(t, name, slices.Concat([]quirk{delaysWatches}, quirks), func(t tb, c *cluster) {
			f := start(c, podOptions{}, nil)
			f.Promise = check.LongestWatch
			// Objects are created all the time, so some are between two requests.
			var want []string
			for i := range 40 * 60 * 4 {
				if pass(250 * time.Millisecond); i < 80 || c.OpenWatches() == 0 || i%40 == 0 {
					c.put(fmt.Sprint("shop/p", i))
					want = append(want, fmt.Sprint("p", i))
				}
			}
			pass(recovery)
			var got []string
			for _, e := range f.Events.All() {
				got = append(got, e.Name)
			}
			testkit.Equal(t, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)), "events")
			lists := slices.DeleteFunc(c.Requests(), func(r simapi.Request) bool {
				return !r.Lists() || r.IsVersionRead() || r.Query.Has("continue") || time.Since(r.At) > 32*time.Minute
			})
			if len(lists) > 8 { // Each of up to four watches may have a list and an audit.
				t.Errorf("%d lists in the last 32 minutes", len(lists))
			}
		})
	}
}

func TestADamagedListDeletesNothing(t *testing.T) {
	for name, server := range map[string]struct {
		quirks []quirk
		lost   []string
	}{
		"ordinary server": {[]quirk{ignoresAccept, refusesWith(422, has("sendInitialEvents"))}, []string{"metadata", "items"}},
		"projects":        {likeProjects, []string{"kind", "items"}},
	} {
		var damaged atomic.Bool
		damages := editsJSON(func(document map[string]any) {
			if _, isList := document["items"]; isList && damaged.Load() {
				for _, field := range server.lost {
					delete(document, field)
				}
			}
		})
		simulateQuirks(t, name, slices.Concat([]quirk{damages}, server.quirks), func(t tb, c *cluster) {
			c.put("shop/a")
			f := followUnusual(c, podOptions{})
			f.news()
			c.gap(func() { damaged.Store(true); c.put("shop/b") })
			pass(recovery)
			testkit.Equal(t, f.live(), false, "live")
			f.expect()
			damaged.Store(false)
			pass(recovery)
			f.expect("ADDED shop/b inferred")
		})
	}
}

func TestNewObjectsDoNotKeepAPlainWatchFromBeingSynced(t *testing.T) {
	simulateQuirks(t, "no streaming", []quirk{ignoresStreaming}, func(t tb, c *cluster) {
		f := start(c, podOptions{}, nil)
		for i := range 8 {
			c.put(fmt.Sprint("shop/p", i))
			pass(time.Second)
		}
		testkit.Equal(t, f.live(), true, "live")
		testkit.Equal(t, len(f.news()), 8, "events")
	})
}

func TestAStallIsReportedWhereTimeoutsAreIgnored(t *testing.T) {
	for name, bound := range map[string]time.Duration{
		"no timeout": check.BookmarkMaxSilence, "no timeout or bookmarks": check.BookmarkMaxSilence, "projects": check.LongestWatch,
	} {
		simulateQuirks(t, name, unusualServers()[name], func(t tb, c *cluster) {
			c.put("shop/a")
			f := followUnusual(c, podOptions{})
			f.Promise = bound
			f.staysReady(5 * time.Minute)
			stall := c.inject(faults.Stall(), faults.Watches(), faults.Interrupt())
			pass(f.status().MaxSilence)
			for range 300 {
				if pass(time.Second); f.live() {
					t.Fatalf("live in a stall")
				}
			}
			stall.Lift()
			f.awaitSync(recovery)
		})
	}
}

// Nothing but a late event can tell this server from a stall.
func TestAnEventShowsThatTimeoutsAreIgnored(t *testing.T) {
	simulateQuirks(t, "no objects", unusualServers()["no timeout or bookmarks"], func(t tb, c *cluster) {
		f := followUnusual(c, podOptions{})
		pass(5 * time.Minute)
		testkit.Equal(t, f.live(), false, "live")
		c.put("shop/a")
		pass(recovery)
		f.expect("ADDED shop/a")
		f.staysReady(30 * time.Minute)
	})
}

func TestManyStreamsOfAnUnusualServerStayWithinTheBudgetAtScale(t *testing.T) {
	for _, name := range []string{"no timeout", "no timeout or bookmarks", "timeout of 60 s", "no streaming", "projects", "pages refused with 400"} {
		for _, streams := range []int{10, 30} {
			simulateQuirks(t, fmt.Sprint(name, "/", streams), unusualServers()[name], func(t tb, c *cluster) {
				var opts podOptions
				for i := range streams {
					opts.Namespaces = append(opts.Namespaces, nthNamespace(i))
					c.put(nthNamespace(i) + "/a")
				}
				f := followUnusual(c, opts)
				f.staysReady(15 * time.Minute)
				began := time.Now()
				f.staysReady(15 * time.Minute)
				testkit.Equal(t, f.Warnings(), nil, "warnings")
				if name != "timeout of 60 s" { // There, an informer makes a request each minute too.
					asked := c.received(began, func(simapi.Request) bool { return true })
					if most := 15*40 + 3*streams; len(asked) > most {
						t.Errorf("%d requests in 15 minutes, want at most %d", len(asked), most)
					}
				}
			})
		}
	}
}

func TestAHealersClientResumesOnAServerWithNoHistory(t *testing.T) {
	simulateQuirks(t, "projects", likeProjects, func(_ tb, c *cluster) {
		c.put("shop/a", "shop/b")
		h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{MaxMemory: largeMemory})
		h.watch(metav1.ListOptions{ResourceVersion: h.listed(), AllowWatchBookmarks: true, TimeoutSeconds: new(int64(60))})
		h.expect(62*time.Second, "ADDED a", "ADDED b", "END")
		c.Delete(simapi.Pods, "shop/a")
		h.watch(metav1.ListOptions{ResourceVersion: h.last.All()[1], AllowWatchBookmarks: true})
		h.expect(time.Second, "DELETED a")
		c.put("shop/b")
		h.expect(time.Second, "MODIFIED b")
	})
}
