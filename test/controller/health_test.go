package controller

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func (f *fixture) probe(check healthz.Checker) error {
	return check(httptest.NewRequestWithContext(f.Context(), http.MethodGet, "/", nil))
}

// isFailing requires that the kind is neither absent nor synced, for a cause with these words.
func (f *fixture) isFailing(c cache.Cache, cause string) {
	f.Helper()
	informer := testkit.Value(c.GetInformer(f.Context(), f.newObject(), cache.BlockUntilSynced(false)))
	handler := newMirror(f.T, c, f.newObject())
	f.awaitState(c, ctrlcache.Failing)
	rig.Await(f, func() error {
		if err := f.probe(ctrlcache.Ready(c)); !strings.Contains(fmt.Sprint(err), "Widget.v1."+f.crd.Group+" is failing") || !strings.Contains(err.Error(), cause) {
			return fmt.Errorf("readiness says %w, want the kind and %q", err, cause)
		}
		return nil
	})
	rig.Must(f, f.probe(ctrlcache.Live(c)))
	if informer.HasSynced() || handler.registration.HasSynced() || c.WaitForCacheSync(f.briefly()) {
		f.Error("it counts as synced")
	}
	if err := c.List(f.briefly(), f.newList()); err == nil || meta.IsNoMatchError(err) {
		f.Errorf("List says %v", err)
	}
}

func TestAbsenceFailsOnlyTheCheckThatRequiresTheKind(t *testing.T) {
	f := newFixture(t)
	c := f.newManager(plane.Config(), cache.Options{}).GetCache()
	all, widgets, secrets := ctrlcache.Ready(c), ctrlcache.Ready(c, f.newObject()), ctrlcache.Ready(c, new(corev1.Secret))
	testkit.Mentions(t, f.probe(all), "not started")
	rig.Must(t, f.probe(ctrlcache.Live(c)))
	stop := run(t, c.Start)

	rig.Await(t, func() error { return f.probe(secrets) })
	testkit.Mentions(t, f.probe(widgets), "Widget.v1.")
	f.awaitState(c, ctrlcache.Absent)
	testkit.Mentions(t, f.probe(widgets), "Widget.v1."+f.crd.Group+" is absent")
	rig.Must(t, errors.Join(f.probe(all), f.probe(secrets), f.probe(ctrlcache.Live(c))))
	f.install()
	rig.Await(t, func() error { return f.probe(widgets) })

	stop()
	testkit.Mentions(t, f.probe(all), "stopped")
	testkit.Mentions(t, f.probe(ctrlcache.Live(c)), "stopped")
}

func TestForbiddenIsNotAbsent(t *testing.T) {
	f := newFixture(t)
	user := plane.User(t) // who may not watch CRDs either
	c := f.startCache(user.Config(t), cache.Options{})
	rig.Must(t, f.readsAsAbsent(c))
	f.install()
	f.isFailing(c, "forbidden")
	user.Grant(t, "", f.crd.Resource().GroupResource(), "list", "watch")
	f.awaitState(c, ctrlcache.Watching)
	f.awaitList(c, nil)
}

// A chart takes its roles with it, and the server then answers 403 in place of 404.
func TestCRDGoesWithItsRights(t *testing.T) {
	f := newFixture(t)
	f.install()
	user := plane.User(t)
	revoke := user.Grant(t, "", f.crd.Resource().GroupResource(), "list", "watch")
	c := f.startCache(user.Config(t), cache.Options{})
	f.awaitList(c, nil)
	revoke()
	f.remove()
	f.awaitState(c, ctrlcache.Absent)
}

func TestOneForbiddenNamespaceLeavesTheOthersReadable(t *testing.T) {
	f := newFixture(t)
	f.install()
	f.create("a")
	user := plane.User(t)
	user.Grant(t, f.namespace, f.crd.Resource().GroupResource(), "list", "watch")
	c := f.startCache(user.Config(t), cache.Options{DefaultNamespaces: map[string]cache.Config{f.namespace: {}, "default": {}}})
	f.isFailing(c, `in the namespace "default"`)
	f.awaitList(c, []string{"a"}, client.InNamespace(f.namespace))
}

func TestFailedDiscoveryIsNotAbsence(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(group string) faults.Fault{
		"of the group":     func(group string) faults.Fault { return faults.FailingDiscovery(group) },
		"403":              func(string) faults.Fault { return faults.Status(http.StatusForbidden) },
		"404 of a gateway": func(string) faults.Fault { return faults.NotFound() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.install()
			f.create("a")
			proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
			failure := proxy.Inject(fault(f.crd.Group), faults.Discovery())
			c := f.startCache(proxy.Config(), cache.Options{})
			f.isFailing(c, "find Widget")
			failure.Lift()
			f.awaitList(c, []string{"a"})
			rig.Await(t, func() error { return f.probe(ctrlcache.Ready(c)) })
		})
	}
}

func TestOneSignOfAbsenceDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, inject := range map[string]func(*fixture, *rig.Proxy) *faults.Injection{
		"404 of the resource": func(_ *fixture, p *rig.Proxy) *faults.Injection {
			return p.Inject(faults.NotFound(), faults.Resource("widgets"), faults.Interrupt())
		},
		"404 of everything": func(_ *fixture, p *rig.Proxy) *faults.Injection {
			return p.Inject(faults.NotFound(), faults.Interrupt())
		},
		"stale discovery in an outage": func(f *fixture, p *rig.Proxy) *faults.Injection {
			p.Inject(faults.StaleDiscovery(f.crd.Group))
			return p.Inject(faults.Status(http.StatusServiceUnavailable), faults.Watches(), faults.Interrupt())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.install()
			f.create("a")
			proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
			c := f.startCache(proxy.Config(), cache.Options{})
			handler := newMirror(t, c, f.newObject())
			handler.await("a")
			proxy.AwaitWatch()

			fault := inject(f, proxy)
			proxy.AwaitFired(fault, 4)
			f.awaitState(c, ctrlcache.Failing)
			rig.Must(t, c.Get(t.Context(), f.key("a"), f.newObject()))
			fault.Lift()
			f.create("b")
			handler.await("a", "b")
			f.awaitState(c, ctrlcache.Watching)
			testkit.Equal(t, handler.events, 2)
		})
	}
}

func TestObjectThatDoesNotDecodeIsReported(t *testing.T) {
	f := newFixture(t)
	f.install()
	f.create("bad", func(obj *unstructured.Unstructured) { obj.Object["size"] = "large" })
	c := f.startCache(plane.Config(), cache.Options{})
	f.isFailing(c, "cannot unmarshal string")
	rig.Must(t, plane.Dynamic.Resource(f.crd.Resource()).Namespace(f.namespace).Delete(t.Context(), "bad", metav1.DeleteOptions{}))
	f.awaitState(c, ctrlcache.Watching)
}
