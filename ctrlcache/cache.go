package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
)

// healedCache gives each call to the [informer] of its kind.
type healedCache struct {
	config     *rest.Config
	options    cache.Options
	byObject   map[schema.GroupVersionKind]cache.ByObject
	auditEvery time.Duration
	logger     *slog.Logger
	cluster    *steadywatch.Cluster

	ctx  context.Context //nolint:containedctx // Informers are made before Start, and end with it.
	stop context.CancelCauseFunc

	begun   atomic.Bool
	started chan struct{} // closed once the next three are set
	healer  *steadywatch.Healer
	client  *http.Client // through the healer
	kinds   *discovery.Cache

	mu        sync.RWMutex
	informers map[key]*informer

	tasks tasks
}

// never turns off the Healer's search for abandoned watches. Here a watch ends only on purpose.
const never = 100 * 365 * 24 * time.Hour

func (c *healedCache) Start(ctx context.Context) error {
	if c.begun.Swap(true) {
		return errors.New("informer already started") // the words of the stock cache
	}
	if err := c.run(ctx); err != nil {
		// A manager reads the error only after the cache has synced.
		c.logger.Error("the cache cannot start", "error", err)
		c.stop(fmt.Errorf("%w: %w", errStopped, err))
		return err
	}
	return nil
}

var errStopped = errors.New("the cache has stopped")

func (c *healedCache) run(ctx context.Context) error {
	conn, release, err := kube.Of(c.cluster).Connect()
	if err != nil {
		return err
	}
	defer release()
	c.kinds = conn.Discovery
	if c.healer, err = c.cluster.NewHealer(steadywatch.HealOptions{AuditEvery: c.auditEvery, AbandonAfter: never, Logger: c.logger}); err != nil {
		return err
	}
	defer c.healer.Close()
	if c.client, err = c.healedClient(); err != nil {
		return err
	}
	unregister, err := c.registerMetrics()
	if err != nil {
		return err
	}
	defer unregister()

	close(c.started)
	c.tasks.start()
	<-ctx.Done()
	c.stop(errStopped)
	c.tasks.wait()
	return nil
}

func (c *healedCache) hasStarted() bool {
	select {
	case <-c.started:
		return true
	default:
		return false
	}
}

// NeedLeaderElection is for a cache that is added to a manager by hand.
func (c *healedCache) NeedLeaderElection() bool { return false }

func (c *healedCache) WaitForCacheSync(ctx context.Context) bool {
	select {
	case <-c.started:
	case <-c.ctx.Done():
	case <-ctx.Done():
	}
	for _, i := range c.all() {
		// An informer that is removed meanwhile does not count.
		if i.awaitSync(ctx) != nil && (ctx.Err() != nil || c.ctx.Err() != nil) {
			return false
		}
	}
	return c.hasStarted()
}

func (c *healedCache) Get(ctx context.Context, name client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	k, err := keyOf(obj, c.options.Scheme)
	if err != nil {
		return err
	}
	return c.read(ctx, k, func(ctx context.Context, from client.Reader) error { return from.Get(ctx, name, obj, opts...) })
}

func (c *healedCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	k, err := keyOfItems(list, c.options.Scheme)
	if err != nil {
		return err
	}
	return c.read(ctx, k, func(ctx context.Context, from client.Reader) error { return from.List(ctx, list, opts...) })
}

func (c *healedCache) read(ctx context.Context, k key, read func(context.Context, client.Reader) error) (err error) {
	i := c.find(k)
	if i == nil {
		if c.options.ReaderFailOnMissingInformer {
			return &cache.ErrResourceNotCached{GVK: k.kind}
		}
		if i, err = c.add(k); err != nil {
			return err
		}
	}
	if !c.hasStarted() {
		return &cache.ErrCacheNotStarted{}
	}
	return i.read(ctx, read)
}

func (c *healedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	k, err := keyOf(obj, c.options.Scheme)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, k, opts)
}

func (c *healedCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	obj, err := c.options.Scheme.New(kind)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, key{kind, formOf(obj)}, opts)
}

func (c *healedCache) getInformer(ctx context.Context, k key, opts []cache.InformerGetOption) (cache.Informer, error) {
	var options cache.InformerGetOptions
	for _, apply := range opts {
		apply(&options)
	}
	i, err := c.add(k)
	if block := options.BlockUntilSynced; err == nil && c.hasStarted() && (block == nil || *block) {
		err = i.awaitSync(ctx)
	}
	if err != nil {
		return nil, err
	}
	return i, nil
}

func (c *healedCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	i, err := c.GetInformer(ctx, obj, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	indexers, err := fieldIndexers(ctx, field, extract)
	if err != nil {
		return err
	}
	return i.AddIndexers(indexers)
}

func (c *healedCache) RemoveInformer(_ context.Context, obj client.Object) error {
	k, err := keyOf(obj, c.options.Scheme)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.informers[k]; i != nil {
		i.stop()
		delete(c.informers, k)
	}
	return nil
}

func (c *healedCache) find(k key) *informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.informers[k]
}

// add returns the informer of a key, which it makes if there is none.
func (c *healedCache) add(k key) (*informer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.informers[k]; i != nil {
		return i, nil
	}
	obj, err := k.newObject(c.options.Scheme)
	if err != nil {
		return nil, err
	}
	i := newInformer(c, k.kind, obj)
	c.informers[k] = i
	c.tasks.add(i.follow)
	return i, nil
}

func (c *healedCache) all() []*informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.informers))
}
