package simtest_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// A replica answers in the server's place, in JSON, whenever it has something to say.
type replica struct {
	next   http.RoundTripper
	answer func(*http.Request) string
}

func (r replica) RoundTrip(req *http.Request) (*http.Response, error) {
	body := r.answer(req)
	if body == "" {
		return r.next.RoundTrip(req)
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// lagsOnce returns a way to have the next watch, or the next list, answered with
// the past. The test fails if none is.
func (c *cluster) lagsOnce(watch bool) (answer func(body string)) {
	var next atomic.Pointer[string]
	c.config.Wrap(func(rt http.RoundTripper) http.RoundTripper {
		return replica{rt, func(r *http.Request) string {
			if query := r.URL.Query(); query.Has("watch") == watch && query.Get("limit") != "1" {
				if body := next.Swap(nil); body != nil {
					return *body
				}
			}
			return ""
		}}
	})
	c.t.Cleanup(func() { testkit.Equal(c.t, next.Load() == nil, true, "the replica was asked") })
	return func(body string) { next.Store(&body) }
}

func podJSON(c check.Change) string {
	return fmt.Sprintf(`{"kind":"Pod","apiVersion":"v1","metadata":{"namespace":%q,"name":%q,"uid":%q,"resourceVersion":%q}}`, c.Namespace, c.Name, c.UID, c.ResourceVersion)
}

func TestAReplicaThatReplaysThePastStepsNothingBack(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		answer := c.lagsOnce(true)
		f := follow(c, objectOptions{})
		c.put("shop/changed", "shop/gone", "shop/changed")
		c.Delete(simapi.Pods, "shop/gone")
		position := c.Put(simapi.Pods, "shop/changed")
		f.news()

		var past strings.Builder
		written := f.history().Written
		for _, w := range written[:3] {
			fmt.Fprintf(&past, `{"type":%q,"object":%s}`, w.Type, podJSON(w))
		}
		fmt.Fprintf(&past, `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":%q}}}`, written[2].ResourceVersion)
		answer(past.String())
		before := len(c.Requests())
		pass(recovery)
		f.expect()
		for _, r := range c.Requests()[before:] {
			if from := r.Query.Get("resourceVersion"); r.Verb == simapi.Watch && from != position {
				testkit.Equal(t, from, written[3].ResourceVersion, "the version to replay the last one from")
			}
		}
	})
}

func TestAListFromALaggingReplicaIsNotBelieved(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
		answer := c.lagsOnce(false)
		f := follow(c, objectOptions{})
		c.put("shop/a", "shop/a", "shop/b")
		f.news()

		// The answer comes twice, which is once less than it takes to be trusted.
		old := f.history().Written[0]
		past := fmt.Sprintf(`{"kind":"PodList","metadata":{"resourceVersion":%q},"items":[%s]}`, old.ResourceVersion, podJSON(old))
		answer(past)
		c.gap(func() { c.put("shop/c") })
		for end := time.Now().Add(maxSilence); f.stats().Reconnects["behind"] == 0 && time.Now().Before(end); {
			pass(time.Millisecond)
		}
		answer(past)
		pass(recovery)
		f.expect("ADDED shop/c inferred")
		testkit.Equal(t, f.stats().Rollbacks, 0, "rollbacks")
	})
}

func TestAnEmptyPageIsNotTheLast(t *testing.T) {
	eachRepresentation(t, func(_ tb, c *cluster, start func() *run) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
		c.inject(faults.EmptyPage())
		c.put("shop/a")
		r := start()
		r.awaitSync(time.Second)
		c.gap(func() { c.put("shop/b") })
		pass(recovery)
		r.expect("ADDED shop/a initial", "ADDED shop/b inferred")
	})
}

func TestAnEventThatIsCountedAgainIsDelivered(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		events := simapi.Resource{Version: "v1", Plural: "events", Kind: "Event"}
		c.Install(events)
		f := follow(c, steadywatch.Options[corev1.Event]{Resources: []string{"events"}})
		c.Put(events, "shop/a.1", `{"reason":"BackOff","count":1}`)
		c.Put(events, "shop/a.1", `{"count":2}`)
		f.expect("ADDED shop/a.1", "MODIFIED shop/a.1")
		testkit.Equal(t, f.last().Object.Count, 2, "count")
		testkit.Equal(t, f.Events.All()[0].ID == f.last().ID, false, "the ID is the same")
	})
}

func TestAnEmptyCollectionIsLiveForAnHour(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		f := follow(c, podOptions{})
		pass(auditEvery + time.Minute)
		for _, s := range f.Timeline().Samples {
			if !s.Live {
				t.Fatalf("not live at %v: %s", s.At, s.Cause)
			}
		}
		testkit.Equal(t, f.stats().Audits, 1, "audits")
		c.put("shop/first")
		f.expect("ADDED shop/first")
	})
}

func TestAPluginsNewTokenIsUsed(t *testing.T) {
	for name, lifetime := range map[string]time.Duration{"it expires": time.Minute, "it is revoked": day} {
		file := filepath.Join(t.TempDir(), "credential")
		simulateAs(t, name, func(t tb, c *cluster) {
			issue := func(token string, lifetime time.Duration) {
				holds(t, os.WriteFile(file, fmt.Appendf(nil,
					`{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":%q,"expirationTimestamp":%q}}`,
					token, time.Now().Add(lifetime).UTC().Format(time.RFC3339)), 0o600))
				c.Set(func(b *simapi.Behavior) { b.Token = token })
			}
			c.config.ExecProvider = &clientcmdapi.ExecConfig{
				APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
				Command: "cat", Args: []string{file},
			}
			issue("first", lifetime)
			f := follow(c, podOptions{})
			c.churn(time.Minute + time.Second)
			issue("second", day)
			c.churn(maxSilence)
			f.settles(time.Second, check.Lossless)
			asked := c.Requests()
			testkit.Equal(t, asked[len(asked)-1].Token, "second", "the last token")
		})
	}
}

func TestChangesWaitForAnInitialObjectThatFails(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a", "shop/b")
		var fixed atomic.Bool
		f := start(c, podOptions{}, func(_ context.Context, e podEvent) error {
			if e.Name == "a" && e.Initial && !fixed.Load() {
				return errSink
			}
			return nil
		})
		pass(time.Second)
		c.put("shop/a", "shop/c")
		pass(time.Minute)
		f.expect()
		fixed.Store(true)
		pass(recovery)
		f.expect("ADDED shop/a initial", "ADDED shop/b initial", "MODIFIED shop/a", "ADDED shop/c")
	})
}

func TestAReceiverMayWaitUntilTheWatcherIsReady(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/old")
		f := prepare(c, podOptions{SkipExisting: true})
		var receiving atomic.Bool
		f.begin(func(context.Context, podEvent) error {
			if !receiving.Load() {
				return errSink
			}
			return nil
		})
		within(t, time.Second, "/readyz passes", func() bool { return f.probe("/readyz") == http.StatusOK })
		testkit.Equal(t, f.stats().HandlerCalls, 0, "calls")
		receiving.Store(true)
		c.put("shop/new")
		f.expect("ADDED shop/new")
	})
}
