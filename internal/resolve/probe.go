package resolve

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/api"
)

var errNoGuess = errors.New("the name does not say where to look")

// guess looks for the resource where its name says that it should be. Without a
// version it tries the likeliest every time, and one more by turns.
func (f *Finder) guess(ctx context.Context) (api.Resource, error) {
	q := f.query
	if q.group == "" {
		return api.Resource{}, errNoGuess
	}
	at := func(version string) schema.GroupVersionResource {
		return schema.GroupVersionResource{Group: q.group, Version: version, Resource: q.name}
	}
	if version := cmp.Or(q.version, f.typ.Version); version != "" {
		return f.probe(ctx, at(version))
	}

	likeliest := "v1"
	for _, s := range f.discovery.catalog() {
		if s.Group == q.group {
			likeliest = s.Version
			break
		}
	}
	r, err := f.probe(ctx, at(likeliest))
	if cause := api.CauseOf(err); cause != api.NotFound && cause != api.Forbidden {
		return r, err
	}
	others := []string{"", "v1alpha1", "", "v1beta1", "", "v1", "", "v2"}
	version := others[f.guesses%len(others)]
	f.guesses++
	var otherErr error
	if version == "" {
		r, otherErr = f.askGroup(ctx)
	} else {
		r, otherErr = f.probe(ctx, at(version))
	}
	if otherErr == nil {
		return r, nil
	}
	return r, err
}

// askGroup reads the group's own discovery, which another controller keeps than
// the one behind /apis.
func (f *Finder) askGroup(ctx context.Context) (api.Resource, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var group metav1.APIGroup
	request := api.Request{Path: path.Join("/apis", f.query.group), Accept: api.JSON.List}
	if _, err := f.discovery.get(ctx, request, f.discovery.patience, &group); err != nil {
		return api.Resource{}, err
	}
	var catalog []served
	for _, gv := range groupVersions(group) {
		resources, _ := f.discovery.readGroupVersion(ctx, gv) // Another version may do.
		catalog = append(catalog, resources...)
	}
	return f.choose(f.query, catalog, false)
}

// probe lists one object, which shows that a resource is served, its kind and,
// where it matters, its scope.
func (f *Finder) probe(ctx context.Context, gvr schema.GroupVersionResource) (api.Resource, error) {
	r, err := f.probeIn(ctx, gvr, f.namespace)
	if f.namespace == "" || api.CauseOf(err) != api.NotFound {
		return r, err
	}
	clusterWide, wideErr := f.probeIn(ctx, gvr, "")
	if wideErr != nil {
		return r, err
	}
	// It may have arrived between the two requests.
	if r, err = f.probeIn(ctx, gvr, f.namespace); api.CauseOf(err) == api.NotFound {
		clusterWide.Namespaced = false
		return clusterWide, nil
	}
	return r, err
}

func (f *Finder) probeIn(ctx context.Context, gvr schema.GroupVersionResource, namespace string) (api.Resource, error) {
	r := api.Resource{GroupVersionResource: gvr, Namespaced: true}
	var list struct {
		Kind  string `json:"kind"`
		Items []struct {
			Kind string `json:"kind"`
		} `json:"items"`
	}
	request := api.Selection{Resource: r, Namespace: namespace, Media: api.JSON}.List(1, "")
	if _, err := f.discovery.get(ctx, request, f.discovery.patience, &list); err != nil {
		return api.Resource{}, err
	}
	// A CRD may name its list kind freely, so an item is the better witness.
	kind, isList := strings.CutSuffix(list.Kind, "List")
	if len(list.Items) > 0 {
		kind = cmp.Or(list.Items[0].Kind, kind)
	} else if !isList && list.Items == nil {
		return api.Resource{}, api.Errorf(api.Malformed, "the answer to %s is not a list", request.Path)
	}
	r.Kind = kind
	return r, nil
}

// NamespaceMissing reports whether the server says that there is no such
// namespace. A watch on one looks healthy for ever.
func (d *Discovery) NamespaceMissing(ctx context.Context, namespace string) bool {
	request := api.Request{Path: path.Join("/api/v1/namespaces", namespace), Accept: api.JSON.List}
	_, err := d.get(ctx, request, time.Second, new(struct{}))
	failure, ok := errors.AsType[*api.Error](err)
	return ok && failure.Cause == api.NotFound && failure.Explained != nil
}
