package simtest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	watchPods    = "/api/v1/pods?watch=1"
	leasePath    = "/apis/coordination.k8s.io/v1/namespaces/shop/leases/lock"
	abandonAfter = proxy.DefaultAbandonAfter
)

// A plainClient makes requests through a Healer that expects a resource.
type plainClient struct {
	t      tb
	healer *steadywatch.Healer
	core   *proxy.Healer
	client *http.Client
	host   string
	header http.Header
	log    testkit.Log

	leads atomic.Bool // its writes to a lock succeed
}

// expecting returns a client of the proxy.
func expecting(c *cluster, resources ...string) *plainClient {
	p := &plainClient{t: c.t, host: c.config.Host, header: http.Header{}}
	config := rest.CopyConfig(c.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return lockServer{p, next} })
	p.healer = testkit.Value(steadywatch.NewHealer(config, steadywatch.HealOptions{Expect: resources, Logger: slog.New(slog.NewTextHandler(&p.log, nil))}))
	p.core = (*proxy.Healer)(p.healer)
	c.t.Cleanup(p.core.Close)
	p.client = &http.Client{Transport: simapi.Transport{Handler: p.core}}
	return p
}

func inProxyAndLibrary(t *testing.T, test func(t tb, c *cluster, p *plainClient)) {
	t.Helper()
	simulateAs(t, "proxy", func(t tb, c *cluster) { test(t, c, expecting(c, "pods")) })
	simulateAs(t, "library", func(t tb, c *cluster) {
		p := expecting(c, "pods")
		p.client = testkit.Value(rest.HTTPClientFor(p.healer.Config()))
		test(t, c, p)
	})
}

// lockServer adds to the simulated server objects named lock and plain, and watches in any form.
type lockServer struct {
	client *plainClient
	next   http.RoundTripper
}

func (s lockServer) RoundTrip(r *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	switch isLock := strings.HasSuffix(r.URL.Path, "/lock"); {
	case isLock && r.Method != http.MethodGet && !s.client.leads.Load():
		answer.WriteHeader(http.StatusConflict)
	case isLock:
		record := `{"holderIdentity":"a","leaseDurationSeconds":15}`
		fmt.Fprintf(answer, `{"metadata":{"name":"lock","resourceVersion":"%d","annotations":{"control-plane.alpha.kubernetes.io/leader":%q}},"spec":%s}`,
			time.Now().Unix(), record, record)
	case strings.HasSuffix(r.URL.Path, "/plain"):
		fmt.Fprint(answer, `{"metadata":{}}`)
	case r.URL.Query().Has("accepted"):
		r = r.Clone(r.Context())
		r.URL.RawQuery = "watch=1"
		r.Header.Del("Accept")
		fallthrough
	default:
		return s.next.RoundTrip(r)
	}
	return answer.Result(), nil
}

func (p *plainClient) send(method, path string) *http.Response {
	r := testkit.Value(http.NewRequestWithContext(context.Background(), method, p.host+path, nil))
	r.Header = p.header.Clone()
	resp, err := p.client.Do(r)
	holds(p.t, err)
	return resp
}

func (p *plainClient) do(method, path string) {
	resp := p.send(method, path)
	defer resp.Body.Close()
	_, err := io.Copy(io.Discard, resp.Body)
	holds(p.t, err)
}

func (p *plainClient) start() { p.do(http.MethodGet, "/api") }

// watch returns a function that closes the watch.
func (p *plainClient) watch(path string) func() {
	resp := p.send(http.MethodGet, path) //nolint:bodyclose // The function that is returned does.
	done := make(chan struct{})
	go func() { defer close(done); _, _ = io.Copy(io.Discard, resp.Body) }()
	return func() { _ = resp.Body.Close(); <-done; pass(time.Millisecond) }
}

func (p *plainClient) probe(path string) (ok bool, body string) {
	answer := httptest.NewRecorder()
	p.healer.Handler().ServeHTTP(answer, httptest.NewRequestWithContext(context.Background(), http.MethodGet, path, nil))
	return answer.Code == http.StatusOK, answer.Body.String()
}

