package discovery

import (
	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Answer is what one discovery document lists. The zero value lists nothing.
type Answer struct {
	versionsOnly  bool // it names no resources
	resourcesOnly bool // it is about the one group version that was asked for
	listed        map[schema.GroupVersionResource]bool
}

// Has reports whether the answer lists a resource or, if it names no resources, its group
// version. No version means any. A stale entry does not count, since client-go drops it.
// https://github.com/kubernetes/client-go/blob/v0.34.0/discovery/aggregated_discovery.go#L81
func (a Answer) Has(r schema.GroupVersionResource) bool {
	if a.versionsOnly {
		r.Resource = ""
	} else if a.resourcesOnly {
		r.Group, r.Version = "", ""
	}
	return a.listed[r]
}

func (a Answer) add(gv schema.GroupVersion, resource string) {
	a.listed[gv.WithResource(resource)] = true
	a.listed[schema.GroupVersionResource{Group: gv.Group, Resource: resource}] = true
}

// ParseAnswer reads a document in JSON or protobuf. It reports false for anything else, and for
// a document that lists no groups or resources by its nature.
func ParseAnswer(body []byte) (Answer, bool) {
	a := Answer{listed: map[schema.GroupVersionResource]bool{}}
	var root rootDocument
	kind, message, isProtobuf := wire.Unwrap(body)
	if !isProtobuf && json.Unmarshal(body, &root, lenient) == nil {
		kind = root.Kind
	}
	decode := func(document interface{ Unmarshal([]byte) error }) bool {
		if isProtobuf {
			return document.Unmarshal(message) == nil
		}
		return json.Unmarshal(body, document, lenient) == nil
	}

	var groups metav1.APIGroupList
	var resources metav1.APIResourceList
	var ok bool
	switch kind {
	case "APIGroupDiscoveryList":
		a.addAggregated(root.index(), message)
		ok = true
	case "APIGroupList":
		a.versionsOnly, ok = true, decode(&groups)
	case "APIGroup":
		groups.Groups = make([]metav1.APIGroup, 1)
		a.versionsOnly, ok = true, decode(&groups.Groups[0])
	case "APIResourceList":
		a.resourcesOnly, ok = true, decode(&resources)
	}
	for _, group := range groups.Groups {
		for _, gv := range groupVersions(group) {
			a.add(gv, "")
		}
	}
	for _, r := range resources.APIResources {
		a.add(schema.GroupVersion{}, r.Name)
	}
	return a, ok
}

// addAggregated is given the document in one of its two encodings. v2beta1 has the same fields as v2:
// https://github.com/kubernetes/api/blob/v0.34.0/apidiscovery/v2/generated.proto
func (a Answer) addAggregated(x index, list wire.Message) {
	for gv, resources := range x.resources {
		for _, r := range resources {
			a.add(gv, r.Resource.Resource)
		}
	}
	const name, metadata, items, versions, resources, freshness = 1, 1, 2, 2, 2, 3
	for group := range list.All(items) {
		for v := range group.All(versions) {
			if string(v.Get(freshness)) == "Stale" {
				continue
			}
			gv := schema.GroupVersion{Group: string(group.Get(metadata).Get(name)), Version: string(v.Get(name))}
			for r := range v.All(resources) {
				a.add(gv, string(r.Get(name)))
			}
		}
	}
}
