package library_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A meter counts a client's traffic with no proxy in the way, which would hide
// what a restart does to connections.
type meter struct {
	mu          sync.Mutex
	requests    []time.Time
	connections []time.Time
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (m *meter) attach(cfg *rest.Config) *rest.Config {
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.connections = append(m.connections, time.Now())
		}
		return conn, err
	}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			m.mu.Lock()
			m.requests = append(m.requests, time.Now())
			m.mu.Unlock()
			return next.RoundTrip(r)
		})
	})
	return cfg
}

// cost is the traffic from the first connection that the server accepted.
type cost struct {
	requests, peak, connections int // peak is the most requests in any second
	took                        time.Duration
}

func (m *meter) since(began time.Time) (c cost) {
	m.mu.Lock()
	defer m.mu.Unlock()
	connections := from(m.connections, began)
	if len(connections) == 0 {
		return c
	}
	requests := from(m.requests, connections[0])
	for i, at := range requests {
		c.peak = max(c.peak, len(requests[i:])-len(from(requests, at.Add(time.Second))))
	}
	c.requests, c.connections, c.took = len(requests), len(connections), time.Since(connections[0])
	return c
}

func from(times []time.Time, first time.Time) []time.Time {
	i, _ := slices.BinarySearchFunc(times, first, time.Time.Compare)
	return times[i:]
}

// A streamGroup is a watcher with many streams.
type streamGroup struct {
	name    string
	streams int
	opts    options
	write   func(name string)
	meter   meter
	*eventReader
}

// measure waits until every stream has had proof of life since a time. A slow
// server makes for more retries, so the total may grow with the time taken.
func (c *streamGroup) measure(t *testing.T, phase string, since time.Time) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*rig.Timeout)
	defer cancel()
	behind := func(s steadywatch.Status) bool { return !s.Live || s.LastProof.Before(since) }
	for all := c.Status(); len(all) != c.streams || slices.ContainsFunc(all, behind); all = c.Status() {
		if rig.Sleep(ctx, 100*time.Millisecond) != nil {
			t.Errorf("%s, %s: not all of %d streams are live", c.name, phase, c.streams)
			return
		}
	}
	got := c.meter.since(since)
	t.Logf("%s, %s: %d requests, at most %d in a second, %d connections, live after %v",
		c.name, phase, got.requests, got.peak, got.connections, got.took.Round(100*time.Millisecond))

	// Lists and retries are paced at 100 a second. The watches that follow each are
	// not, and a busy machine bunches them. A server that is slow in the TLS handshake is
	// dialled four times a second.
	limit := cost{requests: c.streams * (4 + int(got.took.Seconds())/2), peak: 600, connections: 20 + 6*int(got.took.Seconds())}
	if phase == "start" {
		limit.connections = c.streams/4 + 1
	}
	if got.requests == 0 || got.requests > limit.requests || got.peak > limit.peak || got.connections > limit.connections {
		t.Errorf("%s, %s: want at most %d requests, %d in a second and %d connections",
			c.name, phase, limit.requests, limit.peak, limit.connections)
	}
}

func TestManyStreamsStartAndRecoverWithoutABurst(t *testing.T) {
	crds, names := manyCRDs(50)
	for some := range slices.Chunk(crds, 5) { // An old server is slow to serve each, and slower when polled for fifty.
		installAll(t, some)
	}
	team := rand.String(8)
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range 500 {
		creating.Go(func() error {
			meta := metav1.ObjectMeta{Name: fmt.Sprint(team, "-", i), Labels: map[string]string{"team": team}}
			_, err := plane.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
			return err
		})
	}
	rig.Must(t, creating.Wait())

	groups := []*streamGroup{{
		name: "50 resources", streams: 50, opts: options{Resources: names},
		write: func(name string) { create(t, rig.Custom(crds[49]), team+"-0", name) },
	}, {
		name: "500 namespaces", streams: 501, opts: options{Resources: []string{"cm"}, NamespaceSelector: "team=" + team},
		write: func(name string) { create(t, rig.ConfigMaps, team+"-499", name) },
	}}
	for _, c := range groups {
		began := time.Now()
		c.eventReader = readEvents(t, rig.Follow(t, c.meter.attach(plane.Config()), c.opts))
		c.measure(t, "start", began)
		c.write("before")
		c.next("ADDED before")
	}

	plane.StopAPIServer()
	stopped := time.Now()
	var measuring sync.WaitGroup
	for _, c := range groups {
		measuring.Go(func() { c.measure(t, "restart", stopped) })
	}
	err := plane.StartAPIServer(t.Context())
	t.Logf("the server was ready after %v", time.Since(stopped).Round(100*time.Millisecond))
	measuring.Wait()
	rig.Must(t, err)
	for _, c := range groups {
		c.write("after")
		c.next("ADDED after")
	}
}
