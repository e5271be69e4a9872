package ctrlcache

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube"
)

// Options changes what [New] does. The zero value is ready to use.
type Options struct {
	// MaxSilence and AuditEvery are as in [steadywatch.HealOptions].
	MaxSilence time.Duration
	AuditEvery time.Duration

	// Logger is controller-runtime's by default.
	Logger *slog.Logger
}

// New is a [cache.NewCacheFunc]. The cache has goroutines and connections only during its Start.
func New(cfg *rest.Config, opts cache.Options) (cache.Cache, error) { return Options{}.New(cfg, opts) }

// New is [New] with these options.
func (o Options) New(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
	c := &healedCache{
		config: rest.CopyConfig(cfg), options: opts, auditEvery: o.AuditEvery,
		logger:    cmp.Or(o.Logger, slog.New(logr.ToSlogHandler(log.Log.WithName("steadywatch")))),
		byObject:  map[schema.GroupVersionKind]cache.ByObject{},
		informers: map[key]*informer{}, started: make(chan struct{}),
	}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	c.config.Host = cmp.Or(cfg.Host, "localhost") // as in client-go
	c.options.Scheme = cmp.Or(opts.Scheme, scheme.Scheme)
	c.options.DefaultNamespaces = maps.Clone(opts.DefaultNamespaces)

	upstream, err := c.upstream()
	if err != nil {
		return nil, err
	}
	upstream.Wrap(func(next http.RoundTripper) http.RoundTripper { return observer{c, next} })
	if c.cluster, err = steadywatch.NewCluster(upstream, steadywatch.ClusterOptions{MaxSilence: o.MaxSilence}); err != nil {
		return nil, err
	}
	for obj, byObject := range opts.ByObject {
		kind, err := apiutil.GVKForObject(obj, c.options.Scheme)
		if err != nil {
			return nil, fmt.Errorf("ByObject has %T: %w", obj, err)
		}
		if byObject.Namespaces != nil && c.isClusterScoped(kind) {
			return nil, fmt.Errorf("type %T is not namespaced, but its ByObject.Namespaces setting is not nil", obj)
		}
		byObject.Namespaces = maps.Clone(byObject.Namespaces)
		c.byObject[kind] = byObject
	}
	return c, nil
}

// isClusterScoped reports false if that cannot be known yet. A mistake then shows in the kind's status.
func (c *healedCache) isClusterScoped(kind schema.GroupVersionKind) bool {
	mapping := c.askMapper(c.ctx, lookUp(kind))
	if c.options.Mapper == nil {
		if conn, release, err := kube.Of(c.cluster).Connect(); err == nil {
			defer release()
			mapping, _ = conn.Discovery.FindKind(c.ctx, kind)
		}
	}
	return mapping != nil && mapping.Scope.Name() == meta.RESTScopeNameRoot
}
