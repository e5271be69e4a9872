package discovery

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// FuzzSpelling sees that each way in which kubectl reads a spelling is among ours.
func FuzzSpelling(f *testing.F) {
	for _, seed := range []string{"pods", "Deployments.apps", "pods.v1.", "cogs.v1.example.com", "a.b.c.d", "pods.v1", "a..b", "../x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, spelling string) {
		q, err := Parse(spelling)
		if err != nil {
			return
		}
		lower := strings.ToLower(spelling)
		if strings.ContainsAny(lower, "/%?# ") || strings.Contains(lower, "..") {
			t.Fatalf("%q could change a request's path", spelling)
		}
		has := func(want schema.GroupVersionResource) bool {
			return slices.ContainsFunc(q.interpretations(), func(r Query) bool {
				return r.name == want.Resource && r.version == want.Version && strings.TrimSuffix(r.group, ".") == want.Group
			})
		}
		// A final dot only says that the group is complete.
		full, short := schema.ParseResourceArg(strings.TrimSuffix(lower, "."))
		if full != nil && !has(*full) || !has(short.WithVersion("")) {
			t.Fatalf("%q reads as %#v, and in kubectl as %v or %v", spelling, q.interpretations(), full, short)
		}
	})
}

// FuzzDiscovery compares the reduced form of /apis with the full types.
func FuzzDiscovery(f *testing.F) {
	f.Add([]byte(`{"kind":"APIGroupDiscoveryList","items":[{"metadata":{"name":"g"},"versions":[{"version":"v2","freshness":"Stale"},{"version":"v1","resources":[` +
		`{"resource":"ws","singularResource":"w","responseKind":{"kind":"W"},"scope":"Namespaced","verbs":["watch"],"shortNames":["x"]},{"resource":"holder","responseKind":null}]}]}]}`))
	f.Add([]byte(`{"kind":"APIGroupList","groups":[{"name":"g","versions":[{"version":"v1"},{"version":"v2"}],"preferredVersion":{"version":"v2"}}]}`))
	f.Add([]byte("{\"kind\":\"\xff\",\"twice\":1,\"twice\":2}"))
	f.Fuzz(func(t *testing.T, body []byte) {
		var aggregated apidiscoveryv2.APIGroupDiscoveryList
		var plain metav1.APIGroupList
		var document rootDocument
		if kjson.Unmarshal(body, &aggregated) != nil || kjson.Unmarshal(body, &plain) != nil {
			return // The reduced form does not look at every field.
		}
		if err := json.Unmarshal(body, &document, lenient); err != nil {
			t.Fatalf("apimachinery reads it: %v", err)
		}
		if !jsontext.Value(body).IsValid(jsontext.AllowInvalidUTF8(true)) {
			return // The two libraries merge a name that comes twice in different ways.
		}
		x := document.index()
		for _, group := range plain.Groups {
			for _, v := range group.Versions {
				if gv := (schema.GroupVersion{Group: group.Name, Version: v.Version}); v.Version != "" && !slices.Contains(x.order, gv) {
					t.Fatalf("%v is not in %v", gv, x.order)
				}
			}
		}
		want := map[schema.GroupVersion][]apidiscoveryv2.APIResourceDiscovery{}
		for _, group := range aggregated.Items {
			for _, v := range group.Versions {
				if v.Freshness != apidiscoveryv2.DiscoveryFreshnessStale {
					want[schema.GroupVersion{Group: group.Name, Version: v.Version}] = slices.DeleteFunc(v.Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool {
						return r.ResponseKind == nil || r.ResponseKind.Kind == "" || strings.Contains(r.Resource, "/")
					})
				}
			}
		}
		for gv, resources := range want {
			if len(want) != len(x.resources) || !slices.EqualFunc(x.resources[gv], resources, func(s served, r apidiscoveryv2.APIResourceDiscovery) bool {
				return s.GroupVersionResource == gv.WithResource(r.Resource) && s.Kind == r.ResponseKind.Kind && s.singular == r.SingularResource &&
					s.Namespaced == (r.Scope == apidiscoveryv2.ScopeNamespace) && s.watchable == slices.Contains(r.Verbs, "watch") && slices.Equal(s.short, r.ShortNames)
			}) {
				t.Fatalf("got %+v, want %+v", x.resources, want)
			}
		}
	})
}
