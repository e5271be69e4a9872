package simapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

const aggregatedDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

// A group is one version of an API group.
type group struct {
	schema.GroupVersion
	resources []Resource
	broken    bool
}

func (s *Server) serveDiscovery(w http.ResponseWriter, req Request, b Behavior) error {
	groups := s.groups(b)
	core, named := groups[:1], groups[1:]
	aggregated := !b.LegacyDiscovery && strings.Contains(req.Accept, "as=APIGroupDiscoveryList")
	switch path := strings.Trim(req.Path, "/"); {
	case path == "version":
		writeJSON(w, runtime.ContentTypeJSON, version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0"})
	case path == "api" && aggregated:
		writeJSON(w, aggregatedDiscovery, aggregate(core))
	case path == "apis" && aggregated:
		writeJSON(w, aggregatedDiscovery, aggregate(named))
	case path == "api":
		writeJSON(w, runtime.ContentTypeJSON, metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}})
	case path == "apis":
		writeJSON(w, runtime.ContentTypeJSON, metav1.APIGroupList{TypeMeta: legacyKind("APIGroupList"), Groups: legacyGroups(named)})
	default:
		return serveGroup(w, path, req.Resource.GroupVersion(), groups)
	}
	return nil
}

func serveGroup(w http.ResponseWriter, path string, asked schema.GroupVersion, groups []group) error {
	for _, doc := range legacyGroups(groups) {
		if path == "apis/"+doc.Name {
			doc.TypeMeta = legacyKind("APIGroup")
			writeJSON(w, runtime.ContentTypeJSON, doc)
			return nil
		}
	}
	for _, g := range groups {
		switch {
		case asked != g.GroupVersion:
			continue
		case g.broken:
			return apierrors.NewServiceUnavailable("the server is currently unable to handle the request")
		default:
			writeJSON(w, runtime.ContentTypeJSON, g.legacyResources())
		}
		return nil
	}
	return errNoSuchPath
}

// groups returns what discovery knows, the core group first, and each group's best version first.
func (s *Server) groups(b Behavior) []group {
	s.mu.Lock()
	defer s.mu.Unlock()
	var resources []Resource
	for _, c := range s.collections {
		if c.served && !slices.Contains(b.HiddenGroups, c.resource.Group) {
			resources = append(resources, c.resource)
		}
	}
	slices.SortFunc(resources, func(a, b Resource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), version.CompareKubeAwareVersionStrings(b.Version, a.Version), cmp.Compare(a.Plural, b.Plural))
	})
	groups := []group{{GroupVersion: schema.GroupVersion{Version: "v1"}, broken: slices.Contains(b.BrokenGroups, "")}}
	for _, r := range resources {
		if gv := r.GVR().GroupVersion(); gv != groups[len(groups)-1].GroupVersion {
			groups = append(groups, group{GroupVersion: gv, broken: slices.Contains(b.BrokenGroups, r.Group)})
		}
		last := &groups[len(groups)-1]
		last.resources = append(last.resources, r)
	}
	return groups
}

func (r Resource) verbs() []string {
	if r.Unwatchable {
		return []string{"get", "list"}
	}
	return []string{"get", "list", "watch"}
}

func (r Resource) storageVersionHash() string {
	if r.Aggregated || r.Unwatchable {
		return ""
	}
	return r.Kind
}

func aggregate(groups []group) apidiscoveryv2.APIGroupDiscoveryList {
	list := apidiscoveryv2.APIGroupDiscoveryList{
		TypeMeta: metav1.TypeMeta{APIVersion: "apidiscovery.k8s.io/v2", Kind: "APIGroupDiscoveryList"},
	}
	for _, g := range groups {
		v := apidiscoveryv2.APIVersionDiscovery{Version: g.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
		if g.broken {
			v.Freshness, g.resources = apidiscoveryv2.DiscoveryFreshnessStale, nil
		}
		for _, r := range g.resources {
			scope := apidiscoveryv2.ScopeNamespace
			if r.ClusterScoped {
				scope = apidiscoveryv2.ScopeCluster
			}
			v.Resources = append(v.Resources, apidiscoveryv2.APIResourceDiscovery{
				Resource: r.Plural, SingularResource: strings.ToLower(r.Kind), ShortNames: r.ShortNames,
				ResponseKind: &metav1.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind},
				Scope:        scope, Verbs: r.verbs(),
			})
		}
		if n := len(list.Items); n == 0 || list.Items[n-1].Name != g.Group {
			list.Items = append(list.Items, apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: g.Group}})
		}
		last := &list.Items[len(list.Items)-1]
		last.Versions = append(last.Versions, v)
	}
	return list
}

func legacyKind(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func legacyGroups(groups []group) (docs []metav1.APIGroup) {
	for _, g := range groups {
		v := metav1.GroupVersionForDiscovery{GroupVersion: g.String(), Version: g.Version}
		if n := len(docs); n == 0 || docs[n-1].Name != g.Group {
			docs = append(docs, metav1.APIGroup{Name: g.Group, PreferredVersion: v})
		}
		last := &docs[len(docs)-1]
		last.Versions = append(last.Versions, v)
	}
	return docs
}

func (g group) legacyResources() metav1.APIResourceList {
	list := metav1.APIResourceList{TypeMeta: legacyKind("APIResourceList"), GroupVersion: g.String()}
	for _, r := range g.resources {
		// The subresource has its parent's kind, which a resolver must ignore.
		list.APIResources = append(list.APIResources, metav1.APIResource{
			Name: r.Plural, SingularName: strings.ToLower(r.Kind), ShortNames: r.ShortNames,
			Kind: r.Kind, Namespaced: !r.ClusterScoped, Verbs: r.verbs(), StorageVersionHash: r.storageVersionHash(),
		}, metav1.APIResource{
			Name: r.Plural + "/status", Kind: r.Kind, Namespaced: !r.ClusterScoped, Verbs: []string{"get"},
		})
	}
	return list
}

func writeJSON[T any](w http.ResponseWriter, contentType string, doc T) {
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(value(json.Marshal(doc))) // a client that has gone needs no answer
}
