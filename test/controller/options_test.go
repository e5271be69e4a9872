package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// watchCounter is a user's transport wrapper.
type watchCounter struct {
	next    http.RoundTripper
	watches *atomic.Int32
}

func (c watchCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Has("watch") && strings.HasSuffix(r.URL.Path, "/widgets") && r.UserAgent() == "operator" {
		c.watches.Add(1)
	}
	return c.next.RoundTrip(r)
}

// startAlone starts a cache without a manager.
func (f *fixture) startAlone(cfg *rest.Config, opts cache.Options) (_ cache.Cache, logged *testkit.Log, stop func()) {
	f.Helper()
	opts.Scheme, logged = f.scheme, new(testkit.Log)
	c, err := ctrlcache.Options{Logger: slog.New(slog.NewTextHandler(logged, nil))}.New(cfg, opts)
	rig.Must(f, err)
	stop = run(f.T, c.Start)
	c.WaitForCacheSync(f.Context())
	return c, logged, stop
}

func TestOwnTransportCarriesTheWatches(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"rest.Config", "HTTPClient"} {
		t.Run(where, func(t *testing.T) {
			f := newFixture(t)
			var watches atomic.Int32
			cfg := plane.Config()
			wrapped := rest.CopyConfig(cfg)
			wrapped.UserAgent = "operator"
			wrapped.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchCounter{next, &watches} })
			if where == "rest.Config" {
				cfg = wrapped
			}
			own := testkit.Value(rest.HTTPClientFor(wrapped))
			c, logged, _ := f.startAlone(cfg, cache.Options{HTTPClient: own})
			rig.Must(t, f.readsAsAbsent(c))
			f.install()
			f.awaitState(c, ctrlcache.Watching)
			f.create("a")
			f.awaitList(c, []string{"a"})
			testkit.Equal(t, watches.Load() > 0, true, "the wrapper saw a watch")
			testkit.Equal(t, len(logged.Lines("own HTTPClient")) > 0, where == "HTTPClient", "the warning")
		})
	}
}

func TestOwnClientKeepsItsRights(t *testing.T) {
	f := newFixture(t)
	f.install()
	c, _, _ := f.startAlone(plane.Config(), cache.Options{HTTPClient: testkit.Value(rest.HTTPClientFor(plane.User(t).Config(t)))})
	f.isFailing(c, "forbidden")
}

func TestOwnInformerAndErrorHandler(t *testing.T) {
	f := newFixture(t)
	var informers, failures atomic.Int32
	c := f.startCache(plane.User(t).Config(t), cache.Options{
		NewInformer: func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			informers.Add(1)
			return toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
		},
		DefaultWatchErrorHandler: func(context.Context, *toolscache.Reflector, error) { failures.Add(1) },
	})
	rig.Must(t, f.readsAsAbsent(c))
	f.install()
	rig.Await(t, func() error {
		if failures.Load() == 0 {
			return errors.New("the error handler was not called")
		}
		return nil
	})
	testkit.Equal(t, informers.Load(), 1)
}

func TestOwnMapper(t *testing.T) {
	t.Parallel()
	for _, knows := range []bool{true, false} {
		t.Run(fmt.Sprint("knows the kind: ", knows), func(t *testing.T) {
			f := newFixture(t)
			f.install()
			f.create("a")
			mapper, cfg := meta.NewDefaultRESTMapper(nil), plane.Config()
			if knows {
				mapper.Add(f.kind, meta.RESTScopeNamespace)
				proxy := rig.NewProxy(t, cfg, faults.Options{})
				proxy.Inject(faults.FailingDiscovery()) // So only the mapper can tell.
				cfg = proxy.Config()
			}
			c, logged, _ := f.startAlone(cfg, cache.Options{Mapper: mapper})
			f.awaitList(c, []string{"a"})
			testkit.Equal(t, len(logged.Lines("Mapper does not agree")) > 0, !knows, "the warning")
		})
	}
}

// The module's own tests look for goroutines.
func TestNoConnectionOutlivesStart(t *testing.T) {
	f := newFixture(t)
	cfg := plane.Config()
	open := rig.CountConnections(cfg)
	opts := cache.Options{Scheme: f.scheme, ByObject: map[client.Object]cache.ByObject{f.newObject(): {Namespaces: map[string]cache.Config{f.namespace: {}}}}}
	unstarted := testkit.Value(ctrlcache.New(cfg, opts))
	newMirror(t, unstarted, f.newObject())
	testkit.Equal(t, open.Load(), 0, "connections without Start")

	c, _, stop := f.startAlone(cfg, opts)
	rig.Must(t, f.readsAsAbsent(c))
	rig.Must(t, c.List(t.Context(), new(corev1.NamespaceList)))
	testkit.Equal(t, open.Load() > 0, true, "connections while it runs")
	stop()
	testkit.Equal(t, open.Load(), 0, "connections after Start")
}
