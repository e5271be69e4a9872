package simapi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// cacheWait is how long a request waits for the watch cache to reach a version.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/watch_cache.go#L52
const cacheWait = 3 * time.Second

// A watchCache is the server's copy of one resource. For a resource that has none,
// it always equals storage.
type watchCache struct {
	contents
	version int64
}

// fillCache replaces the cache with what storage holds.
func (c *collection) fillCache(revision int64) {
	c.cache = watchCache{contents{maps.Clone(c.objects), slices.Clip(c.log)}, revision}
}

func (s *Server) stuck(c *collection) bool {
	return c.resource.cached() && slices.Contains(s.behavior.StuckCaches, c.resource.Plural)
}

// cache returns a resource's cache, after giving it the writes that it has not seen.
func (s *Server) cache(c *collection) *watchCache {
	if s.stuck(c) {
		return &c.cache
	}
	for _, w := range c.since(c.cache.version) {
		w.before = c.cache.objects[w.key] // After a restore, that may differ from storage.
		c.cache.apply(w)
		c.cache.version = w.revision
	}
	if !c.resource.cached() {
		c.cache.version = s.revision
	}
	return &c.cache
}

func (s *Server) updateCaches() {
	for _, c := range s.collections {
		s.cache(c)
	}
}

// reach fails if the cache does not get to a revision soon. While a request waits,
// the server asks etcd for its progress, which moves a quiet cache.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/watch_cache.go#L440
func (s *Server) reach(ctx context.Context, c *collection, revision int64) error {
	giveUp := time.After(cacheWait)
	for {
		s.lock()
		cache := s.cache(c)
		if cache.version < revision && !s.stuck(c) && !s.behavior.OldServer && !s.behavior.NoProgress {
			cache.version = max(cache.version, s.revision)
		}
		current, changed := cache.version, s.changed
		s.mu.Unlock()
		if current >= revision {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-giveUp:
			return TooLarge(revision, current)
		}
	}
}

// TooLarge returns the 504 for a resourceVersion that the cache has not reached.
func TooLarge(asked, current int64) error { return tooLarge(asked, current, 1) }

func tooLarge(asked, current int64, retrySeconds int) error {
	err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", asked, current), retrySeconds)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{
		{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"},
	}
	return err
}
