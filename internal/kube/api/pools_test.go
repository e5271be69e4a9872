package api_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// network is a client, and a simulated server behind the fault proxy.
type network struct {
	t           *testing.T
	proxy       *faults.Proxy
	client      *api.Client
	dials, open atomic.Int32
	work        sync.WaitGroup
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error { c.closed(); return c.Conn.Close() }

func simulate(t *testing.T, test func(*network)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		proxy, err := faults.Start(simapi.New().Config(), faults.Options{InMemory: true, ForwardAuthorization: true})
		testkit.Must(t, err)
		n, config := &network{t: t, proxy: proxy}, proxy.Config()
		dial := config.Dial
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			n.dials.Add(1)
			n.open.Add(1)
			return countedConn{conn, sync.OnceFunc(func() { n.open.Add(-1) })}, nil
		}
		n.client, err = api.New(config, 30*time.Second)
		testkit.Must(t, err)
		t.Cleanup(func() {
			n.work.Wait()
			n.client.Close()
			testkit.Equal(t, n.open.Load(), 0, "connections at the end")
			proxy.Close()
			time.Sleep(time.Minute) // net/http's timers outlive its connections
		})
		test(n)
	})
}

func pods(namespace string) api.Selection {
	return api.Selection{Resource: api.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("pods")}, Namespace: namespace, Media: api.JSON}
}

// read makes a request as a stream does, and gives it up after limit.
func (n *network) read(r api.Request, limit time.Duration) error {
	var early error
	err := n.client.Get(n.t.Context(), r, limit, func(resp *api.Response) error {
		began := time.Now()
		_, err := io.Copy(io.Discard, resp.Body)
		if err == nil && !r.Lists() && time.Since(began) < time.Second {
			resp.Connection().Failed(api.Closed)
			early = api.Errorf(api.Closed, "the watch was closed early")
		}
		return err
	})
	return cmp.Or(err, early)
}

// follow keeps so many healthy watches open, each for 8 to 12 minutes.
func (n *network) follow(streams int) {
	for i := range streams {
		n.work.Go(func() {
			for random := rand.New(rand.NewPCG(1, uint64(i))); n.t.Context().Err() == nil; {
				timeout := 8*time.Minute + time.Duration(random.IntN(240))*time.Second
				if err := n.read(pods(fmt.Sprint("healthy-", i)).Watch("", timeout), time.Hour); api.CauseOf(err) != "" {
					n.t.Errorf("a healthy watch failed: %v", err)
					return
				}
			}
		})
	}
	time.Sleep(time.Minute)
}

func (n *network) lastConnection() int {
	requests := n.proxy.Requests()
	return requests[len(requests)-1].Connection
}

func TestAConnectionCarriesAtMost90Watches(t *testing.T) {
	simulate(t, func(n *network) {
		t := n.t
		n.follow(200)
		time.Sleep(15 * time.Minute)
		watches := map[int]int{}
		for _, r := range n.proxy.Requests() {
			if r.End.IsZero() {
				watches[r.Connection]++
			}
		}
		testkit.Equal(t, watches, map[int]int{1: 90, 2: 90, 3: 20}, "watches by connection")
	})
}

func TestARequestUsesTheConnectionThatItNamesWhileThatIsOpen(t *testing.T) {
	simulate(t, func(n *network) {
		t := n.t
		watch, err := n.client.Do(t.Context(), pods("shop").Watch("", time.Hour))
		testkit.Must(t, err)
		n.follow(100)
		pinned := pods("shop").List(1, "")
		pinned.Connection = watch.Connection()
		uses := func(r api.Request, connection int, what string) {
			t.Helper()
			testkit.Must(t, n.read(r, time.Minute))
			testkit.Equal(t, n.lastConnection(), connection, what)
		}
		uses(pods("shop").List(1, ""), 2, "the connection with room")
		uses(pinned, 1, "a full connection")
		n.client.Redial(0)
		uses(pinned, 1, "a retired connection")
		watch.Close()
		time.Sleep(13 * time.Minute)
		uses(pinned, 4, "in place of a closed connection")
	})
}

