package cli

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
)

// FuzzTarget sees that the two ways of giving a name agree, and that a name which
// is accepted is one that a server could have.
func FuzzTarget(f *testing.F) {
	f.Add("pods", "system:node")
	f.Add("pods,services,pods", `a\b`)
	f.Add("pods", "..")
	f.Fuzz(func(t *testing.T, list, name string) {
		resources, got, err := parseTarget([]string{list, name})
		if !strings.ContainsAny(list, ",/") {
			joined, joinedName, joinedErr := parseTarget([]string{list + "/" + name})
			if (err == nil) != (joinedErr == nil) || !slices.Equal(resources, joined) || got != joinedName {
				t.Fatalf("apart: %q, %q, %v; joined: %q, %q, %v", resources, got, err, joined, joinedName, joinedErr)
			}
		}
		if err != nil {
			return
		}
		want := slices.Compact(slices.Sorted(strings.SplitSeq(list, ",")))
		if slices.Sort(resources); !slices.Equal(resources, want) || got != name || len(rest.IsValidPathSegmentName(name)) > 0 {
			t.Fatalf("got %q and %q", resources, got)
		}
		if selector, err := fields.ParseSelector(fields.OneTermEqualSelector("metadata.name", name).String()); err != nil || len(selector.Requirements()) != 1 {
			t.Fatalf("%q makes no selector of one term: %v", name, err)
		}
	})
}
