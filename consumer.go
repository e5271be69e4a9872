package steadywatch

import (
	"context"
	"fmt"
	"path"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// consumer turns one stream's changes into events.
type consumer[T any] struct {
	keeper[T]
	namespace  string
	ledger     *ledger.Ledger
	writer     *state.Writer
	dispatcher *dispatch.Dispatcher[Event[T]]
	retries    *dispatch.RetryStatus
	warnOnce   rate.Sometimes
	scratch    []byte
}

func (c *consumer[T]) Deliver(ctx context.Context, change *stream.Change) error {
	deleted := change.Type == watch.Deleted
	skipped := c.opts.SkipExisting && change.Origin == stream.Initial || c.opts.When != nil && deleted
	filtered := c.opts.filtered() && !deleted
	if skipped && !filtered && (deleted || !c.opts.KeepObjects) {
		return c.drop(ctx, change)
	}

	object, err := c.take(change)
	if filtered && object != nil && !c.filter(change, object) || skipped {
		return c.dropOrReplay(ctx, change, object, err)
	}

	e := c.event(change, object, err)
	size := len(change.Object.Body) + len(change.Old)
	return c.dispatcher.Deliver(ctx, c.retries, e, size, func() { c.writer.Change(change) })
}

func (c *consumer[T]) Resync(ctx context.Context, change *stream.Change) error {
	// OnChange's filter state of a Secret is not saved.
	outdated := change.Checkpoint.Resync && c.opts.filtered() || c.opts.OnChange != nil && change.Entry.FilterState == 0
	if !outdated && !c.opts.KeepObjects {
		return c.drop(ctx, change)
	}
	object, err := c.take(change)
	if outdated && object != nil {
		c.filter(change, object)
	}
	return c.dropOrReplay(ctx, change, object, err)
}

// take decodes a change's object, if it has a body. With KeepObjects, reads find it from then on.
func (c *consumer[T]) take(change *stream.Change) (object *T, err error) {
	switch body, deleted := change.Object.Body, change.Type == watch.Deleted; {
	case body == nil:
		return nil, nil
	case deleted && change.Origin == stream.Inferred: // The body is the one that was kept.
		return c.codec.Decode(body, change.Resource)
	case deleted || !c.opts.KeepObjects:
		return c.decode(body, change.Resource)
	}
	object, change.Entry.Body, err = c.keep(change.Object.Body, change.Resource)
	c.ledger.PutIndexed(change.Key, change.Entry, c.indexValues(object))
	return object, err
}

func (c *consumer[T]) Advance(_ context.Context, checkpoint stream.Checkpoint) error {
	c.writer.Advance(checkpoint)
	return nil
}

func (c *consumer[T]) Synced(ctx context.Context, r api.Resource, checkpoint stream.Checkpoint, listed bool) error {
	// Until a list's position is saved, a crash means another list. That would
	// miss objects created and deleted since, and SkipExisting would drop new ones.
	if listed || c.opts.Replay {
		if err := c.dispatcher.Save(ctx); err != nil {
			return err
		}
	}
	if !c.opts.SendSynced {
		return nil
	}
	e := Event[T]{Type: Synced, ID: randomID(), Resource: r.GroupVersionResource, Namespace: c.namespace, ResourceVersion: checkpoint.ResourceVersion.String()}
	return c.dispatcher.Deliver(ctx, c.retries, e, 0, func() {})
}

// drop acknowledges a change that is not to be delivered.
func (c *consumer[T]) drop(ctx context.Context, change *stream.Change) error {
	c.writer.Change(change)
	return c.dispatcher.Throttle(ctx)
}

func (c *consumer[T]) event(change *stream.Change, object *T, err error) Event[T] {
	o := &change.Object
	subject := o.UID
	if len(subject) == 0 { // Some aggregated APIs give no UID.
		subject = append([]byte(change.Resource.GroupResource().String()+"/"), change.Key...)
	}

	// All five strings share one allocation.
	b := appendID(c.scratch[:0], subject, o.ResourceVersion, change.Type == watch.Deleted, change.Checkpoint.Epoch, change.Salt)
	_, name := ledger.SplitKey(change.Key) // as an inferred deletion will have it
	c.scratch = append(append(append(append(b, o.Namespace...), name...), o.UID...), o.ResourceVersion...)
	rest := string(c.scratch)
	next := func(n int) (s string) {
		s, rest = rest[:n], rest[n:]
		return s
	}
	e := Event[T]{
		Type: EventType(change.Type), ID: next(len(b)), Resource: change.Resource.GroupVersionResource,
		Namespace: next(len(o.Namespace)), Name: next(len(name)), UID: types.UID(next(len(o.UID))), ResourceVersion: rest,
		Object: object, Initial: change.Origin == stream.Initial, Inferred: change.Origin == stream.Inferred,
	}

	if object == nil {
		e.Object = c.codec.Identity(o, change.Resource)
	}
	if err != nil {
		e.Err = fmt.Errorf("decode %s: %w", objectPath(e), err)
	}
	if change.Old != nil {
		e.Old, _ = c.codec.Decode(change.Old, change.Resource) // Its own event carried the error.
	}
	return e
}

func describe[T any](e Event[T]) string { return string(e.Type) + " " + objectPath(e) }

func objectPath[T any](e Event[T]) string {
	return wire.Shorten(path.Join(e.Resource.GroupResource().String(), e.Namespace, e.Name))
}