// staysAlive calls each function every 5 s.
func (p *plainClient) staysAlive(d time.Duration, each ...func()) {
	p.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); pass(5 * time.Second) {
		for _, do := range each {
			do()
		}
		if ok, body := p.probe("/livez"); !ok || len(p.core.Abandonments()) > 0 {
			p.t.Fatalf("with %v to go, it is to be restarted: %s", time.Until(end), body)
		}
	}
}

// failsInTime checks that /livez fails about AbandonAfter from now.
func (p *plainClient) failsInTime(reason string, each ...func()) {
	p.t.Helper()
	p.staysAlive(abandonAfter-10*time.Second, each...)
	for range 10 {
		for _, do := range each {
			do()
		}
		pass(5 * time.Second)
	}
	p.fails(reason)
}

func (p *plainClient) fails(reason string) {
	p.t.Helper()
	if ok, body := p.probe("/livez"); ok || !strings.Contains(body, reason) {
		p.t.Fatalf("/livez says %q, want %q", body, reason)
	}
}

func TestAnExpectedResourceMustBeWatchedOnceItIsServed(t *testing.T) {
	onlyInShop := func(r simapi.Request) error {
		if r.Verb != simapi.Discover && r.Namespace != "shop" {
			return r.Forbidden()
		}
		return nil
	}
	for name, unserved := range map[string]func(*cluster) (serve func()){
		"the CRD is late": func(c *cluster) func() { return func() { c.Install(simapi.Widgets) } },
		"discovery never shows it": func(c *cluster) func() {
			c.Set(func(b *simapi.Behavior) { b.HiddenGroups = []string{simapi.Widgets.Group} })
			return func() { c.Install(simapi.Widgets) }
		},
		"rights in one namespace": func(c *cluster) func() {
			c.refuse(onlyInShop)
			return func() { c.Install(simapi.Widgets) }
		},
		"the server is down": func(c *cluster) func() {
			c.Install(simapi.Widgets)
			pass(30 * time.Second)
			return c.inject(faults.Status(http.StatusServiceUnavailable)).Lift
		},
		"the CRD goes, with rights in one namespace": func(c *cluster) func() {
			c.refuse(onlyInShop)
			c.Install(simapi.Widgets)
			pass(30 * time.Second)
			c.Uninstall(simapi.Widgets)
			return func() { c.Install(simapi.Widgets) }
		},
	} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			p := expecting(c, "widgets.example.com")
			p.start()
			serve := unserved(c)
			p.staysAlive(4 * time.Minute)
			serve()
			p.failsInTime("no watch of widgets.example.com")
			defer p.watch("/apis/example.com/v1/namespaces/shop/widgets?watch=1")()
			p.core.ForgetClient()
			p.staysAlive(time.Minute)
		})
	}
}

func TestAClientThatGaveUpOnAnOldVersionHasAbandonedItsWatch(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.Install(simapi.Widgets)
		p := expecting(c, "widgets.example.com")
		p.do(http.MethodGet, "/apis/example.com/v1beta1/widgets?watch=1")
		p.failsInTime("watch of widgets.example.com")
	})
}

func TestAProgramThatMakesNoRequestFailsLivezUntilItDoes(t *testing.T) {
	inProxyAndLibrary(t, func(t tb, _ *cluster, p *plainClient) {
		p.failsInTime("steadywatch inject")
		<-p.core.Abandonments()
		p.core.ForgetClient()
		p.failsInTime("kubeconfig of its own")
		testkit.Equal(t, len(p.core.Abandonments()), 0, "second restarts")
		testkit.Equal(t, p.healer.Unprotected()["no-request"], 1, "count")
		testkit.Equal(t, len(p.log.Lines("client is not protected")), 1, "warnings")

		p.start() // It was only slow, and now has its whole time.
		p.failsInTime("no watch of pods")
		if _, body := p.probe("/statusz"); strings.Contains(body, "no request") {
			t.Errorf("/statusz still has the old cause: %s", body)
		}
	})
}

func TestAFirstListMayTakeLongButPollingIsNoWatch(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		p := expecting(c, "pods")
		c.inject(faults.Status(http.StatusServiceUnavailable), faults.Lists(), faults.For(4*time.Minute))
		poll := func() { p.do(http.MethodGet, "/api/v1/pods") }
		p.staysAlive(4*time.Minute, poll)
		p.failsInTime("no watch of pods", poll)
	})
}

