package rule

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// An accessCheck tells whether one resource could be followed. It makes real
// requests: an access review knows nothing of selectors, of a resource that
// cannot be watched, or of a gateway.
type accessCheck struct {
	*rule
	client *api.Client
	finder *discovery.Finder

	namespaces []string // none for all; with a selector, those that last matched
	failedIn   string   // is tried first, so that a retry costs little
}

func (r *rule) newAccessCheck(conn kube.Connection, query discovery.Query) *accessCheck {
	a := &accessCheck{rule: r, client: conn.Client, namespaces: r.Namespaces}
	a.finder = conn.Discovery.Finder(query, discovery.Type{}, func() []string {
		if len(a.namespaces) == 0 && a.NamespaceSelector != "" {
			return []string{"default"}
		}
		return a.namespaces
	})
	return a
}

func (a *accessCheck) run(ctx context.Context) error {
	var selectErr error // It does not matter to a cluster-scoped resource.
	if a.NamespaceSelector != "" {
		selectErr = a.selectNamespaces(ctx)
	}
	resource, err := a.finder.Find(ctx)
	if err != nil {
		return err
	}
	scopes := a.namespaces
	switch {
	case !resource.Namespaced, len(scopes) == 0 && a.NamespaceSelector == "":
		scopes = []string{""}
	case selectErr != nil:
		return selectErr
	}
	first := max(slices.Index(scopes, a.failedIn), 0)
	for _, namespace := range slices.Concat(scopes[first:], scopes[:first]) {
		s := api.Selection{Resource: resource, Namespace: namespace, Labels: a.LabelSelector, Fields: a.FieldSelector}
		if err := a.listAndWatch(ctx, s); err != nil {
			a.failedIn = namespace
			return err
		}
	}
	return nil
}

func (a *accessCheck) selectNamespaces(ctx context.Context) error {
	s := api.Selection{Resource: discovery.Namespaces, Labels: a.NamespaceSelector}
	if err := a.listAndWatch(ctx, s); err != nil {
		return err
	}
	var names []string
	err := stream.Scan(ctx, a.client, s, a.maxSilence, func(o *wire.Object) error {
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
	decode := func(resp *api.Response) error { return json.UnmarshalRead(resp.Body, &list) }

	// With a selector, the server may read every object to find one. But the user's
	// rights may be for that selection alone.
	// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/etcd3/store.go (GetList)
	unfiltered := s
	unfiltered.Labels, unfiltered.Fields = "", ""
	err := a.client.Get(ctx, unfiltered.List(1, ""), a.maxSilence, decode)
	if api.CauseOf(err) == api.Forbidden && s.Labels+s.Fields != "" {
		err = a.client.Get(ctx, s.List(1, ""), a.maxSilence, decode)
	}
	if err != nil {
		return fmt.Errorf("list %s: %w", name, err)
	}
	if err := a.client.Get(ctx, s.Watch(list.Metadata.ResourceVersion, time.Second), a.maxSilence, func(*api.Response) error { return nil }); err != nil {
		return fmt.Errorf("watch %s: %w", name, err)
	}
	return nil
}
