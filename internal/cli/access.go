package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// An accessCheck tells whether one resource could be followed. It makes real
// requests: an access review knows nothing of selectors, of a resource that
// cannot be watched, or of a gateway.
type accessCheck struct {
	client    *api.Client
	patience  time.Duration // for each request
	selection *selection
	finder    *discovery.Finder

	namespaces []string // none for all; with a selector, those that last matched
	failedIn   string   // is tried first, so that a retry costs little
}

func (f *follow) newAccessCheck(client *api.Client, cache *discovery.Cache, query discovery.Query) *accessCheck {
	a := &accessCheck{client: client, patience: f.timing.maxSilence, selection: &f.selection, namespaces: f.namespaces}
	a.finder = cache.Finder(query, discovery.Type{}, func() []string {
		if len(a.namespaces) == 0 && a.selection.namespaceSelector != "" {
			return []string{"default"}
		}
		return a.namespaces
	})
	return a
}

func (a *accessCheck) run(ctx context.Context) error {
	var selecting error // A cluster-scoped resource does not mind it.
	if a.selection.namespaceSelector != "" {
		selecting = a.selectNamespaces(ctx)
	}
	resource, err := a.finder.Find(ctx)
	if err != nil {
		return err
	}
	scopes := a.namespaces
	switch {
	case !resource.Namespaced, len(scopes) == 0 && a.selection.namespaceSelector == "":
		scopes = []string{""}
	case selecting != nil:
		return selecting
	}
	first := max(slices.Index(scopes, a.failedIn), 0)
	for _, namespace := range slices.Concat(scopes[first:], scopes[:first]) {
		s := api.Selection{Resource: resource, Namespace: namespace, Labels: a.selection.labelSelector, Fields: a.selection.fieldSelector}
		if err := a.listAndWatch(ctx, s); err != nil {
			a.failedIn = namespace
			return err
		}
	}
	return nil
}

func (a *accessCheck) selectNamespaces(ctx context.Context) error {
	s := api.Selection{Resource: discovery.Namespaces, Labels: a.selection.namespaceSelector}
	if err := a.listAndWatch(ctx, s); err != nil {
		return err
	}
	var names []string
	err := stream.Scan(ctx, a.client, s, a.patience, func(o *wire.Object) error {
		names = append(names, string(o.Name))
		return nil
	})
	if err != nil {
		return fmt.Errorf("list namespaces: %w", err)
	}
	a.namespaces = names
	return nil
}

// listAndWatch lists one object, opens a watch from there, and closes it.
func (a *accessCheck) listAndWatch(ctx context.Context, s api.Selection) error {
	s.Media = api.MetadataJSON
	name := stream.Name(s.Resource.GroupResource().String(), s.Namespace)
	var list struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
	}
	decode := func(body io.Reader) error { return json.UnmarshalRead(body, &list) }

	// With a selector, the server may read every object to find one. But the user's
	// rights may be for that selection alone.
	bare := s
	bare.Labels, bare.Fields = "", ""
	err := a.get(ctx, bare.List(1, ""), decode)
	if api.CauseOf(err) == api.Forbidden && s.Labels+s.Fields != "" {
		err = a.get(ctx, s.List(1, ""), decode)
	}
	if err != nil {
		return fmt.Errorf("list %s: %w", name, err)
	}
	if err := a.get(ctx, s.Watch(list.Metadata.ResourceVersion, time.Second), func(io.Reader) error { return nil }); err != nil {
		return fmt.Errorf("watch %s: %w", name, err)
	}
	return nil
}

func (a *accessCheck) get(ctx context.Context, r api.Request, read func(io.Reader) error) error {
	if err := a.client.Pace(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, a.patience, api.Errorf(api.Stalled, "stalled: no answer within %v", a.patience))
	defer cancel()
	response, err := a.client.Do(ctx, r)
	if err != nil {
		return err
	}
	defer response.Close()
	if err := read(response.Body); err != nil {
		return response.Failure(ctx, err)
	}
	return nil
}