func TestNothingIsExpectedOfAStandbyUntilItLeads(t *testing.T) {
	for name, lock := range map[string]string{"lease": leasePath, "configmap": "/api/v1/namespaces/shop/configmaps/lock"} {
		t.Run(name, func(t *testing.T) {
			inProxyAndLibrary(t, func(t tb, _ *cluster, p *plainClient) {
				tryLock := func() { p.do(http.MethodGet, lock); p.do(http.MethodPut, lock) }
				p.staysAlive(5*time.Minute, tryLock)
				if ok, body := p.probe("/readyz"); !ok {
					t.Errorf("a standby is not ready: %s", body)
				}
				p.leads.Store(true)
				p.failsInTime("no watch of pods", tryLock)
				<-p.core.Abandonments()

				closeWatch := p.watch(watchPods)
				p.leads.Store(false)
				p.staysAlive(20*time.Second, tryLock)
				closeWatch()
				p.staysAlive(5*time.Minute, tryLock)
				testkit.Equal(t, len(p.log.Lines("client is a standby")), 2, "messages")
			})
		})
	}
}

func TestOtherReadsMakeNoStandby(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		p := expecting(c, "pods")
		p.failsInTime("no watch of pods", func() {
			p.do(http.MethodGet, "/api/v1/namespaces/shop/configmaps/plain")
			p.do(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/lock")
			p.do(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/shop/leases")
			p.do(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/shop/leases/absent")
			p.do(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/shop/leases/plain")
		})
	})
}

// It may be a standby that keeps its caches warm, or no standby at all.
func TestAClientThatWatchesWhileItReadsALockMustKeepWatching(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		p := expecting(c, "pods")
		readLock := func() { p.do(http.MethodGet, leasePath) }
		closeWatch := p.watch(watchPods)
		p.staysAlive(2*abandonAfter, readLock)
		closeWatch()
		p.failsInTime("watch of pods ended", readLock)
	})
}

// supervise restarts the program as --restart does, and returns how often.
func (p *plainClient) supervise(d time.Duration, started func()) (restarts int) {
	for end := time.Now().Add(d); time.Now().Before(end); pass(10 * time.Second) {
		if len(p.core.Abandonments()) > 0 {
			restarts++
			p.core.ForgetClient()
			started()
		}
	}
	return restarts
}

func TestRestartsThatDoNotHelpAreNotRepeated(t *testing.T) {
	for name, most := range map[string]int{"never watches": 1, "watches for a moment": 3} {
		simulateAs(t, name, func(t tb, c *cluster) {
			p := expecting(c, "pods")
			started := p.start
			if most > 1 {
				started = func() { p.watch(watchPods)() }
			}
			started()
			testkit.Equal(t, p.supervise(15*time.Minute, started), most, "restarts of a standby")
			testkit.Equal(t, len(p.log.Lines("restarts have not helped")), 1, "warnings")
			p.fails("watch of pods")

			closeWatch := p.watch(watchPods)
			pass(time.Minute)
			closeWatch()
			testkit.Equal(t, p.supervise(2*time.Minute, p.start), 1, "restarts of a leader")
		})
	}
}

func TestRestartsGoOnWhileTheClientIsRefused(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.inject(faults.Status(http.StatusForbidden), faults.Resource("pods"), faults.For(6*time.Minute))
		p, closeWatch := expecting(c, "pods"), func() {}
		started := func() { closeWatch(); closeWatch = p.watch(watchPods) }
		started()
		p.supervise(10*time.Minute, started)
		p.staysAlive(3 * time.Minute)
		closeWatch()
	})
}

func TestRestartsGoOnUntilALongLagOfDiscoveryIsOver(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.inject(faults.StaleDiscovery("example.com"), faults.For(6*time.Minute))
		p, closeWatch := expecting(c, "widgets.example.com"), func() {}
		started := func() {
			resp := p.send(http.MethodGet, "/apis")
			defer resp.Body.Close()
			if strings.Contains(string(testkit.Value(io.ReadAll(resp.Body))), "example.com") {
				closeWatch = p.watch(allWidgets + "?watch=1")
			}
		}
		started()
		p.supervise(10*time.Minute, started)
		p.staysAlive(3 * time.Minute)
		closeWatch()
	})
}

