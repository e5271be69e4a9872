package simtest_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	allCRDs    = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	widgetsCRD = allCRDs + "/widgets.example.com"
	widgetsV1  = "/apis/example.com/v1"
	allWidgets = widgetsV1 + "/widgets"

	asAggregated = "Accept: application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

	servesV1    = `{"spec":{"versions":[{"name":"v1","served":true},{"name":"v0","served":false}]}}`
	established = `{"status":{"conditions":[{"type":"Established","status":"True"}]}}`

	longestHold = 25 * time.Second
)

// A discoverer is a client behind a Healer, on a server that has CRDs.
type discoverer struct {
	*cluster
	ctx  context.Context //nolint:containedctx // It ends the client's watches with the test.
	http *http.Client
	log  testkit.Log
}

func discovering(t *testing.T, name string, test func(d *discoverer)) {
	t.Helper()
	simulateAs(t, name, func(t tb, c *cluster) {
		c.Install(crds)
		test(newDiscoverer(t, c, c.config))
	})
}

func newDiscoverer(t tb, c *cluster, config *rest.Config, expect ...string) *discoverer {
	ctx, cancel := context.WithCancel(context.Background())
	d := &discoverer{cluster: c, ctx: ctx}
	healer, err := steadywatch.NewHealer(config, steadywatch.HealOptions{Expect: expect, Logger: slog.New(slog.NewTextHandler(&d.log, nil))})
	holds(t, err)
	t.Cleanup(func() { cancel(); holds(t, healer.Close()) })
	d.http, err = rest.HTTPClientFor(healer.Config())
	holds(t, err)
	return d
}

func (d *discoverer) establishWidgets() {
	d.Put(crds, "widgets.example.com", servesV1, established)
	d.Install(simapi.Widgets)
}

func (d *discoverer) removeWidgets() {
	d.Delete(crds, "widgets.example.com")
	d.Uninstall(simapi.Widgets)
}

type reply struct {
	code     int
	body     string
	took     time.Duration
	requests int // that the Healer made meanwhile, other than for its watches and for the new CRDs
}

