package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// informer is what a user holds of one form of a kind. It keeps the handlers and indexes, and
// gives them to a new [generation] each time that the kind comes.
type informer struct {
	cache.Informer // the latch's, for the methods that only some versions have
	latch          *latch

	cache  *healedCache
	kind   schema.GroupVersionKind
	object client.Object

	ctx  context.Context //nolint:containedctx // RemoveInformer ends it.
	stop context.CancelFunc

	state atomic.Pointer[state] // only follow stores

	mu            sync.Mutex
	attached      *generation // the one that has all of the next two, or nil
	indexers      toolscache.Indexers
	registrations map[*registration]struct{}
}

// state is what is known of a kind. It never changes, but is replaced.
type state struct {
	running *generation // or nil
	synced  bool        // running has synced, or the kind is absent
	absent  error       // the no-match, if the kind was absent when discovery last worked
	failure error       // why nothing runs, other than that

	replaced chan struct{}
}

func newInformer(c *healedCache, kind schema.GroupVersionKind, object client.Object) *informer {
	l := newLatch()
	i := &informer{
		Informer: l.informer, latch: l, cache: c, kind: kind, object: object,
		indexers: toolscache.Indexers{}, registrations: map[*registration]struct{}{},
	}
	i.ctx, i.stop = context.WithCancel(c.ctx)
	i.state.Store(&state{replaced: make(chan struct{})})
	return i
}

func (i *informer) publish(s state) {
	if s.synced {
		i.latch.open()
	}
	s.replaced = make(chan struct{})
	close(i.state.Swap(&s).replaced)
}

func (i *informer) HasSynced() bool { return i.state.Load().synced }
func (i *informer) IsStopped() bool { return i.ctx.Err() != nil }

func (i *informer) AddIndexers(indexers toolscache.Indexers) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.IsStopped() {
		return i.stoppedError()
	}
	for name := range indexers {
		if i.indexers[name] != nil || name == toolscache.NamespaceIndex {
			return fmt.Errorf("indexer conflict: %s already has the index %q", nameOf(i.kind), name)
		}
	}
	if i.attached != nil {
		if err := i.attached.addIndexers(indexers); err != nil {
			return err
		}
	}
	maps.Copy(i.indexers, indexers)
	return nil
}

func (i *informer) awaitSync(ctx context.Context) error {
	for s := i.state.Load(); !s.synced; s = i.state.Load() {
		if err := i.awaitChange(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (i *informer) awaitChange(ctx context.Context, s *state) error {
	select {
	case <-s.replaced:
		return nil
	case <-i.ctx.Done():
		return i.stoppedError()
	case <-ctx.Done():
		message := "failed waiting for the informer of " + nameOf(i.kind) + " to sync"
		if cause := i.status(i.cache.streams()).Err; cause != nil {
			message += ": " + cause.Error()
		}
		return apierrors.NewTimeoutError(message, 0)
	}
}

func (i *informer) stoppedError() error {
	return errors.New("the informer of " + nameOf(i.kind) + " has stopped")
}

func (i *informer) read(ctx context.Context, read func(context.Context, client.Reader) error) error {
	for {
		s := i.state.Load()
		switch {
		case s.absent != nil:
			return s.absent
		case s.failure != nil:
			return s.failure
		case s.synced:
			return read(ctx, s.running.stock)
		case s.running != nil:
			// The stock cache waits only for the namespaces that the read needs, but also for a kind that has gone.
			if err := i.readUntilChange(ctx, s, read); !apierrors.IsTimeout(err) {
				return err
			}
		}
		if err := i.awaitChange(ctx, s); err != nil {
			return err
		}
	}
}

func (i *informer) readUntilChange(ctx context.Context, s *state, read func(context.Context, client.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(wait.ContextForChannel(s.replaced), cancel)()
	defer context.AfterFunc(i.ctx, cancel)()
	return read(ctx, s.running.stock)
}

// nameOf returns a name such as Deployment.v1.apps, which kubectl takes too.
func nameOf(kind schema.GroupVersionKind) string {
	return schema.GroupKind{Kind: kind.Kind + "." + kind.Version, Group: kind.Group}.String()
}
