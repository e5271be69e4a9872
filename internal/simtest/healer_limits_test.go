package simtest_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const podsPath = "/api/v1/pods"

// A rawClient sends requests to a Healer as the proxy's server does, and never tries again.
type rawClient struct {
	t      tb
	healer *proxy.Healer
}

func newRawClient(t tb, config *rest.Config, opts steadywatch.HealOptions) rawClient {
	opts.Logger = slog.New(slog.DiscardHandler)
	healer, err := steadywatch.NewHealer(config, opts)
	holds(t, err)
	t.Cleanup(func() { holds(t, healer.Close()) })
	return rawClient{t, (*proxy.Healer)(healer)}
}

type rawAnswer struct {
	code   int
	header http.Header
	body   string
	took   time.Duration
}

// ServeHTTP ends an aborted answer, as net/http does.
func (c rawClient) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so.
			panic(cause)
		}
	}()
	c.healer.ServeHTTP(w, r)
}

func (c rawClient) open(method, target string, header ...string) *http.Response {
	req, err := http.NewRequestWithContext(c.t.Context(), method, "https://proxy"+target, http.NoBody)
	holds(c.t, err)
	req.RequestURI = target
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := simapi.Transport{Handler: c}.RoundTrip(req)
	holds(c.t, err)
	return resp
}

func (c rawClient) do(method, target string, header ...string) rawAnswer {
	began := time.Now()
	resp := c.open(method, target, header...)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	holds(c.t, err)
	return rawAnswer{resp.StatusCode, resp.Header, string(body), time.Since(began)}
}

func (c rawClient) get(target string, header ...string) rawAnswer {
	return c.do(http.MethodGet, target, header...)
}

func (a rawAnswer) want(t tb, code int, text string, least, most time.Duration) {
	t.Helper()
	if a.code != code || !strings.Contains(a.body, text) || a.took < least || a.took > most {
		t.Errorf("got %d %q after %v, want %d with %q after %v to %v", a.code, a.body, a.took, code, text, least, most)
	}
}

func TestAListGivesUpWithTheCauseAndTheNextOnesDoNotWait(t *testing.T) {
	for _, o := range []struct {
		fault faults.Fault
		code  int
		cause string
	}{
		{faults.Refuse(), http.StatusBadGateway, "refused"},
		{faults.Reset(), http.StatusBadGateway, "cannot reach"},
		{faults.Status(503), 503, "Service Unavailable"},
		{faults.Status(401), 401, "Unauthorized"},
		{faults.Throttle(time.Second), 429, ""},
	} {
		simulateAs(t, o.fault.String(), func(t tb, c *cluster) {
			client := newRawClient(t, c.config, steadywatch.HealOptions{})
			outage := c.inject(o.fault)
			first := client.get("/api?timeout=32s")
			first.want(t, o.code, o.cause, 13*time.Second, 16*time.Second)
			testkit.Equal(t, first.header.Get("Retry-After") != "", o.code == 429, "Retry-After")
			pass(2 * time.Second)
			for range 20 {
				client.get(podsPath).want(t, o.code, o.cause, 0, 0)
				pass(5 * time.Second)
			}
			outage.Lift()
			client.get(podsPath).want(t, http.StatusOK, "PodList", 0, 0)

			c.inject(o.fault, faults.For(10*time.Second), faults.Interrupt())
			client.get(podsPath).want(t, http.StatusOK, "PodList", 10*time.Second, 16*time.Second)
		})
	}
}

func TestAResourceThatKeepsFailingIsWaitedForOnce(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		client := newRawClient(t, c.config, steadywatch.HealOptions{RetryFor: time.Minute})
		c.inject(faults.Status(500), faults.Resource("pods"))
		client.get(podsPath).want(t, 500, "", time.Minute, time.Minute+time.Second)
		client.get("/api").want(t, http.StatusOK, "", 0, 0)
		client.get(podsPath).want(t, 500, "", 0, 0)
	})
}

func TestNoRequestWaitsLongForAConnection(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodDelete} {
		simulateAs(t, method, func(t tb, c *cluster) {
			config, back := rest.CopyConfig(c.config), make(chan struct{})
			config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				select {
				case <-back:
					time.Sleep(3 * time.Second) // longer than a request now waits
					return c.config.Dial(ctx, network, address)
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}
			client := newRawClient(t, config, steadywatch.HealOptions{})
			client.do(method, podsPath).want(t, http.StatusBadGateway, "no connection within 15s", 15*time.Second, 15*time.Second)
			client.get(podsPath).want(t, http.StatusBadGateway, "no connection", time.Second, time.Second)
			client.do(http.MethodDelete, podsPath).want(t, http.StatusBadGateway, "no connection", time.Second, time.Second)
			close(back)
			within(t, 10*time.Second, "a list works", func() bool { return client.get(podsPath).code == http.StatusOK })
		})
	}
}