// get reads the whole answer, and that of a watch in the background.
func (d *discoverer) get(target string, headers ...string) reply {
	req, err := http.NewRequestWithContext(d.ctx, http.MethodGet, d.config.Host+target, nil)
	holds(d.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	began, before := time.Now(), len(d.proxy.Requests())
	resp, err := d.http.Do(req)
	holds(d.t, err)
	read := func() string {
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
	if req.URL.Query().Has("watch") {
		go read()
		pass(time.Second)
		return reply{}
	}
	r := reply{code: resp.StatusCode, body: read(), took: time.Since(began)}
	for _, request := range d.proxy.Requests()[before:] {
		if request.Verb != faults.VerbWatch && !request.Query.Has("includeObject") {
			r.requests++
		}
	}
	return r
}

// waitsFor checks that an answer outlasts a fault of 6 s, and then has a word.
func (d *discoverer) waitsFor(word string, fault faults.Fault, target string, headers ...string) {
	d.t.Helper()
	d.inject(fault, faults.For(6*time.Second))
	r := d.get(target, headers...)
	if r.code != http.StatusOK || !strings.Contains(r.body, word) || r.took < 6*time.Second || r.took > 12*time.Second {
		d.t.Fatalf("%s gave %+v, want %q soon after 6 s", target, r, word)
	}
	pass(15 * time.Second) // for the budget
}

// atOnce checks that an answer comes with no wait, for at most so many requests.
func (d *discoverer) atOnce(requests int, target string, headers ...string) {
	d.t.Helper()
	r := d.get(target, headers...)
	if r.took > 0 || r.requests > requests {
		d.t.Fatalf("%s gave %+v, want it at once, for %d requests", target, r, requests)
	}
}

func TestDiscoveryWaitsForAResourceThatTheClientKnowsOf(t *testing.T) {
	for name, show := range map[string][]string{
		"CRD watch":      {allCRDs + "?watch=1"},
		"CRD list":       {allCRDs},
		"CRD get":        {widgetsCRD},
		"CRD metadata":   {allCRDs + "?watch=1", "Accept: " + api.Metadata.Watch},
		"resource list":  {allWidgets},
		"resource watch": {allWidgets + "?watch=1"},
	} {
		discovering(t, name, func(d *discoverer) {
			d.establishWidgets()
			d.get(show[0], show[1:]...)
			d.atOnce(1, "/apis")
			d.atOnce(1, "/apis", asAggregated)
			d.atOnce(1, widgetsV1)
			d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis")
			d.waitsFor("widgets", faults.StaleDiscovery("widgets.example.com"), widgetsV1)
		})
	}
	discovering(t, "each document", func(d *discoverer) {
		d.establishWidgets()
		d.get(allCRDs)
		noGroup, broken := faults.StaleDiscovery("example.com"), faults.FailingDiscovery("example.com")
		d.waitsFor("example.com", noGroup, "/apis/example.com")
		d.waitsFor("widgets", noGroup, widgetsV1)
		d.waitsFor("widgets", broken, widgetsV1)
		d.waitsFor("widgets", broken, "/apis", asAggregated)
		d.waitsFor("widgets", faults.StaleDiscovery("widgets.example.com"), "/apis", asAggregated)
	})
	simulateAs(t, "expected", func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.inject(faults.StaleDiscovery("example.com"), faults.For(time.Second))
		d := newDiscoverer(t, c, c.config, "widgets.example.com")
		d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis")
	})
	discovering(t, "built in", func(d *discoverer) {
		d.get("/api/v1/pods?watch=1")
		d.waitsFor("pods", faults.StaleDiscovery("pods"), "/api/v1")
		d.waitsFor("pods", faults.StaleDiscovery("pods"), "/api", asAggregated)
	})
	discovering(t, "established since it was shown", func(d *discoverer) {
		d.Put(crds, "widgets.example.com", servesV1)
		d.get(widgetsCRD)
		d.establishWidgets()
		d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis")
	})
	discovering(t, "established while the answer is on its way", func(d *discoverer) {
		d.get(allCRDs + "?watch=1")
		d.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.Discover {
				d.refuse(nil)
				d.establishWidgets()
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis")
	})
	discovering(t, "a new version", func(d *discoverer) {
		d.establishWidgets()
		d.get(allCRDs + "?watch=1")
		d.Put(crds, "widgets.example.com", `{"spec":{"versions":[{"name":"v1","served":false},{"name":"v2","served":true}]}}`)
		pass(time.Second)
		v2 := simapi.Widgets
		v2.Version = "v2"
		time.AfterFunc(3*time.Second, func() { d.Install(v2) })
		if r := d.get("/apis"); !strings.Contains(r.body, "example.com/v2") {
			d.t.Fatalf("got %+v", r)
		}
		d.atOnce(1, widgetsV1)
	})
	discovering(t, "the server that lags does not serve it either", func(d *discoverer) {
		d.establishWidgets()
		d.get(allWidgets)
		d.inject(faults.Status(http.StatusNotFound), faults.Resource("widgets"))
		d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis")
	})
	discovering(t, "no right to list CRDs", func(d *discoverer) {
		d.establishWidgets()
		d.get(widgetsCRD)
		d.inject(faults.Status(http.StatusForbidden), faults.Lists())
		d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis")
	})
}

func TestDiscoveryDoesNotWaitForWhatItRightlyLacks(t *testing.T) {
	for name, c := range map[string]struct {
		show   string
		change func(*discoverer)
		checks int
	}{
		"deleted in the watch": {allCRDs + "?watch=1", (*discoverer).removeWidgets, 0},
		"deleted after a list": {allCRDs, (*discoverer).removeWidgets, 1},
		"deleted while in use": {allWidgets, (*discoverer).removeWidgets, 2},
		"no longer served": {allCRDs + "?watch=1", func(d *discoverer) {
			d.Put(crds, "widgets.example.com", `{"spec":{"versions":[{"name":"v1","served":false}]}}`)
			d.Uninstall(simapi.Widgets)
		}, 0},
		"being deleted": {allCRDs + "?watch=1", func(d *discoverer) {
			d.Put(crds, "widgets.example.com", `{"metadata":{"deletionTimestamp":"2000-01-01T00:00:00Z"}}`)
			d.Uninstall(simapi.Widgets)
		}, 0},
		"another is never established": {allCRDs + "?watch=1", func(d *discoverer) { d.Put(crds, "cogs.example.org", servesV1) }, 0},
		"another has a name in use": {allCRDs, func(d *discoverer) {
			d.Put(crds, "cogs.example.org", servesV1, `{"status":{"conditions":[{"type":"NamesAccepted","status":"False"}]}}`)
			d.get(allCRDs)
		}, 0},
		"many deleted after a list": {allCRDs, func(d *discoverer) {
			for i := range 20 {
				d.Put(crds, fmt.Sprint("cogs.example.org", i), servesV1, established)
			}
			d.get(allCRDs)
			for i := range 20 {
				d.Delete(crds, fmt.Sprint("cogs.example.org", i))
			}
		}, 4},
		"an aggregated API that is down": {allWidgets, func(d *discoverer) {
			d.inject(faults.FailingDiscovery("example.com"))
			d.inject(faults.Status(http.StatusServiceUnavailable), faults.Resource("widgets"))
		}, 1},
	} {
		discovering(t, name, func(d *discoverer) {
			d.establishWidgets()
			d.get(c.show)
			c.change(d)
			pass(time.Second)
			d.atOnce(1+c.checks, "/apis", asAggregated)
			for _, target := range []string{"/apis", widgetsV1, "/apis/example.com/v0"} {
				d.atOnce(1, target)
			}
		})
	}
}

func TestDiscoveryWaitsOnceAndWithinBounds(t *testing.T) {
	bounded := func(name string, test func(*discoverer)) {
		discovering(t, name, func(d *discoverer) {
			d.establishWidgets()
			d.get(allWidgets)
			test(d)
		})
	}
	bounded("one document stays wrong", func(d *discoverer) {
		broken := d.inject(faults.FailingDiscovery("example.com"))
		if r := d.get(widgetsV1); r.code != http.StatusServiceUnavailable || r.took > longestHold || r.took < longestHold-2*time.Second {
			d.t.Fatalf("got %+v", r)
		}
		testkit.Equal(d.t, len(d.log.Lines("level=WARN")), 1, d.log.String())
		for i := range 3 {
			pass(time.Hour)
			other := simapi.Resource{Group: "example.com", Version: "v1", Plural: fmt.Sprint("cogs", i), Kind: "Cog"}
			d.Install(other)
			d.get(widgetsV1 + "/" + other.Plural)
			d.get(allWidgets)
			d.atOnce(1, "/apis")
			d.atOnce(1, widgetsV1)
		}
		broken.Lift()
		d.atOnce(1, widgetsV1)
		d.waitsFor("widgets", faults.StaleDiscovery("example.com"), widgetsV1)
	})
	bounded("the request's timeout", func(d *discoverer) {
		d.inject(faults.StaleDiscovery("example.com"))
		if r := d.get("/apis?timeout=5s"); r.code != http.StatusOK || r.took == 0 || r.took > 4*time.Second {
			d.t.Fatalf("got %+v", r)
		}
	})
	bounded("the server goes away", func(d *discoverer) {
		d.inject(faults.StaleDiscovery("example.com"))
		time.AfterFunc(time.Second, func() { d.inject(faults.Refuse()) })
		if r := d.get("/apis"); r.took > longestHold {
			d.t.Fatalf("got %+v", r)
		}
	})
	bounded("Retry-After", func(d *discoverer) {
		d.refuse(func(r simapi.Request) error {
			if r.Verb != simapi.Discover {
				return nil
			}
			d.refuse(nil)
			return apierrors.NewServerTimeout(r.Resource.GroupResource(), "get", 10)
		})
		if r := d.get(widgetsV1); r.code != http.StatusOK || r.took != 10*time.Second {
			d.t.Fatalf("got %+v", r)
		}
	})
	bounded("many requests share the budget", func(d *discoverer) {
		const clients = 30
		lag := d.inject(faults.StaleDiscovery("example.com"), faults.For(15*time.Second))
		var wg sync.WaitGroup
		for range clients {
			wg.Go(func() {
				if r := d.get("/apis"); !strings.Contains(r.body, "example.com") {
					d.t.Errorf("got %+v", r)
				}
			})
		}
		if wg.Wait(); lag.Fired() > clients+api.BudgetRequests/2 {
			d.t.Fatalf("%d requests met the lag", lag.Fired())
		}
	})
}

func TestDiscoveryWaitsOnlyForTheUserWhoWasShownACRD(t *testing.T) {
	discovering(t, "impersonation", func(d *discoverer) {
		d.establishWidgets()
		d.get(widgetsCRD, "Impersonate-User: ann")
		d.get(allWidgets, "Impersonate-User: ann")
		lag := d.inject(faults.StaleDiscovery("example.com"))
		d.atOnce(1, "/apis")
		d.atOnce(1, "/apis", "Impersonate-User: bob")
		lag.Lift()
		d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis", "Impersonate-User: ann")
	})
}

func TestNotModifiedDoesNotHideALaggingDiscovery(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		// The ETag says whether the document has the group.
		var notModified testkit.List[bool]
		config := c.Config()
		config.Transport = roundTrip(func(r *http.Request) (*http.Response, error) {
			resp, err := c.RoundTrip(r)
			if err != nil || r.URL.Path != "/apis" {
				return resp, err
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			out := &http.Response{StatusCode: http.StatusOK, Header: resp.Header, Body: io.NopCloser(strings.NewReader(string(body)))}
			out.Header.Set("ETag", fmt.Sprint(strings.Contains(string(body), "widgets")))
			if r.Header.Get("If-None-Match") == out.Header.Get("ETag") {
				out.StatusCode, out.Body = http.StatusNotModified, http.NoBody
			}
			notModified.Add(out.StatusCode == http.StatusNotModified)
			return out, err
		})
		c.config = config
		c.Install(crds)
		d := newDiscoverer(t, c, config)
		code := func(etag string) int { return d.get("/apis", asAggregated, "If-None-Match: "+etag).code }

		d.Set(func(b *simapi.Behavior) { b.HiddenGroups = []string{"example.com"} })
		d.establishWidgets()
		testkit.Equal(t, code("false"), http.StatusNotModified)
		d.get(allCRDs)
		time.AfterFunc(time.Second, func() { d.Set(func(b *simapi.Behavior) { b.HiddenGroups = nil }) })
		testkit.Equal(t, code("false"), http.StatusOK)

		before := len(notModified.All())
		testkit.Equal(t, code("true"), http.StatusNotModified)
		d.get("/apis/apps/v1/deployments")
		testkit.Equal(t, []int{code("true"), code("true")}, []int{http.StatusNotModified, http.StatusNotModified})
		testkit.Equal(t, notModified.All()[before:], []bool{true, false, true}, "the server's own 304s")
	})
}

func TestAClientThatStartsDuringALagWaitsForACRD(t *testing.T) {
	for _, age := range []time.Duration{time.Second, time.Hour} {
		simulateAs(t, age.String(), func(t tb, c *cluster) {
			var lists, rows testkit.List[string]
			config := rest.CopyConfig(c.config)
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTrip(func(r *http.Request) (*http.Response, error) {
					if !strings.Contains(r.Header.Get("Accept"), "as=Table") {
						return next.RoundTrip(r)
					}
					lists.Add(r.URL.RequestURI())
					answer := httptest.NewRecorder()
					fmt.Fprintf(answer, `{"columnDefinitions":[{"name":"Name"},{"name":"Created At"}],"rows":[%s]}`, strings.Join(rows.All(), ","))
					return answer.Result(), nil
				})
			})
			c.Install(crds)
			d := newDiscoverer(t, c, config)
			d.atOnce(1, "/apis", asAggregated)
			testkit.Equal(t, len(lists.All()), 0, "lists for client-go")
			d.atOnce(1, "/apis") // An earlier run of the client.
			testkit.Equal(t, lists.All(), []string{allCRDs + "?includeObject=None&resourceVersion=0"})

			d.establishWidgets()
			const row = `{"cells":[%q,%q]}`
			rows.Add(fmt.Sprintf(row, "widgets.example.com", time.Now().Add(-age).Format(time.RFC3339)))
			for i := range 10 {
				rows.Add(fmt.Sprintf(row, fmt.Sprint("x.unserved", i), "1999-01-01T00:00:00Z"))
			}
			d.waitsFor("example.com", faults.StaleDiscovery("example.com"), "/apis")
			for range 20 {
				d.get("/apis")
			}
			testkit.Equal(t, len(lists.All()), 3, "lists for a client that polls")
		})
	}
}

