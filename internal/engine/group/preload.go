package group

import (
	"context"
	"slices"

	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// preload takes the resource and its namespaces to be as the last run found them, so that the kept
// objects can be read while the server is away.
func (r *resource[C]) preload(ctx context.Context) error {
	served, namespaces := r.lastFound()
	var holders []Holder
	for _, namespace := range namespaces {
		loaded, err := r.group.config.Saved.Preload(ctx, r.scope(served, namespace))
		if err != nil {
			return err
		}
		if loaded != nil {
			h := Holder{Loaded: loaded, Resource: served, Namespace: namespace}
			r.held.add(h)
			holders = append(holders, h)
		}
	}
	if len(holders) > 0 && len(holders) == len(namespaces) {
		r.held.setKnown()
	}
	for _, h := range holders {
		if err := r.replay(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// lastFound returns no namespaces if no run has kept the objects under this spelling and selector.
func (r *resource[C]) lastFound() (served api.Resource, namespaces []string) {
	config := &r.group.config
	for id, s := range config.Saved.Streams() {
		if s.Settings.Spelling != r.query.String() || s.Settings.NamespaceSelector != config.NamespaceSelector || !config.Settings.Bodies {
			continue
		}
		if !served.Empty() && served.GroupResource() != id.Resource {
			return api.Resource{}, nil // The spelling has had two meanings.
		}
		served, namespaces = s.Resource(id), append(namespaces, id.Namespace)
	}
	if !served.Empty() && !r.selects(served) {
		return served, r.named(served)
	}
	slices.Sort(namespaces)
	return served, namespaces
}

// scope says how to load the saved objects of one stream.
func (r *resource[C]) scope(served api.Resource, namespace string) state.Scope {
	config := &r.group.config
	settings := config.Settings
	if settings.Selected = r.selects(served); settings.Bodies {
		settings.Spelling, settings.NamespaceSelector = r.query.String(), config.NamespaceSelector
	}
	return state.Scope{Resource: served, Namespace: namespace, Settings: settings, Restore: config.Restore}
}

// replay hands over the saved objects, and then lets them count if they are all.
func (r *resource[C]) replay(ctx context.Context, h Holder) error {
	if err := r.group.config.Replay(ctx, h); err != nil {
		return err
	}
	if h.Complete {
		r.held.setReady(h.Namespace)
	}
	return nil
}

// addTo adds the preloaded objects to the status of a resource that has no streams yet.
func (s *holders) addTo(status stream.Status) stream.Status {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i, h := range s.byNamespace {
		if status.Objects += h.Ledger.Len(); i == 0 || h.AsOf.Before(status.AsOf) {
			status.AsOf = h.AsOf
		}
	}
	return status
}
