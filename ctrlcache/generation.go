package ctrlcache

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadywatch/steadywatch/internal/kube/discovery"
)

// generation is a stock cache for one form of one kind, for as long as the server serves it in
// one way. What the options mean depends on the kind's scope, so each resolves them anew.
type generation struct {
	mapping *meta.RESTMapping
	builtin bool // the kind never goes
	stock   cache.Cache
	sources []*source

	doubts     chan struct{} // one of the next two has been set
	refused    atomic.Bool   // the server's last answer for the resource was 404 or 403
	otherScope atomic.Bool   // an object did not fit the mapping's scope
}

func newGeneration(ctx context.Context, c *healedCache, obj client.Object, mapping *meta.RESTMapping) (_ *generation, err error) {
	kind := obj.GetObjectKind().GroupVersionKind()
	g := &generation{mapping: mapping, builtin: discovery.IsBuiltin(kind), doubts: make(chan struct{}, 1)}

	opts := c.options
	opts.HTTPClient, opts.Mapper, opts.ByObject = c.client, fixedMapper{mapping: mapping}, nil
	opts.DefaultNamespaces = maps.Clone(opts.DefaultNamespaces)
	if byObject, ok := c.byObject[kind]; ok {
		byObject.Namespaces = maps.Clone(byObject.Namespaces)
		opts.ByObject = map[client.Object]cache.ByObject{obj: byObject}
	}
	newInformer := opts.NewInformer
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	opts.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		s := &source{running: make(chan struct{}), ended: make(chan struct{})}
		s.SharedIndexInformer = newInformer(s.observe(lw), obj, resync, indexers)
		g.sources = append(g.sources, s)
		return s
	}
	if g.stock, err = cache.New(c.config, opts); err != nil {
		return nil, err
	}
	// This makes the sources too. GetInformer would leave a goroutine behind if they never sync.
	return g, g.stock.IndexField(ctx, obj, "steadywatch.scope", g.checkScope)
}

// checkScope is an index with no entries, since an index sees each object. A CRD can be replaced
// between two requests, and the path for all namespaces is the same in both scopes.
func (g *generation) checkScope(obj client.Object) []string {
	if (obj.GetNamespace() == "") != (g.mapping.Scope.Name() == meta.RESTScopeNameRoot) {
		g.doubt(&g.otherScope, true)
	}
	return nil
}

// doubt notes whether there is a sign that the mapping no longer holds.
func (g *generation) doubt(sign *atomic.Bool, seen bool) {
	if !g.builtin && sign.Swap(seen) != seen && seen {
		select {
		case g.doubts <- struct{}{}:
		default:
		}
	}
}

// start returns once the stock cache can be read. When stop returns, no handler is running.
func (g *generation) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = g.stock.Start(ctx) }) // It fails only the second time.
	for _, s := range g.sources {
		<-s.running
	}
	return func() {
		cancel()
		running.Wait()
		for _, s := range g.sources {
			<-s.ended // Older versions do not wait for several namespaces.
		}
	}
}

func (g *generation) hasSynced() bool {
	return !slices.ContainsFunc(g.sources, func(s *source) bool { return !s.HasSynced() })
}

func (g *generation) addIndexers(indexers toolscache.Indexers) error {
	for _, s := range g.sources {
		if err := s.AddIndexers(indexers); err != nil {
			return err
		}
	}
	return nil
}

// fieldIndexers returns what the stock cache adds to an informer for IndexField. The names and
// keys of those indexes are not public, so it lets a cache that never starts add them.
func fieldIndexers(ctx context.Context, field string, extract client.IndexerFunc) (toolscache.Indexers, error) {
	obj := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Any"}}
	informer := toolscache.NewSharedIndexInformer(nil, obj, 0, toolscache.Indexers{})
	stock, err := cache.New(new(rest.Config), cache.Options{
		HTTPClient: new(http.Client), Mapper: fixedMapper{mapping: &meta.RESTMapping{Scope: meta.RESTScopeRoot}},
		NewInformer: func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer {
			return informer
		},
	})
	if err == nil {
		err = stock.IndexField(ctx, obj, field, extract)
	}
	return informer.GetIndexer().GetIndexers(), err
}
