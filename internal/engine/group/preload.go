package group

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// preload takes the resource and its namespaces to be as the last run found them, so that the kept
// objects can be read while the server is away.
func (r *resource[C]) preload(ctx context.Context) error {
	config := &r.group.config
	found, known := config.Saved.Found(r.query.String())
	if !known || found.NamespaceSelector != config.NamespaceSelector {
		return nil
	}
	served, namespaces := found.Served(), found.Namespaces
	if !r.selects(served) {
		namespaces = r.named(served)
	}
	for _, namespace := range namespaces {
		loaded, err := config.Saved.Preload(ctx, r.scope(served, namespace))
		if err != nil {
			return err
		}
		if known = known && loaded != nil; loaded != nil {
			h := Holder{Loaded: loaded, Resource: served, Namespace: namespace}
			r.held.add(h)
			r.group.spawn(func(ctx context.Context) error {
				err := r.replay(ctx, h)
				if err == nil {
					close(h.Replayed)
				}
				return err
			})
		}
	}
	if known {
		r.held.setKnown()
	}
	return nil
}

// dropPreloaded forgets the preloaded objects if the spelling now means something else.
func (r *resource[C]) dropPreloaded(ctx context.Context, now api.Resource) error {
	holders := r.held.all()
	if len(holders) == 0 {
		return nil
	}
	was := holders[0].Resource
	gone := was.GroupResource() != now.GroupResource() || was.Namespaced != now.Namespaced
	if !gone && was.Version == now.Version {
		return nil
	}
	r.held.clear()
	for _, h := range holders {
		err := r.ensureReplayed(ctx, h)
		if err == nil && gone {
			err = r.group.config.Replay(ctx, h, watch.Deleted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// scope says how to load the saved objects of one stream.
func (r *resource[C]) scope(served api.Resource, namespace string) state.Scope {
	settings := r.group.config.Settings
	settings.Selected = r.selects(served)
	return state.Scope{Resource: served, Namespace: namespace, Settings: settings, Index: r.group.config.Index}
}

// replay hands over the saved objects. Then they count, if they are all.
func (r *resource[C]) replay(ctx context.Context, h Holder) error {
	err := r.group.config.Replay(ctx, h, watch.Added)
	if err == nil && h.Complete {
		r.held.setReady(h)
	}
	return err
}

// ensureReplayed is replay for objects that may have been preloaded.
func (r *resource[C]) ensureReplayed(ctx context.Context, h Holder) error {
	if h.Replayed == nil {
		return r.replay(ctx, h)
	}
	select {
	case <-h.Replayed:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// addTo adds the preloaded objects to the status of a resource that has no streams yet.
func (s *holders) addTo(status stream.Status) stream.Status {
	for i, h := range s.all() {
		if status.Objects += h.Ledger.Len(); i == 0 || h.AsOf.Before(status.AsOf) {
			status.AsOf = h.AsOf
		}
	}
	return status
}
