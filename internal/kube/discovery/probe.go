package discovery

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

var errNoGuess = errors.New("the name does not say where to look")

// guess looks for the resource where its name says that it should be. Without a
// version it tries the most likely one every time, and one other in rotation.
func (f *Finder) guess(ctx context.Context) (api.Resource, error) {
	q := f.query
	if q.group == "" {
		return api.Resource{}, errNoGuess
	}
	version := cmp.Or(q.version, f.typ.Version, f.likeliestVersion(q.group))
	r, err := f.probe(ctx, q.at(version))
	if absent(err) {
		if r, ok := f.guessAnother(ctx, q); ok {
			return r, nil
		}
	}
	return r, err
}

// absent reports whether an answer leaves open that the resource is not there.
// The server checks rights first, so a 403 may hide a 404. See
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/server/config.go#L1018
func absent(err error) bool {
	cause := api.CauseOf(err)
	return cause == api.NotFound || cause == api.Forbidden
}

func (q Query) at(version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: q.group, Version: version, Resource: q.name}
}

func (f *Finder) likeliestVersion(group string) string {
	for _, s := range f.discovery.catalog() {
		if s.Group == group {
			return s.Version
		}
	}
	return "v1"
}

var commonVersions = []string{"v1alpha1", "v1beta1", "v1", "v2"}

// guessAnother alternates between asking the group and trying a common version,
// unless the version is given.
func (f *Finder) guessAnother(ctx context.Context, q Query) (_ api.Resource, found bool) {
	if q.group == "" || q.version != "" || f.typ.Version != "" {
		return api.Resource{}, false
	}
	n := f.guesses
	f.guesses++
	if n%2 == 0 {
		r, err := f.askGroup(ctx, q)
		return r, err == nil
	}
	r, err := f.probe(ctx, q.at(commonVersions[n/2%len(commonVersions)]))
	return r, err == nil
}

// askGroup reads the group's own discovery, which can be current while /apis is not.
func (f *Finder) askGroup(ctx context.Context, q Query) (api.Resource, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var group metav1.APIGroup
	if err := f.get(ctx, api.Request{Path: path.Join("/apis", q.group), Accept: api.JSON.List}, &group); err != nil {
		return api.Resource{}, err
	}
	var catalog []served
	for _, gv := range groupVersions(group) {
		f.requests++
		resources, _ := f.discovery.readGroupVersion(ctx, gv) // Another version may work.
		catalog = append(catalog, resources...)
	}
	return f.typ.choose(q, catalog, false)
}

// probe lists one selected object, which shows that a resource is served, its kind and,
// where it matters, its scope. If a namespace is forbidden, it tries the next.
func (f *Finder) probe(ctx context.Context, gvr schema.GroupVersionResource) (r api.Resource, err error) {
	namespaces := f.namespaces()
	if len(namespaces) == 0 {
		return f.probeIn(ctx, gvr, "")
	}
	const tries = 3
	for range min(len(namespaces), tries) {
		if r, err = f.probeScope(ctx, gvr, namespaces[f.probeIndex%len(namespaces)]); api.CauseOf(err) != api.Forbidden {
			break
		}
		f.probeIndex++
	}
	return r, err
}

// probeScope treats a resource as cluster-scoped only if it was so before, or shows an
// object with no namespace. A 404 in the namespace proves nothing, and a mistake would delete
// every object and then follow all namespaces.
func (f *Finder) probeScope(ctx context.Context, gvr schema.GroupVersionResource, namespace string) (api.Resource, error) {
	r, err := f.probeIn(ctx, gvr, namespace)
	if api.CauseOf(err) != api.NotFound || f.wideRefused && !f.clusterScoped {
		return r, err
	}
	clusterWide, wideErr := f.probeIn(ctx, gvr, "")
	if wideErr == nil && !clusterWide.Namespaced {
		return clusterWide, nil
	}
	f.wideRefused = api.CauseOf(wideErr) == api.Forbidden // Then only discovery can tell.
	return r, err
}

func (f *Finder) probeIn(ctx context.Context, gvr schema.GroupVersionResource, namespace string) (api.Resource, error) {
	r := api.Resource{GroupVersionResource: gvr, Namespaced: namespace != "" || !f.clusterScoped}
	var list struct {
		Kind  string `json:"kind"`
		Items []struct {
			Kind     string `json:"kind"`
			Metadata struct {
				Namespace string `json:"namespace"`
			} `json:"metadata"`
		} `json:"items"`
	}
	selection := f.selection
	selection.Resource, selection.Namespace, selection.Media = r, namespace, api.JSON
	request := selection.List(1, "")
	if err := f.get(ctx, request, &list); err != nil {
		return api.Resource{}, err
	}
	// A CRD may name its list kind freely, so an item's kind is more reliable.
	kind, isList := strings.CutSuffix(list.Kind, "List")
	switch {
	case len(list.Items) > 0:
		kind = cmp.Or(list.Items[0].Kind, kind)
		r.Namespaced = namespace != "" || list.Items[0].Metadata.Namespace != ""
	case !isList && list.Items == nil:
		return api.Resource{}, api.Errorf(api.Malformed, "the answer to %s is not a list", request.Path)
	case !isList:
		f.requests++
		resources, _ := f.discovery.readGroupVersion(ctx, gvr.GroupVersion()) // The list's kind is used on failure.
		for _, s := range resources {
			if s.GroupVersionResource == gvr {
				kind = s.Kind
			}
		}
	}
	r.Kind = kind
	return r, nil
}

// NamespaceMissing reports whether the server says that there is no such
// namespace. A watch on one looks healthy for ever.
func (d *Cache) NamespaceMissing(ctx context.Context, namespace string) bool {
	request := api.Request{Path: path.Join("/api/v1/namespaces", namespace), Accept: api.JSON.List}
	_, err := d.get(ctx, request, time.Second, new(struct{}))
	failure, ok := errors.AsType[*api.Error](err)
	return ok && failure.Cause == api.NotFound && failure.Explained != nil
}
