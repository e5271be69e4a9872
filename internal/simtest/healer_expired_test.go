package simtest_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestAClientThatKeepsAskingForAnExpiredVersionFailsLivez(t *testing.T) {
	for name, expiry := range map[string]faults.Fault{"event": faults.ErrorEvent(http.StatusGone), "status": faults.Status(http.StatusGone)} {
		simulateAs(t, name, func(t tb, c *cluster) {
			h := heal(c, "metadata", steadywatch.HealOptions{Expect: []string{"pods"}})
			from := metav1.ListOptions{ResourceVersion: h.listed()}
			expired := c.inject(expiry, faults.Watches(), faults.Matching(func(r faults.Request) bool { return r.Query.Get("resourceVersion") == from.ResourceVersion }))
			retryFor := func(d time.Duration, before ...func()) {
				for end := time.Now().Add(d); time.Now().Before(end); pass(2 * time.Second) {
					for _, do := range before {
						do()
					}
					if w, err := h.open(from); err == nil {
						pass(100 * time.Millisecond)
						w.Stop()
					}
				}
			}

			retryFor(5*time.Minute, func() { h.listed() })
			testkit.Equal(t, h.livez(), http.StatusOK, "while it lists before each watch")
			retryFor(80 * time.Second)
			testkit.Equal(t, h.livez(), http.StatusOK, "before the limit")
			retryFor(30 * time.Second)
			testkit.Equal(t, h.livez(), http.StatusServiceUnavailable, "after the limit")
			for _, status := range h.healer.Status() {
				testkit.Mentions(t, status.Err, "expired version")
			}

			expired.Lift()
			h.watch(from)
			pass(time.Minute)
			testkit.Equal(t, h.livez(), http.StatusOK, "once the same version works")
		})
	}
}

func TestARefusedReplayDoesNotChooseTheFormatOfAWatch(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: largeMemory}, func(_ tb, c *cluster, h *healed) {
		c.Set(func(b *simapi.Behavior) { b.GoneAsStatus = true })
		c.put("shop/a")
		h.watch(metav1.ListOptions{ResourceVersion: h.listed(), TimeoutSeconds: new(int64(2))})
		version := c.Put(simapi.Pods, "shop/a")
		h.expect(3*time.Second, "MODIFIED a", "END")
		c.Restart()
		defer h.watch(metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true}).Stop()
		c.put("shop/a")
		pass(time.Second)
		testkit.Equal(h.t, slices.DeleteFunc(h.seen.All()[h.read:], func(e string) bool { return e == "BOOKMARK " }), []string{"MODIFIED a"}, "events")
	})
}

func TestAVersionReadThatOutlastsAWatchObeysTheRetryAfterOfTheNext(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		h := heal(c, "application/json", steadywatch.HealOptions{})
		options := metav1.ListOptions{ResourceVersion: h.listed(), TimeoutSeconds: new(int64(46))}
		c.inject(faults.Latency(2*time.Second), faults.Lists())
		h.watch(options)
		h.expect(46*time.Second+time.Second/2, "END")
		c.inject(faults.Throttle(20*time.Second), faults.Watches(), faults.Once())
		defer h.watch(options).Stop()
		holds(t, check.Polite(c.asked()))
	})
}
