// The post-quantum key exchange would take a tenth of the CPU, and no test needs it.
//go:debug tlsmlkem=0

package simtest_test

import (
	"flag"
	"fmt"
	"log"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

type (
	podOptions    = steadywatch.Options[corev1.Pod]
	podEvent      = steadywatch.Event[corev1.Pod]
	objectOptions = steadywatch.Options[unstructured.Unstructured]
	objectEvent   = steadywatch.Event[unstructured.Unstructured]
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides: -rapid.seed=0 draws a new seed.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	goleak.VerifyTestMain(m)
}

// A cluster is a simulated API server behind the fault proxy, on a bubble's clock.
type cluster struct {
	*simapi.Server
	t        tb
	proxy    *faults.Proxy
	config   *rest.Config
	shuffles atomic.Int64
}

func newCluster(t tb, options faults.Options, quirks ...quirk) *cluster {
	t.Helper()
	server := simapi.New()
	options.InMemory, options.ForwardAuthorization = true, true
	upstream := server.Config()
	upstream.Transport = withQuirks(server, quirks)
	proxy, err := faults.Start(upstream, options)
	if err != nil {
		t.Fatalf("start the proxy: %v", err)
	}
	c := &cluster{Server: server, t: t, proxy: proxy, config: proxy.Config()}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("last requests:\n%s", c.traffic())
		}
		proxy.Close()
		pass(time.Minute) // net/http's timers outlive its connections
	})
	return c
}

type scenario = func(tb, *cluster)

func simulate(t *testing.T, test scenario) {
	t.Helper()
	simulateOver(t, faults.Options{}, test)
}

func simulateOver(t *testing.T, path faults.Options, test scenario) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t, path)) })
}

func simulateAs(t *testing.T, name string, test scenario) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		simulate(t, test)
	})
}

func eachWayToList(t *testing.T, test scenario) {
	t.Helper()
	simulateAs(t, "streaming", test)
	simulateAs(t, "paged", func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.NoStreamingLists = true })
		test(t, c)
	})
}

// representations start a Watcher of all Pods in each of the forms on the wire.
var representations = []struct {
	name  string
	start func(*cluster) *run
}{
	{"protobuf", startAs[corev1.Pod]},
	{"json", startAs[unstructured.Unstructured]},
	{"metadata", startAs[metav1.PartialObjectMetadata]},
}

func startAs[T any](c *cluster) *run { return start(c, steadywatch.Options[T]{}, nil).run }

func eachRepresentation(t *testing.T, test func(t tb, c *cluster, start func() *run)) {
	t.Helper()
	for _, r := range representations {
		simulateAs(t, r.name, func(t tb, c *cluster) {
			test(t, c, func() *run { return r.start(c) })
		})
	}
}

// put creates or updates Pods.
func (c *cluster) put(keys ...string) {
	for _, key := range keys {
		c.Put(simapi.Pods, key)
	}
}

// shuffle makes one write of each sort: an update, a creation, a deletion, and a
// name reused.
func (c *cluster) shuffle() {
	n := c.shuffles.Add(1)
	c.put("shop/busy", fmt.Sprint("shop/job-", n))
	c.Delete(simapi.Pods, fmt.Sprint("shop/job-", n-2))
	c.Delete(simapi.Pods, "bank/recreated")
	c.put("bank/recreated")
}

// churn shuffles ten times in the course of d.
func (c *cluster) churn(d time.Duration) {
	for range 10 {
		c.shuffle()
		pass(d / 10)
	}
}

// gap makes writes that no watch sees, and then has the server forget them.
func (c *cluster) gap(write func()) {
	synctest.Wait()
	c.Set(func(b *simapi.Behavior) { b.MuteWatches = true })
	write()
	c.Restart()
	c.Set(func(b *simapi.Behavior) { b.MuteWatches = false })
}

func (c *cluster) refuse(answer func(simapi.Request) error) {
	c.Set(func(b *simapi.Behavior) { b.Refuse = answer })
}

// inject injects a fault, and fails the test if it never fires.
func (c *cluster) inject(fault faults.Fault, rules ...faults.Rule) *faults.Injection {
	in := c.proxy.Inject(fault, rules...)
	c.t.Cleanup(func() {
		if in.Fired() == 0 {
			c.t.Errorf("the fault %v never fired", fault)
		}
	})
	return in
}

// asked returns the requests and refused dials that check.Polite counts.
func (c *cluster) asked(except ...faults.Verb) []check.Request {
	return record.Requests(c.proxy.Requests(), except...)
}

func (c *cluster) traffic() string {
	var lines []string
	for _, r := range c.proxy.Requests() {
		lines = append(lines, fmt.Sprintf("%s conn %d %s?%s: %d, %d events, ended by %q %v\n",
			r.Start.Format("15:04:05.000"), r.Connection, r.Path, r.Query.Encode(), r.Status, r.Events, r.EndedBy, r.Faults))
	}
	return tail(lines)
}