func TestAListKeepsItsOwnTimeout(t *testing.T) {
	for _, query := range []string{"timeout=5s", "timeoutSeconds=5", "timeout=1m&timeoutSeconds=5"} {
		for cause, fault := range map[string]faults.Fault{"refused": faults.Refuse(), "no answer": faults.NoHeaders()} {
			simulateAs(t, query+"/"+cause, func(t tb, c *cluster) {
				c.inject(fault)
				newRawClient(t, c.config, steadywatch.HealOptions{}).get(podsPath+"?"+query).want(t, http.StatusBadGateway, cause, 4*time.Second, 4900*time.Millisecond)
			})
		}
	}
}

func TestAWriteKeepsItsOwnTimeout(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		client := newRawClient(t, c.config, steadywatch.HealOptions{})
		c.inject(faults.Latency(time.Minute))
		client.do(http.MethodDelete, podsPath+"?timeout=5s").want(t, http.StatusBadGateway, "no answer", 5*time.Second, 6*time.Second)
		client.get("/api/v1/nodes/a/proxy?timeout=5s").want(t, http.StatusNotFound, "", time.Minute, time.Minute)
	})
}

func TestASilentServerIsWaitedForOnce(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		client := newRawClient(t, c.config, steadywatch.HealOptions{})
		silence := c.inject(faults.NoHeaders())
		client.get("/api").want(t, http.StatusBadGateway, "no answer", time.Minute, 66*time.Second)
		client.get(podsPath).want(t, http.StatusBadGateway, "no answer", 5*time.Minute, 6*time.Minute)
		client.get("/api?timeout=32s").want(t, http.StatusBadGateway, "no answer", time.Second, 2*time.Second)
		silence.Lift()
		c.inject(faults.Latency(5 * time.Second))
		within(t, time.Minute, "slow discovery works", func() bool { return client.get("/api").code == http.StatusOK })
	})
}

func TestASlowListIsNotCut(t *testing.T) {
	for _, d := range []time.Duration{50 * time.Second, 70 * time.Second, 5 * time.Minute} {
		simulateAs(t, fmt.Sprint(d, " to begin"), func(t tb, c *cluster) {
			c.inject(faults.Latency(d))
			newRawClient(t, c.config, steadywatch.HealOptions{}).get(podsPath).want(t, http.StatusOK, "PodList", d, d)
			testkit.Equal(t, len(c.proxy.Requests()) <= 6, true, fmt.Sprint(len(c.proxy.Requests()), " requests are few"))
		})
	}
	simulateAs(t, "a byte at a time", func(t tb, c *cluster) {
		const list = `{"kind":"PodList","metadata":{"resourceVersion":"1"},"items":[]}`
		config, requests := answering(c, podsPath, func(w http.ResponseWriter, _ *http.Request) {
			for _, b := range list {
				fmt.Fprintf(w, "%c", b)
				w.(http.Flusher).Flush()
				time.Sleep(5 * time.Second)
			}
		})
		newRawClient(t, config, steadywatch.HealOptions{}).get(podsPath+"?timeoutSeconds=5").want(t, http.StatusOK, list, 0, time.Hour)
		testkit.Equal(t, len(requests.All()), 1, "requests")
	})
}

// answering returns a configuration whose requests for a path go to a handler.
func answering(c *cluster, path string, handler http.HandlerFunc) (_ *rest.Config, requests *testkit.List[*http.Request]) {
	config, requests := rest.CopyConfig(c.config), new(testkit.List[*http.Request])
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTrip(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path != path {
				return next.RoundTrip(r)
			}
			requests.Add(r)
			return simapi.Transport{Handler: handler}.RoundTrip(r)
		})
	})
	return config, requests
}

func TestAListOrAWatchKeepsItsHeaders(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		config, requests := answering(c, podsPath, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Warning", `299 - "old"`)
			c.ServeHTTP(w, r)
		})
		client := newRawClient(t, config, steadywatch.HealOptions{})
		for i, query := range []string{"pretty&limit=5", "watch=1&timeoutSeconds=1"} {
			answer := client.get(podsPath+"?"+query, "Audit-ID", query, "Connection", "X-Hop", "X-Hop", "1", "Authorization", "Bearer for the proxy")
			testkit.Equal(t, answer.header.Get("Warning"), `299 - "old"`, "Warning")
			sent := requests.All()[i].Header
			testkit.Equal(t, sent.Get("Audit-ID"), query, "Audit-ID")
			testkit.Equal(t, sent.Get("X-Hop") != "" || sent.Get("Authorization") == "Bearer for the proxy", false, "has what was for the proxy")
		}
		list := requests.All()[0]
		testkit.Equal(t, list.URL.RawQuery+" "+list.Header.Get("Accept-Encoding"), "pretty&limit=5 identity", "query and encoding")
	})
}

