package ctrlcache

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// mapperTimeout is how long the user's mapper may take before the server is asked instead.
const mapperTimeout = 5 * time.Second

// askMapper returns nil if there is no mapper, or it has no answer in time. A mapper's no-match
// proves nothing: controller-runtime's also gives one for a group whose discovery fails.
func (c *healedCache) askMapper(ctx context.Context, ask func(meta.RESTMapper) *meta.RESTMapping) *meta.RESTMapping {
	if c.options.Mapper == nil || ctx.Err() != nil {
		return nil
	}
	answer := make(chan *meta.RESTMapping, 1)
	go func() { answer <- ask(c.options.Mapper) }() // A mapper cannot be interrupted.
	select {
	case mapping := <-answer:
		return mapping
	case <-time.After(mapperTimeout):
	case <-ctx.Done():
	}
	return nil
}

func lookUp(kind schema.GroupVersionKind) func(meta.RESTMapper) *meta.RESTMapping {
	return func(mapper meta.RESTMapper) *meta.RESTMapping {
		mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
		if err != nil {
			return nil
		}
		return mapping
	}
}

// refreshMapper makes the user's mapper agree with the server, where served is nil for a kind that
// has gone. The manager's client and the handlers of Owns use the same mapper.
func (c *healedCache) refreshMapper(ctx context.Context, kind schema.GroupVersionKind, served *meta.RESTMapping) {
	mapping := c.askMapper(ctx, func(mapper meta.RESTMapper) *meta.RESTMapping {
		if mapping := lookUp(kind)(mapper); sameMapping(mapping, served) {
			return mapping
		}
		// controller-runtime's has no Reset, and reads a group again only for a kind that it lacks.
		meta.MaybeResetRESTMapper(mapper)
		lookUp(kind.GroupVersion().WithKind("no such kind"))(mapper)
		return lookUp(kind)(mapper)
	})
	if c.options.Mapper != nil && ctx.Err() == nil && served != nil && !sameMapping(mapping, served) {
		c.logger.Warn("the Mapper does not agree with the server; following the server", "kind", nameOf(kind))
	}
}

func sameMapping(a, b *meta.RESTMapping) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Resource == b.Resource && a.Scope.Name() == b.Scope.Name()
}

// fixedMapper is for a stock cache of one kind, which calls only RESTMapping.
type fixedMapper struct {
	meta.RESTMapper
	mapping *meta.RESTMapping
}

func (m fixedMapper) RESTMapping(schema.GroupKind, ...string) (*meta.RESTMapping, error) {
	return m.mapping, nil
}
