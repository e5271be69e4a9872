package faults

import (
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// StaleDiscovery leaves things out of discovery while the server goes on serving
// them, as a replica does that has not yet seen a new CRD. A name is a group
// ("example.com") or a resource ("widgets.example.com", "pods"). With no names,
// every resource is left out. It fires for each answer that it changes.
func StaleDiscovery(names ...string) Fault {
	hidesGroup := func(group string) bool { return group != "" && slices.Contains(names, group) }
	hides := func(group, resource string) bool {
		resource, _, _ = strings.Cut(resource, "/")
		return len(names) == 0 || slices.Contains(names, schema.GroupResource{Group: group, Resource: resource}.String())
	}
	return Fault{name: "stale-discovery", hits: isDiscovery, onRequest: func(x *exchange, in *Injection) error {
		asked := x.record.Resource.Group
		if hidesGroup(asked) && x.fire(in) {
			return x.answerNotFound()
		}
		editDiscovery(x, in, "APIGroupList", func(list *metav1.APIGroupList) {
			list.Groups = slices.DeleteFunc(list.Groups, func(g metav1.APIGroup) bool { return hidesGroup(g.Name) })
		})
		editDiscovery(x, in, "APIResourceList", func(list *metav1.APIResourceList) {
			list.APIResources = slices.DeleteFunc(list.APIResources, func(r metav1.APIResource) bool { return hides(asked, r.Name) })
		})
		editDiscovery(x, in, "APIGroupDiscoveryList", func(list *aggregatedList) {
			list.Items = slices.DeleteFunc(list.Items, func(g aggregatedGroup) bool { return hidesGroup(g.Metadata.Name) })
			eachVersion(list, func(group string, v *aggregatedVersion) {
				v.Resources = slices.DeleteFunc(v.Resources, func(r aggregatedResource) bool { return hides(group, r.name()) })
			})
		})
		return nil
	}}
}

// FailingDiscovery answers 503 to the discovery of these groups, as when the
// aggregated API behind them is down; aggregated discovery shows them as stale
// and empty. The core group is "". With no groups, all of discovery fails.
func FailingDiscovery(groups ...string) Fault {
	return brokenDiscovery("failing-discovery", groups, func(x *exchange) error {
		return x.answerStatus(failure(http.StatusServiceUnavailable, "the server is currently unable to handle the request"))
	})
}

// HangingDiscovery is [FailingDiscovery] with no answer in place of the 503, as
// when a firewall drops the packets to an aggregated API.
func HangingDiscovery(groups ...string) Fault {
	return brokenDiscovery("hanging-discovery", groups, (*exchange).hang)
}

func brokenDiscovery(name string, groups []string, fail func(*exchange) error) Fault {
	return Fault{name: name, hits: isDiscovery, onRequest: func(x *exchange, in *Injection) error {
		asked := x.record.Resource
		if (len(groups) == 0 || !asked.Empty() && slices.Contains(groups, asked.Group)) && x.fire(in) {
			return fail(x)
		}
		editDiscovery(x, in, "APIGroupDiscoveryList", func(list *aggregatedList) {
			eachVersion(list, func(group string, v *aggregatedVersion) {
				if slices.Contains(groups, group) {
					v.Resources, v.Freshness = nil, "Stale"
				}
			})
		})
		return nil
	}}
}

func eachVersion(list *aggregatedList, visit func(group string, v *aggregatedVersion)) {
	for _, group := range list.Items {
		for i := range group.Versions {
			visit(group.Metadata.Name, &group.Versions[i])
		}
	}
}

// editDiscovery edits the answer if it is a document of that kind, and fires if that changes it.
func editDiscovery[Document any](x *exchange, in *Injection, kind string, edit func(*Document)) {
	// The answer must have a body, in JSON, which every client of discovery reads.
	x.out.Header.Del("If-None-Match")
	x.out.Header.Set("Accept", strings.ReplaceAll(x.out.Header.Get("Accept"), "vnd.kubernetes.protobuf", "json"))
	x.rewrites = append(x.rewrites, func(body []byte) []byte {
		var (
			meta          metav1.TypeMeta
			before, after Document
		)
		if errors.Join(json.Unmarshal(body, &meta), json.Unmarshal(body, &before), json.Unmarshal(body, &after)) != nil || meta.Kind != kind {
			return body
		}
		edit(&after)
		edited, err := json.Marshal(after)
		if err != nil || reflect.DeepEqual(before, after) || !x.fire(in) {
			return body
		}
		return edited
	})
}
