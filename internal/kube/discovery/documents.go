package discovery

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

const aggregatedMedia = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
	"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList," +
	"application/json"

// lenient accepts what apimachinery does. One aggregated API's invalid text must not
// hide all other resources.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// rootDocument is the answer to /apis. A server with aggregated discovery fills
// in Items, with all resources; an older one Groups, with none.
type rootDocument struct {
	Kind   string            `json:"kind"`
	Groups []metav1.APIGroup `json:"groups"`
	Items  []struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
		Versions []struct {
			Version   string               `json:"version"`
			Freshness string               `json:"freshness"`
			Resources []aggregatedResource `json:"resources"`
		} `json:"versions"`
	} `json:"items"`
}

type aggregatedResource struct {
	Resource     string                  `json:"resource"`
	Singular     string                  `json:"singularResource"`
	ResponseKind metav1.GroupVersionKind `json:"responseKind"`
	Scope        string                  `json:"scope"`
	Verbs        []string                `json:"verbs"`
	ShortNames   []string                `json:"shortNames"`
	Categories   []string                `json:"categories"`
}

// index is what /apis says.
type index struct {
	aggregated bool
	order      []schema.GroupVersion // by the server's preference
	resources  map[schema.GroupVersion][]served
}

func (d *rootDocument) index() index {
	x := index{aggregated: d.Kind == "APIGroupDiscoveryList", resources: map[schema.GroupVersion][]served{}}
	for _, group := range d.Groups {
		x.order = append(x.order, groupVersions(group)...)
	}
	for _, group := range d.Items {
		for _, v := range group.Versions {
			gv := schema.GroupVersion{Group: group.Metadata.Name, Version: v.Version}
			x.order = append(x.order, gv)
			if v.Freshness == "Stale" {
				continue
			}
			list := make([]metav1.APIResource, len(v.Resources))
			for i, r := range v.Resources {
				list[i] = metav1.APIResource{
					Name: r.Resource, SingularName: r.Singular, Kind: r.ResponseKind.Kind, Namespaced: r.Scope == "Namespaced",
					Verbs: r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories,
				}
			}
			x.resources[gv] = servedAt(gv, list)
		}
	}
	return x
}

// groupVersions puts the preferred version first.
func groupVersions(group metav1.APIGroup) []schema.GroupVersion {
	var all []schema.GroupVersion
	for _, v := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
		if gv := (schema.GroupVersion{Group: group.Name, Version: v.Version}); v.Version != "" && !slices.Contains(all, gv) {
			all = append(all, gv)
		}
	}
	return all
}

func servedAt(gv schema.GroupVersion, list []metav1.APIResource) []served {
	var all []served
	for _, r := range list {
		if strings.Contains(r.Name, "/") || r.Kind == "" { // A subresource, or the holder of some.
			continue
		}
		all = append(all, served{
			Resource: api.Resource{GroupVersionResource: gv.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced},
			singular: r.SingularName, short: r.ShortNames, categories: r.Categories,
			watchable: slices.Contains(r.Verbs, "watch"),
		})
	}
	return all
}