func TestAProgramThatOnlyPollsOrRetriesKeepsFailingLivez(t *testing.T) {
	for name, paths := range map[string][]string{
		"discovery":       {"/api"},
		"lists":           {"/api/v1/pods"},
		"paged lists":     {"/api/v1/pods?limit=1", "/api/v1/pods?limit=1&continue="},
		"refused lists":   {"/api/v1/namespaces/bank/pods"},
		"refused watches": {"/api/v1/namespaces/bank/pods?watch=1"},
		"a wrong version": {"/api/v0/pods?watch=1"},
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.put("shop/a", "shop/b")
			c.refuse(func(r simapi.Request) error {
				if r.Namespace == "bank" {
					return r.Forbidden()
				}
				return nil
			})
			p := expecting(c, "pods")
			poll := func() {
				var page metav1.PartialObjectMetadataList
				for _, path := range paths {
					resp := p.send(http.MethodGet, path+url.QueryEscape(page.Continue))
					_ = json.Unmarshal(testkit.Value(io.ReadAll(resp.Body)), &page) // Only a page has a token.
					holds(t, resp.Body.Close())
				}
			}
			p.failsInTime("no watch of pods", poll)
			for range 20 {
				poll()
				p.fails("no watch of pods")
				pass(30 * time.Second)
			}
		})
	}
}

func TestEveryUnhealedWatchIsReported(t *testing.T) {
	const table = "application/json;as=Table;g=meta.k8s.io;v=v1"
	for _, test := range []struct{ cause, query, accept string }{
		{"query", "&accepted&sendInitialEvents=false&resourceVersionMatch=NotOlderThan", ""},
		{"query", "&accepted&a;b", ""},
		{"encoding", "&accepted", "application/cbor"},
		{"table", "&accepted&includeObject=None", table},
		{"table", "&accepted&sendInitialEvents=true&resourceVersionMatch=NotOlderThan", table},
		{"version", "&accepted&resourceVersion=x7", ""},
		{"list-refused", "", ""},
	} {
		t.Run(test.cause, func(t *testing.T) {
			inProxyAndLibrary(t, func(t tb, c *cluster, p *plainClient) {
				c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
				c.refuse(func(r simapi.Request) error {
					if r.Verb == simapi.List || r.Namespace == "bank" {
						return r.Forbidden()
					}
					return nil
				})
				if test.accept != "" {
					p.header.Set("Accept", test.accept)
				}
				p.do(http.MethodGet, "/api/v1/namespaces/bank/pods?watch=1"+test.query)
				testkit.Equal(t, p.healer.Unprotected()[test.cause], 0, "count of a refused watch")
				p.checkUnhealed(test.cause, test.query)
			})
		})
	}
	simulateAs(t, "credentials", func(_ tb, c *cluster) {
		p := expecting(c, "pods")
		config := p.healer.Config()
		config.BearerToken = "another"
		p.client = testkit.Value(rest.HTTPClientFor(config))
		p.checkUnhealed("credentials", "")
	})
}

func (p *plainClient) checkUnhealed(cause, query string) {
	p.t.Helper()
	defer p.watch("/api/v1/configmaps?watch=1" + query)()
	p.staysAlive(10 * time.Second)
	for range 20 {
		closeWatch := p.watch(watchPods + query)
		p.fails("the watch of pods is not healed")
		closeWatch()
	}
	p.staysAlive(10 * time.Second)
	testkit.Equal(p.t, p.healer.Unprotected()[cause], 21, "count")
	testkit.Equal(p.t, len(p.log.Lines("watch is passed on unhealed", "cause="+cause)), 2, "warnings")
	if all := p.healer.Status(); len(all) != 1 || all[0].State != steadywatch.Unprotected || all[0].Live || all[0].Err == nil {
		p.t.Errorf("want only the watch that is not expected, got %+v", all)
	}
}

func TestAPortScanDoesNotFailLivezOfAProgramThatWaitsForItsCRD(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		p := expecting(c, "widgets.example.com")
		p.start()
		pass(time.Minute)
		p.staysAlive(5*time.Minute, func() { p.core.HandshakeFailed(io.EOF, false); p.core.HandshakeFailed(io.EOF, true) })
	})
}

