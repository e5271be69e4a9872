package simtest_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/proxy/limit"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/metrics"
)

const shopPods = "/api/v1/namespaces/shop/pods"

// putLarge puts Pods that have 200 kB in all.
func putLarge(c *cluster) {
	for i := range 4 {
		c.Put(simapi.Pods, fmt.Sprint("shop/large", i), fmt.Sprintf(`{"spec":{"nodeName":%q}}`, strings.Repeat("x", 50_000)))
	}
}

// A slowClient is the other end of one request. Each write takes delay, or ends at a write deadline.
type slowClient struct {
	*httptest.ResponseRecorder
	delay    time.Duration
	deadline context.Context //nolint:containedctx // It ends the writes.
	expire   context.CancelFunc
	outcome  atomic.Value // the status, or "aborted"
}

func (s *slowClient) SetWriteDeadline(time.Time) error { s.expire(); return nil }

func (s *slowClient) Write(p []byte) (int, error) {
	select {
	case <-s.deadline.Done():
		return 0, os.ErrDeadlineExceeded
	case <-time.After(s.delay):
		return s.ResponseRecorder.Write(p)
	}
}

func startRequest(t tb, h http.Handler, path string, delay time.Duration) *slowClient {
	ctx, cancel := context.WithCancel(context.Background())
	s := &slowClient{ResponseRecorder: httptest.NewRecorder(), delay: delay}
	s.deadline, s.expire = context.WithCancel(ctx)
	s.outcome.Store("open")
	var wg sync.WaitGroup
	t.Cleanup(func() { cancel(); wg.Wait() })
	wg.Go(func() {
		defer func() {
			if recover() == http.ErrAbortHandler { //nolint:errorlint // It is the value of a panic.
				s.outcome.Store("aborted")
			}
		}()
		h.ServeHTTP(s, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
		s.outcome.Store(fmt.Sprint(s.Code))
	})
	pass(time.Millisecond)
	return s
}

func (s *slowClient) expect(t tb, after time.Duration, want string) {
	t.Helper()
	pass(after)
	testkit.Equal(t, s.outcome.Load().(string), want)
}

type limitedProxy struct {
	http.Handler
	*limit.Limiter
}

// healWithinLimit returns a proxy that always lets in two lists, and one for each of two resources.
func healWithinLimit(c *cluster) (*healed, limitedProxy) {
	h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{MaxMemory: largeMemory})
	core := (*proxy.Healer)(h.healer)
	return h, limitedProxy{core, core.Limit(16 << 20)}
}

func TestClientsOfTheSameObjectsShareTheirMemory(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		putLarge(c)
		h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{MaxMemory: 390_000})
		for range 3 {
			h.watch(metav1.ListOptions{ResourceVersion: h.listed()})
		}
		pass(time.Second)
		c.gap(func() { c.Delete(simapi.Pods, "shop/large0") })
		h.expect(time.Minute, "DELETED large0", "DELETED large0", "DELETED large0")
	})
}

func TestAListIsHeldBackOnlyWhileThereIsRoom(t *testing.T) {
	for free, want := range map[int64]string{8 << 20: "200", 0: "aborted"} {
		simulate(t, func(t tb, c *cluster) {
			putLarge(c)
			var cut atomic.Bool
			config := c.Config()
			config.Transport = roundTrip(func(r *http.Request) (*http.Response, error) {
				resp, err := c.RoundTrip(r)
				if err == nil && cut.CompareAndSwap(true, false) {
					resp.Body = struct {
						io.Reader
						io.Closer
					}{io.LimitReader(resp.Body, 150_000), resp.Body}
				}
				return resp, err
			})
			c.config = config
			_, limited := healWithinLimit(c)
			limited.Measured(free)
			whole := startRequest(t, limited, shopPods, 0)
			whole.expect(t, time.Second, "200")
			testkit.Equal(t, strings.Count(whole.Body.String(), `"nodeName"`), 4)

			cut.Store(true)
			startRequest(t, limited, shopPods, 0).expect(t, time.Minute, want)
		})
	}
}

func TestAMeasurementTakesRoomFromSnapshots(t *testing.T) {
	for free, want := range map[int64][]string{1 << 10: {"DELETED large0"}, -100_000: {"ERROR 410", "END"}} {
		simulate(t, func(_ tb, c *cluster) {
			putLarge(c)
			h, limited := healWithinLimit(c)
			version := h.listed()
			limited.Measured(8 << 20) // The list is no longer held.
			limited.Measured(free)
			h.watch(metav1.ListOptions{ResourceVersion: version})
			pass(time.Second)
			c.gap(func() { c.Delete(simapi.Pods, "shop/large0") })
			h.expect(time.Minute, want...)
		})
	}
}

func TestWithoutRoomListsWaitAndStuckClientsAreDisconnected(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		putLarge(c)
		_, limited := healWithinLimit(c)
		limited.Measured(100_000)
		slow, stuck := startRequest(t, limited, shopPods, 4*time.Second), startRequest(t, limited, shopPods+"?watch=1", time.Hour)
		waiting := startRequest(t, limited, shopPods, 0)
		startRequest(t, limited, "/api/v1/namespaces/other/pods", 0).expect(t, time.Second, "200")
		limited.Measured(100_000)
		waiting.expect(t, 5*time.Second, "open")
		stuck.expect(t, 0, "open")

		limited.Measured(100_000)
		stuck.expect(t, time.Second, "aborted")
		waiting.expect(t, 0, "200")
		slow.expect(t, 10*time.Minute, "200")

		startRequest(t, limited, shopPods, time.Hour)
		startRequest(t, limited, shopPods, time.Hour)
		limited.Measured(0)
		refused := startRequest(t, limited, shopPods, 0)
		refused.expect(t, 31*time.Second, "429")
		testkit.Equal(t, refused.Header().Get("Retry-After"), "1")
	})
}