func TestASearchForAnAbsentResourceKeepsTheConnection(t *testing.T) {
	simulate(t, func(n *network) {
		t := n.t
		absent := pods("shop")
		absent.Resource.Resource = "absent"
		search := func() {
			for range 100 {
				testkit.Equal(t, api.CauseOf(n.read(absent.List(1, ""), time.Minute)), api.NotFound, "cause")
				time.Sleep(5 * time.Second)
			}
		}
		search()
		testkit.Equal(t, n.dials.Load(), 1, "dials")

		testkit.Equal(t, api.CauseOf(n.read(absent.Watch("", time.Minute), time.Minute)), api.NotFound, "cause")
		search()
		if dials := n.dials.Load(); dials < 4 || dials > 9 {
			t.Errorf("%d dials after a watch has lost its resource, want a few", dials)
		}
	})
}

func TestALastingFailureCostsFewConnections(t *testing.T) {
	const minutes = 15
	watch, discovery := pods("failing").Watch("", 10*time.Minute), api.Request{Path: "/apis", Accept: api.JSON.List}
	for _, fault := range []faults.Fault{
		faults.Status(http.StatusNotFound), faults.Status(http.StatusServiceUnavailable), faults.Status(http.StatusUnauthorized),
		faults.NoHeaders(), faults.Stall(), faults.EmptyBody(), faults.ResetStream(),
	} {
		for name, r := range map[string]api.Request{"watch": watch, "discovery": discovery} {
			if name == "discovery" && fault.String() == faults.EmptyBody().String() {
				continue // Only the reader of the document can tell.
			}
			t.Run(fault.String()+" of "+name, func(t *testing.T) {
				t.Parallel()
				simulate(t, func(n *network) {
					t := n.t
					n.follow(200)
					n.proxy.Inject(fault, faults.Matching(func(got faults.Request) bool { return got.Path == r.Path }))
					var most int32
					for end := time.Now().Add(minutes * time.Minute); time.Now().Before(end); time.Sleep(3 * time.Second) {
						_ = n.read(r, 20*time.Second)
						most = max(most, n.open.Load())
					}
					var first faults.Request // of those in a row on one connection
					for _, got := range n.proxy.Requests() {
						if got.Path != r.Path {
							continue
						}
						if got.Connection != first.Connection {
							first = got
						}
						if kept := got.Start.Sub(first.Start); kept > time.Minute {
							t.Fatalf("connection %d was still tried after %v", got.Connection, kept)
						}
					}
					t.Logf("%d dials, and at most %d connections", n.dials.Load(), most)
					if most > 9 || n.dials.Load() > 3*minutes+10 {
						t.Error("that is too many")
					}
				})
			})
		}
	}
}

func TestRetiredConnectionsAreClosedAfterTheFailure(t *testing.T) {
	simulate(t, func(n *network) {
		t := n.t
		n.follow(200)
		for range 100 {
			n.client.Redial(0)
			time.Sleep(10 * time.Second)
		}
		time.Sleep(40 * time.Minute)
		testkit.Equal(t, n.open.Load(), 3, "connections")
	})
}

func TestAWatchLeavesTheBackendsThatFailIt(t *testing.T) {
	simulate(t, func(n *network) {
		t := n.t
		n.follow(200)
		for range 100 {
			n.client.Redial(0)
			time.Sleep(10 * time.Second)
		}
		old := int(n.dials.Load())
		in := n.proxy.Inject(faults.EmptyBody(), faults.Namespace("failing"), faults.Matching(func(r faults.Request) bool { return r.Connection <= old }))
		for range 10 {
			_ = n.read(pods("failing").Watch("", time.Minute), time.Hour)
			time.Sleep(time.Second)
		}
		if in.Fired() == 0 || in.Fired() > 7 {
			t.Errorf("the watch failed %d times, want once on each retired connection at most", in.Fired())
		}
	})
}

func TestAConnectionThatTimedOutIsToldFromOneThatWasCut(t *testing.T) {
	for _, fault := range []faults.Fault{faults.DeadConnection(), faults.Reset(), faults.ResetStream()} {
		simulate(t, func(n *network) {
			t := n.t
			time.AfterFunc(time.Second, func() { n.proxy.Inject(fault) })
			err, _ := n.read(pods("shop").Watch("", time.Minute), time.Hour).(*api.Error) //nolint:errorlint // It is not wrapped.
			testkit.Equal(t, err.TimedOut(), fault.String() == faults.DeadConnection().String(), err.Error())
		})
	}
}
