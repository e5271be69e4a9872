package discovery

import (
	"slices"

	"github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

const stale = "Stale"

// Answer is what one discovery document lists. The zero value lists nothing.
type Answer struct {
	versionsOnly  bool // it names no resources
	resourcesOnly bool // it is about the one group version that was asked for

	listed map[schema.GroupVersionResource]listing
}

type listing struct {
	present     bool
	terminating bool
}

// Has reports whether the answer lists a resource or, if it names no resources, its group
// version. No version means any. A stale entry does not count, since client-go drops it.
// https://github.com/kubernetes/client-go/blob/v0.34.0/discovery/aggregated_discovery.go#L81
func (a Answer) Has(r schema.GroupVersionResource) bool { return a.find(r).present }

// Terminating reports whether a resource has the verbs of a CRD that is being deleted.
// https://github.com/kubernetes/apiextensions-apiserver/blob/v0.34.3/pkg/apiserver/customresource_discovery_controller.go#L145
func (a Answer) Terminating(r schema.GroupVersionResource) bool { return a.find(r).terminating }

func (a Answer) find(r schema.GroupVersionResource) listing {
	if a.versionsOnly {
		r.Resource = ""
	} else if a.resourcesOnly {
		r.Group, r.Version = "", ""
	}
	return a.listed[r]
}

func (a Answer) add(gv schema.GroupVersion, resource string, verbs []string) {
	l := listing{present: true, terminating: slices.Contains(verbs, "deletecollection") && !slices.Contains(verbs, "create")}
	a.listed[gv.WithResource(resource)] = l
	a.listed[schema.GroupVersionResource{Group: gv.Group, Resource: resource}] = l
}

// ParseAnswer reads a document in JSON or protobuf. It reports false for anything else, and for
// a document that lists no groups or resources by its nature.
func ParseAnswer(body []byte) (Answer, bool) {
	a := Answer{listed: map[schema.GroupVersionResource]listing{}}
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
		a.addAggregated(&root, message)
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
			a.add(gv, "", nil)
		}
	}
	for _, r := range resources.APIResources {
		a.add(schema.GroupVersion{}, r.Name, r.Verbs)
	}
	return a, ok
}

// addAggregated is given the document in one of its two encodings. v2beta1 has the same fields as v2:
// https://github.com/kubernetes/api/blob/v0.34.0/apidiscovery/v2/generated.proto
func (a Answer) addAggregated(root *rootDocument, list wire.Message) {
	for _, group := range root.Items {
		for _, v := range group.Versions {
			if v.Freshness == stale {
				continue
			}
			for _, r := range v.Resources {
				a.add(schema.GroupVersion{Group: group.Metadata.Name, Version: v.Version}, r.Resource, r.Verbs)
			}
		}
	}
	const name, metadata, items, versions, resources, freshness, verb = 1, 1, 2, 2, 2, 3, 5
	for group := range list.All(items) {
		for v := range group.All(versions) {
			if string(v.Get(freshness)) == stale {
				continue
			}
			gv := schema.GroupVersion{Group: string(group.Get(metadata).Get(name)), Version: string(v.Get(name))}
			for r := range v.All(resources) {
				var verbs []string
				for v := range r.All(verb) {
					verbs = append(verbs, string(v))
				}
				a.add(gv, string(r.Get(name)), verbs)
			}
		}
	}
}