func TestA404ThatContradictsANewCRDIsRetried(t *testing.T) {
	for _, target := range []string{allWidgets, allWidgets + "?watch=1", allWidgets + "?watch=1&resourceVersion=1"} {
		for name, c := range map[string]struct {
			change func(*discoverer)
			lag    time.Duration
			want   int
			within time.Duration
		}{
			"a lag":          {func(*discoverer) {}, 6 * time.Second, http.StatusOK, 15 * time.Second},
			"it never ends":  {func(*discoverer) {}, time.Hour, http.StatusNotFound, longestHold},
			"deleted":        {(*discoverer).removeWidgets, time.Hour, http.StatusNotFound, 0},
			"shown long ago": {func(*discoverer) { pass(2 * time.Minute) }, time.Hour, http.StatusNotFound, 0},
			"version is gone": {func(d *discoverer) {
				d.Put(crds, "widgets.example.com", `{"spec":{"versions":[{"name":"v2","served":true}]}}`)
			}, time.Hour, http.StatusNotFound, 0},
		} {
			discovering(t, name, func(d *discoverer) {
				d.establishWidgets()
				d.get(allCRDs)
				c.change(d)
				d.inject(faults.Status(http.StatusNotFound), faults.Resource("widgets"), faults.For(c.lag))
				ctx, cancel := context.WithTimeout(d.ctx, 5*time.Minute)
				defer cancel()
				began := time.Now()
				resp, err := d.http.Do(testkit.Value(http.NewRequestWithContext(ctx, http.MethodGet, d.config.Host+target, nil)))
				holds(d.t, err)
				defer resp.Body.Close()
				if resp.StatusCode != c.want || time.Since(began) > c.within {
					d.t.Errorf("%s gave %d after %v", target, resp.StatusCode, time.Since(began))
				}
			})
		}
	}
}
