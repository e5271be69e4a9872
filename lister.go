package steadywatch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/steadywatch/steadywatch/internal/engine/group"
	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// The errors of a [Lister] wrap these.
var (
	// ErrNotFound says that the selection has no such object.
	ErrNotFound = errors.New("not found")

	// ErrNotSynced says that objects may be missing, since neither the server nor
	// the Store has given all of them yet.
	ErrNotSynced = errors.New("not synced")

	// ErrNotKept says that [Options.KeepObjects] is off, or the namespace is not followed.
	ErrNotKept = errors.New("not kept")

	// ErrNotDecodable says that an object exists, but does not decode as T.
	ErrNotDecodable = errors.New("not decodable")
)

// Lister reads the objects that a [Watcher] keeps. It makes no request, and any number of
// goroutines may read at once. Each object is a copy that the caller may change.
//
// With a Store it answers from saved state as soon as Run has loaded that. It goes on
// answering during an outage and after Run: [Status.AsOf] says how old the answers are.
// Called from the handler, it already reflects the current event.
//
// With [ErrNotSynced] or [ErrNotDecodable], a read still returns the objects that it has.
type Lister[T any] struct{ w *Watcher[T] }

// Lister returns the reader of the objects that [Options.KeepObjects] keeps.
func (w *Watcher[T]) Lister() Lister[T] { return Lister[T]{w} }

// Get is [Lister.Get] for a handler, which needs only what has come so far.
func (w *Watcher[T]) Get(namespace, name string) (*T, bool) {
	object, _ := w.Lister().Get(namespace, name)
	return object, object != nil
}

// List is [Lister.List] for a handler, which needs only what has come so far.
func (w *Watcher[T]) List() []*T {
	objects, _ := w.Lister().List()
	return objects
}

// Get returns one object. Of several resources, the first that has the name is used.
func (l Lister[T]) Get(namespace, name string) (*T, error) {
	g, err := l.group()
	if err != nil {
		return nil, err
	}
	holders, ready := g.HoldersOf(namespace)
	key := ledger.AppendKey(nil, namespace, name)
	for _, h := range holders {
		if entry, _ := h.Ledger.Get(key); entry.Body != nil {
			object, err := l.decode(ledger.Object{Key: key, Body: entry.Body}, h.Resource)
			return object, errors.Join(syncError(ready), err)
		}
	}
	switch {
	case !ready:
		return nil, syncError(ready)
	case len(holders) == 0:
		return nil, fmt.Errorf("%w: the namespace %q is not followed", ErrNotKept, wire.Shorten(namespace))
	}
	return nil, fmt.Errorf("%q is %w", wire.Shorten(path.Join(namespace, name)), ErrNotFound)
}

// List returns all objects as they were at one moment, by resource, namespace and name.
func (l Lister[T]) List() ([]*T, error) { return l.list(nil) }

// ByIndex is [Lister.List] for the objects to which one of [Options.Indexes] gave the value.
// An object that does not decode is in no index.
func (l Lister[T]) ByIndex(index, value string) ([]*T, error) {
	if indexes := l.w.opts.Indexes; indexes[index] == nil {
		return nil, fmt.Errorf("there is no index %q: Options.Indexes has %q", index, slices.Sorted(maps.Keys(indexes)))
	}
	return l.list(&ledger.IndexValue{Index: index, Value: value})
}

// Wait waits until reads no longer fail with [ErrNotSynced]. Unlike [Watcher.WaitForSync], it
// needs no server if the Store has the objects, though it does wait for [Options.Replay].
// It returns false when WaitForSync would, and without KeepObjects. The handler and
// Flush must not call it.
func (l Lister[T]) Wait(ctx context.Context) bool {
	return l.w.opts.KeepObjects && l.w.wait(ctx, func(g *streams[T]) bool {
		_, ready := g.Holders()
		return ready
	})
}

func (l Lister[T]) list(with *ledger.IndexValue) ([]*T, error) {
	g, err := l.group()
	if err != nil {
		return nil, err
	}
	holders, ready := g.Holders()
	var objects []*T
	var first error
	for i, kept := range snapshot(holders, with) {
		objects = slices.Grow(objects, len(kept))
		for _, o := range kept {
			if object, err := l.decode(o, holders[i].Resource); err == nil {
				objects = append(objects, object)
			} else if first == nil {
				first = err
			}
		}
	}
	return objects, errors.Join(syncError(ready), first)
}

func snapshot(holders []group.Holder, with *ledger.IndexValue) [][]ledger.Object {
	ledgers := make([]*ledger.Ledger, len(holders))
	for i, h := range holders {
		ledgers[i] = h.Ledger
	}
	return ledger.Snapshot(ledgers, with)
}

func (l Lister[T]) group() (*streams[T], error) {
	switch r := l.w.current.Load(); {
	case !l.w.opts.KeepObjects:
		return nil, fmt.Errorf("objects are %w: set Options.KeepObjects", ErrNotKept)
	case r == nil || r.group == nil:
		return nil, syncError(false)
	default:
		return r.group, nil
	}
}

func (l Lister[T]) decode(o ledger.Object, r api.Resource) (*T, error) {
	object, err := l.w.keeper.codec.Decode(o.Body, r)
	if err != nil {
		return nil, fmt.Errorf("%s is %w: %w", wire.Shorten(path.Join(r.GroupResource().String(), string(o.Key))), ErrNotDecodable, err)
	}
	return object, nil
}

func syncError(ready bool) error {
	if ready {
		return nil
	}
	return fmt.Errorf("the objects are %w yet; Status says why", ErrNotSynced)
}
