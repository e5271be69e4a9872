package rule

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/runtime/schema"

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

	resource   api.Resource             // zero until it is found
	namespaces atomic.Pointer[[]string] // none for all; with a selector, those that last matched
	passed     map[string]time.Time     // when, by namespace
	lastErr    error                    // of the last run

	selected       bool                          // the namespace selector has been tried
	needsSelectors map[schema.GroupResource]bool // a list without them was forbidden
	repeats        bool                          // the next requests were made before, so they wait in the budget
}

const (
	// standbyQueue is where a standby's checks wait in the budget.
	standbyQueue = "standby"

	// rechecks is how many of a resource's streams that have passed are checked again in one run.
	rechecks = 5
)

func (r *rule) newAccessCheck(conn kube.Connection, query discovery.Query) *accessCheck {
	a := &accessCheck{rule: r, client: conn.Client, needsSelectors: map[schema.GroupResource]bool{}}
	a.namespaces.Store(&r.Namespaces)
	a.finder = conn.Discovery.Finder(query, discovery.Type{}, api.Selection{Labels: r.LabelSelector, Fields: r.FieldSelector}, func() []string {
		if namespaces := *a.namespaces.Load(); len(namespaces) > 0 || a.NamespaceSelector == "" {
			return namespaces
		}
		return []string{"default"}
	})
	return a
}

func (a *accessCheck) run(ctx context.Context) error {
	a.lastErr = a.check(ctx, a.lastErr != nil)
	return a.lastErr
}

func (a *accessCheck) check(ctx context.Context, retry bool) error {
	var selectErr error // It does not matter to a cluster-scoped resource.
	if a.NamespaceSelector != "" && (a.resource.Empty() || a.resource.Namespaced) {
		selectErr = a.selectNamespaces(ctx)
	}
	if err := a.find(ctx); err != nil {
		return err
	}
	scopes := slices.Clone(*a.namespaces.Load())
	switch {
	case !a.resource.Namespaced, len(scopes) == 0 && a.NamespaceSelector == "":
		scopes = []string{""}
	case selectErr != nil:
		return selectErr
	}

	// All streams that have not passed come first, and then a few of the others in turn.
	passed := make(map[string]time.Time, len(scopes))
	for _, namespace := range scopes {
		passed[namespace] = a.passed[namespace]
	}
	a.passed = passed
	slices.SortStableFunc(scopes, func(x, y string) int { return passed[x].Compare(passed[y]) })
	for i, namespace := range scopes {
		again := !passed[namespace].IsZero()
		if again && (i >= rechecks || retry) {
			break
		}
		a.repeats = again || i == 0 && retry
		s := api.Selection{Resource: a.resource, Namespace: namespace, Labels: a.LabelSelector, Fields: a.FieldSelector}
		if err := a.listAndWatch(ctx, s); err != nil {
			delete(passed, namespace)
			return err
		}
		passed[namespace] = time.Now()
	}
	return nil
}

// find searches only at first, and after a 404.
func (a *accessCheck) find(ctx context.Context) (err error) {
	found := a.resource
	if found.Empty() {
		found, err = a.finder.Find(ctx)
	} else if api.CauseOf(a.lastErr) == api.NotFound {
		found, err = a.finder.Relocate(ctx, found)
	}
	if err == nil {
		a.resource = found
	}
	return err
}

// await returns when the next request may be made.
func (a *accessCheck) await(ctx context.Context) error {
	if !a.repeats {
		return nil
	}
	return a.client.Budget().Wait(ctx, standbyQueue)
}

func (a *accessCheck) get(ctx context.Context, r api.Request, read func(*api.Response) error) error {
	if err := a.await(ctx); err != nil {
		return err
	}
	return a.client.Get(ctx, r, a.maxSilence, read)
}

func (a *accessCheck) selectNamespaces(ctx context.Context) error {
	s := api.Selection{Resource: discovery.Namespaces, Labels: a.NamespaceSelector}
	a.repeats, a.selected = a.selected, true
	if err := a.listAndWatch(ctx, s); err != nil {
		return err
	}
	if err := a.await(ctx); err != nil {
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
	a.namespaces.Store(&names)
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
	first := s
	if !a.needsSelectors[s.Resource.GroupResource()] {
		first.Labels, first.Fields = "", ""
	}
	err := a.get(ctx, first.List(1, ""), decode)
	if api.CauseOf(err) == api.Forbidden && first.Labels+first.Fields != s.Labels+s.Fields {
		a.needsSelectors[s.Resource.GroupResource()] = true
		err = a.get(ctx, s.List(1, ""), decode)
	}
	if err != nil {
		return fmt.Errorf("list %s: %w", name, err)
	}
	if err := a.get(ctx, s.Watch(list.Metadata.ResourceVersion, time.Second), func(*api.Response) error { return nil }); err != nil {
		return fmt.Errorf("watch %s: %w", name, err)
	}
	return nil
}
