package discovery

import (
	"testing"

	apidiscovery "k8s.io/api/apidiscovery/v2beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// aggregatedBodies returns a document with a current and a stale version, in both encodings.
func aggregatedBodies(tb testing.TB) [][]byte {
	tb.Helper()
	resources := []apidiscovery.APIResourceDiscovery{{Resource: "cogs", Verbs: []string{"deletecollection"}, ResponseKind: &metav1.GroupVersionKind{Kind: "Cog"}}}
	list := apidiscovery.APIGroupDiscoveryList{
		TypeMeta: metav1.TypeMeta{APIVersion: "apidiscovery.k8s.io/v2beta1", Kind: "APIGroupDiscoveryList"},
		Items: []apidiscovery.APIGroupDiscovery{{ObjectMeta: metav1.ObjectMeta{Name: "g"}, Versions: []apidiscovery.APIVersionDiscovery{
			{Version: "v1", Resources: resources}, {Version: "v2", Resources: resources, Freshness: apidiscovery.DiscoveryFreshnessStale},
		}}},
	}
	inJSON, err := json.Marshal(list)
	testkit.Must(tb, err)
	raw, err := list.Marshal()
	testkit.Must(tb, err)
	wrapped, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: list.APIVersion, Kind: list.Kind}, Raw: raw}).Marshal()
	testkit.Must(tb, err)
	return [][]byte{inJSON, append([]byte("k8s\x00"), wrapped...)}
}

func TestAggregatedDiscoveryInBothEncodings(t *testing.T) {
	cogs := schema.GroupResource{Group: "g", Resource: "cogs"}
	for _, body := range aggregatedBodies(t) {
		a, ok := ParseAnswer(body)
		testkit.Equal(t, []bool{ok, a.Has(cogs.WithVersion("")), a.Has(cogs.WithVersion("v1")), a.Has(cogs.WithVersion("v2"))}, []bool{true, true, true, false})
		testkit.Equal(t, a.Terminating(cogs.WithVersion("v1")), true, "terminating")
	}
}

// FuzzAnswer sees that no body makes a parser panic, or gives versions for a CRD that is not established.
func FuzzAnswer(f *testing.F) {
	for _, body := range aggregatedBodies(f) {
		f.Add(body)
	}
	f.Add([]byte(`{"spec":{"versions":[{"name":"v1","served":true}]},"status":{"conditions":[{"type":"Established","status":"False"}]}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		ParseAnswer(body)
		if crd := ParseCRD(body); len(crd.Versions) > 0 && (crd.Pending || crd.Unknown) {
			t.Fatalf("got %+v", crd)
		}
	})
}