func TestACompressedListIsCheckedAndPassedOnAsItCame(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		var tries int
		var sent bytes.Buffer
		config, _ := answering(c, podsPath, func(w http.ResponseWriter, r *http.Request) {
			plain := httptest.NewRecorder()
			testkit.Equal(t, r.Header.Get("Accept-Encoding"), "gzip")
			c.ServeHTTP(plain, r)
			sent.Reset()
			compressor := gzip.NewWriter(&sent)
			_, err := plain.Body.WriteTo(compressor)
			holds(t, cmp.Or(err, compressor.Close()))
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(plain.Code)
			cuts := []int{0, sent.Len() / 2, sent.Len() - 1, sent.Len()}
			_, _ = w.Write(sent.Bytes()[:cuts[min(tries, 3)]]) // The test sees what has come.
			tries++
		})
		client := newRawClient(t, config, steadywatch.HealOptions{MaxMemory: largeMemory})
		answer := client.get(podsPath, "Accept-Encoding", "gzip")
		testkit.Equal(t, fmt.Sprintln(tries, answer.header.Get("Content-Encoding"), answer.body == sent.String()), "4 gzip true\n")

		refusal := client.get(podsPath+"?continue=x", "Accept-Encoding", "gzip")
		refusal.want(t, http.StatusBadRequest, "Status", 0, 0)
		testkit.Equal(t, refusal.header.Get("Content-Encoding"), "")
	})
}

func TestNoRequestOfTheProxyComesBeforeRetryAfter(t *testing.T) {
	const wait = 7 * time.Second
	for _, target := range []string{
		podsPath, "/apis", "/apis/example.com/v1", "/apis/example.com/v1/widgets", podsPath + "?watch=1", podsPath + "?watch=1&resourceVersion=1",
		"/api/v1/watch/namespaces/shop/pods/a", podsPath + "?watch=1&resourceVersion=1&timeoutSeconds=2",
	} {
		simulateAs(t, target, func(t tb, c *cluster) {
			client := newRawClient(t, c.config, steadywatch.HealOptions{})
			c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
			// The refusal of a streaming list leads to a probe.
			throttle := c.inject(faults.Throttle(wait), faults.Matching(func(r faults.Request) bool { return !r.IsStreamingList() }))
			time.AfterFunc(time.Minute, client.healer.Close)
			for began := time.Now(); client.get(target).code == http.StatusOK && time.Since(began) < time.Minute; {
				pass(time.Millisecond) // A watch must not end just when a wait does.
			}
			throttle.Lift()
			var last time.Time
			for _, r := range c.proxy.Requests() {
				if r.Start.Sub(last) < wait {
					t.Fatalf("a request came %v after a 429", r.Start.Sub(last))
				}
				if r.Status == http.StatusTooManyRequests {
					last = r.Start
				}
			}
		})
	}
}

func TestALongRetryAfterGoesToTheClientAtOnce(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.inject(faults.Throttle(time.Minute))
		answer := newRawClient(t, c.config, steadywatch.HealOptions{}).get(podsPath)
		answer.want(t, http.StatusTooManyRequests, "", 0, 0)
		testkit.Equal(t, answer.header.Get("Retry-After"), "60", "Retry-After")
	})
}

// pausedConn brings nothing before a time.
type pausedConn struct {
	net.Conn
	until  *atomic.Pointer[time.Time]
	closed context.Context //nolint:containedctx // It ends the pause.
	close  context.CancelFunc
}

func (c pausedConn) Close() error { c.close(); return c.Conn.Close() }

func (c pausedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if until := c.until.Load(); until != nil && backoff.Sleep(c.closed, time.Until(*until)) != nil {
		return 0, net.ErrClosed
	}
	return n, err
}

// pausable returns a configuration, and a function that pauses the connections that it has by then.
func pausable(c *cluster) (_ *rest.Config, pause func(time.Duration)) {
	config, conns := rest.CopyConfig(c.config), new(testkit.List[pausedConn])
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := c.config.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		paused := pausedConn{Conn: conn, until: new(atomic.Pointer[time.Time])}
		paused.closed, paused.close = context.WithCancel(context.Background())
		conns.Add(paused)
		return paused, nil
	}
	return config, func(d time.Duration) {
		for _, conn := range conns.All() {
			conn.until.Store(new(time.Now().Add(d)))
		}
	}
}

func TestWhatIsPassedOnOutlastsAPauseAsWithClientGo(t *testing.T) {
	const path = "/api/v1/namespaces/shop/pods/a/log"
	for _, method := range []string{http.MethodPost, http.MethodGet} {
		simulateAs(t, method, func(t tb, c *cluster) {
			config, pause := pausable(c)
			client := newRawClient(t, config, steadywatch.HealOptions{})
			usual := client.do(method, path).code
			for _, d := range []time.Duration{7 * time.Second, 40 * time.Second} {
				pause(d)
				client.do(method, path).want(t, usual, "", d, d)
			}
			pause(time.Hour)
			client.do(method, path).want(t, http.StatusBadGateway, "connection lost", 45*time.Second, 50*time.Second)
		})
	}
}

func TestNoWriteIsSentOverAConnectionThatHasGoneSilent(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		config, pause := pausable(c)
		client := newRawClient(t, config, steadywatch.HealOptions{})
		usual := client.do(http.MethodDelete, podsPath).code
		pause(time.Hour)
		pass(7 * time.Second)
		client.do(http.MethodDelete, podsPath).want(t, usual, "", 0, 0)
	})
}