func TestASpareConnectionIsNoFailedHandshake(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		p := expecting(c, "pods")
		leave := func() { p.core.HandshakeFailed(io.EOF, true) }
		for _, steps := range [][]func(){{leave, p.start}, {p.start, leave}} {
			for _, step := range steps {
				step()
				pass(time.Second)
			}
			pass(10 * time.Second)
		}
		testkit.Equal(t, p.healer.Unprotected()["handshake"], 0, p.log.String())
		leave()
		pass(10 * time.Second)
		testkit.Equal(t, p.healer.Unprotected()["handshake"], 1, "with no request near it")
	})
}

func TestAProgramThatGaveUpAfterAFailedHandshakeKeepsItsCause(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		p := expecting(c, "pods")
		p.core.HandshakeFailed(io.EOF, true)
		pass(time.Hour)
		p.fails("EOF")
	})
}

func TestAFailedHandshakeFailsReadyzAndExplainsAMissingWatch(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		p := expecting(c, "pods")
		knock := func() { p.core.HandshakeFailed(io.EOF, false); p.core.TokenRefused(io.ErrClosedPipe) }
		knock()
		if ready, body := p.probe("/readyz"); ready || !strings.Contains(body, "EOF") {
			t.Errorf("/readyz says %q", body)
		}
		pass(time.Second)
		p.start()
		p.failsInTime("EOF; " + io.ErrClosedPipe.Error())
		<-p.core.Abandonments()

		defer p.watch(watchPods)()
		p.staysAlive(5*time.Minute, knock)
		if ready, body := p.probe("/readyz"); ready || len(p.log.Lines("client is not protected")) != 2 {
			t.Errorf("/readyz says %q, and the log:\n%s", body, &p.log)
		}
		pass(2 * abandonAfter)
		testkit.Equal(t, slices.ContainsFunc(p.healer.Status(), func(s steadywatch.Status) bool { return s.Err != nil }), false, "an old failure shows")
	})
}

func TestNoRequestFailsReadyzThoughTheResourceIsNotServed(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		p := expecting(c, "widgets.example.com")
		p.staysAlive(2 * abandonAfter)
		if ready, body := p.probe("/readyz"); ready || !strings.Contains(body, "no request") {
			t.Errorf("/readyz says %q", body)
		}
	})
}

func TestAnExpectedNameThatIsNotFoundShowsButFailsNoProbe(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		p := expecting(c, "widgets.example.com")
		p.start()
		p.staysAlive(2 * abandonAfter)
		all := p.healer.Status()
		if len(all) != 1 || all[0].State != steadywatch.Unprotected || !all[0].Live {
			t.Fatalf("got %+v", all)
		}
		testkit.Mentions(t, all[0].Err, "widgets.example.com")
		c.Install(simapi.Widgets)
		pass(30 * time.Second)
		testkit.Equal(t, len(p.healer.Status()), 0, "entries once it is served")
		testkit.Equal(t, p.healer.Unprotected()["not-found"], 1, "count")
	})
}

func TestACallerThatKeepsAnExpiredTokenFailsLivez(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		p := expecting(c, "pods")
		p.core.PassOnTokens(func(string) bool { return true })
		p.header.Set("Authorization", "Bearer old")
		try := func() { p.do(http.MethodGet, watchPods) }
		c.refuse(func(simapi.Request) error { return apierrors.NewUnauthorized("no token works") })
		p.staysAlive(4*time.Minute, try)

		c.refuse(func(r simapi.Request) error {
			if r.Token == "old" {
				return apierrors.NewUnauthorized("expired")
			}
			return nil
		})
		p.failsInTime("token is missing or wrong", try)
		<-p.core.Abandonments()

		c.refuse(nil)
		defer p.watch(watchPods)()
		p.staysAlive(2 * time.Minute)
		testkit.Equal(t, p.healer.Unprotected()["token"] > 0, true, "counted")
	})
}

func TestTheCheckOfAClosedWatchObeysTheRetryAfterThatTheWatchGot(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		h := heal(c, "application/json", steadywatch.HealOptions{})
		options := metav1.ListOptions{ResourceVersion: h.listed(), TimeoutSeconds: new(int64(2))}
		h.watch(options)
		h.expect(3*time.Second, "END")
		c.inject(faults.Throttle(time.Minute), faults.Watches(), faults.Once())
		h.watch(options)
		pass(2 * time.Minute)
		holds(t, check.Polite(c.asked()))
	})
}