// No measurement shows the memory of a list that the server has yet to send.
func TestAListKeepsItsRoomUntilItsBuffersAreFull(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		putLarge(c)
		_, limited := healWithinLimit(c)
		const forThreeLists = 1800 << 10
		limited.Measured(forThreeLists)
		c.inject(faults.Latency(2*time.Second), faults.Times(3))
		for range 3 {
			startRequest(t, limited, shopPods+"?watch=1", time.Hour)
		}
		fourth := startRequest(t, limited, shopPods, 0)
		pass(1500 * time.Millisecond)
		limited.Measured(forThreeLists)
		fourth.expect(t, 400*time.Millisecond, "open")

		pass(4 * time.Second)
		limited.Measured(forThreeLists)
		fourth.expect(t, 400*time.Millisecond, "200")
	})
}

func TestOverTheLimitASlowWatchIsEndedAndASlowListIsNot(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		putLarge(c)
		h, limited := healWithinLimit(c)
		path := shopPods + "?watch=1&resourceVersion=" + h.listed()
		pager := startRequest(t, limited, shopPods, time.Minute)
		slow, reading := startRequest(t, limited, path, time.Minute), startRequest(t, limited, path, 500*time.Millisecond)
		c.put("shop/a")
		for range 100 {
			pass(100 * time.Millisecond)
			limited.Measured(-8 << 20)
		}
		slow.expect(t, 0, "aborted")
		reading.expect(t, 0, "open")
		pager.expect(t, time.Hour, "200")
	})
}

func TestAWatchThatHasItsFirstObjectsDelaysNoList(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		_, limited := healWithinLimit(c)
		limited.Measured(0)
		for range 3 {
			startRequest(t, limited, shopPods+"?watch=1", 0).expect(t, time.Second, "open")
		}
		startRequest(t, limited, shopPods, 0).expect(t, time.Second, "200")
	})
}

func TestNamesThatTheServerDoesNotKnowPushNothingOut(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		healer, err := steadywatch.NewHealer(c.config, steadywatch.HealOptions{Logger: slog.New(slog.DiscardHandler)})
		testkit.Must(t, err)
		t.Cleanup(func() { holds(t, healer.Close()) })
		handler, registry := (*proxy.Healer)(healer), prometheus.NewRegistry()
		registry.MustRegister(metrics.NewCollector("proxy", healer))
		names := func() map[string]bool {
			families, err := registry.Gather()
			testkit.Must(t, err)
			all := map[string]bool{}
			for _, family := range families {
				for _, m := range family.GetMetric() {
					for _, label := range m.GetLabel() {
						if label.GetName() == "resource" {
							all[label.GetValue()] = true
						}
					}
				}
			}
			return all
		}

		outage := c.inject(faults.Status(http.StatusServiceUnavailable))
		for _, name := range []string{"%FF", strings.Repeat("a", 1000)} {
			startRequest(t, handler, "/api/v1/"+name+"?watch=1", 0)
		}
		testkit.Equal(t, len(names()), 0)
		for i := range 35 {
			startRequest(t, handler, fmt.Sprintf("/api/v1/watched%d?watch=1", i), 0)
			startRequest(t, handler, fmt.Sprintf("/api/v1/listed%d", i), 0)
		}
		startRequest(t, handler, shopPods+"?watch=1", 0)
		pass(time.Second)
		testkit.Equal(t, len(names()), 51)

		outage.Lift()
		within(t, 2*time.Minute, "the real name has its events", func() bool {
			for _, s := range healer.Stats() {
				if s.Resource.Resource == "pods" {
					return s.Events[steadywatch.Added] == 1
				}
			}
			return false
		})
		testkit.Equal(t, len(names()), 52)
	})
}

func TestOverTheLimitAWatchForgetsItsFirstObjects(t *testing.T) {
	for _, tc := range []struct {
		free int64
		cut  bool
		want string
	}{{0, true, "initial-events-end"}, {-8 << 20, false, "initial-events-end"}, {-8 << 20, true, `"code":410`}} {
		simulate(t, func(t tb, c *cluster) {
			for i := range 2500 {
				c.put(fmt.Sprint("shop/p", i))
			}
			_, limited := healWithinLimit(c)
			limited.Measured(tc.free)
			if tc.cut {
				c.inject(faults.Cut(400_000), faults.StreamingLists(), faults.Once())
			}
			watch := startRequest(t, limited, shopPods+"?watch=1&sendInitialEvents=1&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=1&timeoutSeconds=30", 0)
			watch.expect(t, time.Minute, "200")
			events := watch.Body.String()
			testkit.Equal(t, strings.Contains(events, tc.want), true, fmt.Sprint(tc))
			testkit.Equal(t, strings.Count(events, `"name":"p0"`), 1, "events of the first object")
		})
	}
}
