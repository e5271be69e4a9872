package servers_test

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// healthCheckDelay is how long the balancer of requests takes to stop using a backend.
const healthCheckDelay = 15 * time.Second

// The writes go through a third server. Each fault lasts until all clients have recovered,
// so the next one meets them on the other backend.
func TestTwoServersBehindABalancerFailInTurn(t *testing.T) {
	t.Parallel()
	plane := ownPlane(t, controlplane.Options{})
	backends := []*backend{{Replica: plane.NewReplica(t)}, {Replica: plane.NewReplica(t)}}
	backends[0].getsWatches.Store(true)
	var clients []*balancedClient
	for balancer, balance := range map[string]func(*testing.T, []*backend) *rest.Config{"TCP": balanceConnections, "HTTP": balanceRequests} {
		for name, start := range map[string]func(*testing.T, *balancedClient, *rest.Config){
			"one stream": followStreams(1), "12 streams": followStreams(12), "proxy": watchThroughProxy,
		} {
			c := &balancedClient{name: name + " over " + balancer, target: rig.NewTarget(t, plane, rig.ConfigMaps)}
			c.writer = rig.NewWriter(plane, c.target)
			if balancer == "HTTP" && name == "12 streams" {
				// The version reads reach the healthy server. So each stream has only its own
				// bookmarks to go by, and must then wait for the budget.
				c.extra = 90 * time.Second
			}
			start(t, c, balance(t, backends))
			rig.Must(t, c.writer.Seed(t.Context()))
			clients = append(clients, c)
		}
	}

	turn := 0
	for _, fault := range []struct {
		name  string
		begin func(*controlplane.Replica) (resume func())
		limit time.Duration // until a write arrives and the client is live
	}{
		{"frozen", (*controlplane.Replica).Freeze, time.Minute},
		{"cut off from etcd", (*controlplane.Replica).HoldEtcd, 2 * time.Minute},
		{"lagging", (*controlplane.Replica).HoldEtcdWatches, 2 * time.Minute},
		{"frozen", (*controlplane.Replica).Freeze, time.Minute},
		{"restarted", (*controlplane.Replica).Stop, time.Minute},
		{"restarted", (*controlplane.Replica).Stop, time.Minute},
	} {
		if fault.name == "lagging" && controlplane.Before("1.31") {
			continue // Only an audit finds that there.
		}
		// A write that arrives gives each stream a position that both caches have.
		recoverAll(t, "with both servers", clients, time.Minute)
		failing := backends[turn%2]
		if turn++; failing.connections.Load() == 0 {
			t.Fatalf("no client is connected to the server that is to be %s", fault.name)
		}
		resume := fault.begin(failing.Replica)
		marking := time.AfterFunc(healthCheckDelay, func() { failing.unhealthy.Store(true) })
		recoverAll(t, "with one server "+fault.name, clients, fault.limit)
		backends[turn%2].getsWatches.Store(true)
		failing.getsWatches.Store(false)
		resume()
		marking.Stop()
		failing.unhealthy.Store(false)
		for _, c := range clients {
			if err := check.Lossless(c.history()); err != nil {
				t.Fatalf("%s, with one server %s: %v", c.name, fault.name, err)
			}
		}
	}

	recoverAll(t, "with both servers", clients, time.Minute)
	for _, c := range clients {
		if err := check.Lossless(c.history()); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
		if log := c.log.String(); strings.Contains(log, "went back in time") || strings.Contains(log, "restored") {
			t.Errorf("%s took a replica for a rollback:\n%s", c.name, log)
		}
	}
}

// A balancedClient follows a target of its own through a balancer.
type balancedClient struct {
	name      string
	extra     time.Duration // that it may need to recover
	target    rig.Target
	writer    *rig.Writer
	log       fmt.Stringer
	delivered func() []check.Event
	status    func() []steadywatch.Status
}

func (c *balancedClient) history() check.History {
	return check.History{Written: c.writer.Written(), Delivered: c.delivered()}
}

// recoverAll makes every kind of change, and waits until each client has them and is live.
func recoverAll(t *testing.T, when string, clients []*balancedClient, limit time.Duration) {
	t.Helper()
	began := time.Now()
	var waiting sync.WaitGroup
	for _, c := range clients {
		rig.Must(t, c.writer.Round(t.Context()))
		waiting.Go(func() {
			for ; ; time.Sleep(100 * time.Millisecond) {
				err := check.NetDifference(c.history())
				for _, s := range c.status() {
					if !s.Live {
						err = errors.Join(err, fmt.Errorf("not live: %+v", s))
					}
				}
				if took := time.Since(began).Round(time.Second); err == nil {
					t.Logf("%s: %s after %v", when, c.name, took)
					return
				} else if took > limit+c.extra {
					t.Errorf("%s: %s after %v: %v", when, c.name, took, err)
					return
				}
			}
		})
	}
	if waiting.Wait(); t.Failed() {
		t.FailNow()
	}
}

// followStreams runs a Watcher of the target, and of empty namespaces. With more than ten
// quiet streams, it has long watches and relies on bookmarks.
func followStreams(streams int) func(*testing.T, *balancedClient, *rest.Config) {
	return func(t *testing.T, c *balancedClient, config *rest.Config) {
		t.Helper()
		opts := rig.Options[corev1.ConfigMap](c.target)
		for i := range streams - 1 {
			opts.Namespaces = append(opts.Namespaces, fmt.Sprint("empty-", i))
		}
		f := rig.Follow(t, config, opts)
		f.AwaitLive(t)
		c.log, c.delivered, c.status = &f.Log, f.Delivered, f.Status
	}
}

// watchThroughProxy opens one watch, and never another: the proxy must keep it right.
func watchThroughProxy(t *testing.T, c *balancedClient, config *rest.Config) {
	t.Helper()
	log := new(testkit.Log)
	healer, err := steadywatch.NewHealer(config, steadywatch.HealOptions{Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	rig.Must(t, err)
	t.Cleanup(func() {
		if rig.Must(t, healer.Close()); t.Failed() {
			t.Logf("the log of the %s:\n%s", c.name, log)
		}
	})
	configMaps := kubernetes.NewForConfigOrDie(serveTLS(t, (*proxy.Healer)(healer))).CoreV1().ConfigMaps(c.target.Namespace)
	list, err := configMaps.List(t.Context(), metav1.ListOptions{})
	rig.Must(t, err)
	watcher, err := configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	rig.Must(t, err)

	var mu sync.Mutex
	var events []check.Event
	var reading sync.WaitGroup
	t.Cleanup(reading.Wait)
	reading.Go(func() {
		for e := range watcher.ResultChan() {
			o, ok := e.Object.(*corev1.ConfigMap)
			if !ok || e.Type == watch.Error {
				break
			}
			mu.Lock()
			events = append(events, check.Event{Change: check.Change{
				Type: check.Type(e.Type), Namespace: o.Namespace, Name: o.Name, UID: string(o.UID), ResourceVersion: o.ResourceVersion,
			}})
			mu.Unlock()
		}
		if watcher.Stop(); t.Context().Err() == nil {
			t.Errorf("%s: the watch has ended", c.name)
		}
	})
	c.log, c.status = log, healer.Status
	c.delivered = func() []check.Event {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(events)
	}
}
