package steadywatch

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/group"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// replay delivers the saved objects whose bodies could be loaded.
func (c *consumer[T]) replay(ctx context.Context, h group.Holder, as watch.EventType) error {
	if !c.opts.Replay || h.Ledger.Len() == 0 {
		return nil
	}
	for _, o := range snapshot([]group.Holder{h}, nil)[0] {
		entry, _ := h.Ledger.Get(o.Key)
		change := stream.Change{Resource: h.Resource, Key: o.Key, Object: stream.ObjectOf(o.Key, entry), Checkpoint: stream.Checkpoint{Epoch: h.Epoch}}
		object, err := c.codec.Decode(o.Body, h.Resource)
		if err := c.dispatcher.Deliver(ctx, c.retries, c.replayed(as, change, object, err), len(o.Body), func() {}); err != nil {
			return err
		}
	}
	return c.dispatcher.Save(ctx) // A handler that has Flush may use the objects only then.
}

// dropOrReplay acknowledges a change that is not to be delivered. But if the saved body could not be
// loaded, this is the time to replay the object.
func (c *consumer[T]) dropOrReplay(ctx context.Context, change *stream.Change, object *T, err error) error {
	if !c.opts.Replay || change.Old != nil || change.Object.Body == nil {
		return c.drop(ctx, change)
	}
	return c.dispatcher.Deliver(ctx, c.retries, c.replayed(watch.Added, *change, object, err), len(change.Object.Body), func() { c.writer.Change(change) })
}

func (c *consumer[T]) replayed(as watch.EventType, change stream.Change, object *T, err error) Event[T] {
	change.Type, change.Origin, change.Salt = as, stream.Watched, ""
	e := c.event(&change, object, err)
	e.Replayed, e.Inferred = as == watch.Added, as == watch.Deleted
	return e
}
