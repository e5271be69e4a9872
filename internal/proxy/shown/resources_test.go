package shown

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestTheResourceThatWasShownLongestAgoIsForgottenFirst(t *testing.T) {
	var shown Resources
	show := func(name string) { shown.Defined(User{}, name, discovery.CRD{Versions: []string{"v1"}}, false) }
	has := func(name string) bool {
		return shown.entries[key{resource: schema.ParseGroupResource(name)}] != nil
	}
	for i := range maxEntries + 1 {
		if show(fmt.Sprint("cogs.", i)); i%100 == 0 {
			show("widgets.example.com")
		}
	}
	testkit.Equal(t, []bool{len(shown.entries) <= maxEntries, has("widgets.example.com"), has("cogs.1")}, []bool{true, true, false})
}

func TestTheVerbsOfADeletedCRDContradictItsSuccessor(t *testing.T) {
	var shown Resources
	shown.Defined(User{}, "cogs.g", discovery.CRD{Versions: []string{"v1"}}, true)
	for verbs, want := range map[string]int{`"deletecollection","watch"`: 1, `"deletecollection","create"`: 0} {
		answer, _ := discovery.ParseAnswer([]byte(`{"kind":"APIResourceList","resources":[{"name":"cogs","verbs":[` + verbs + `]}]}`))
		testkit.Equal(t, len(shown.missing(User{}, Document{Group: "g", Version: "v1"}, answer, "")), want, verbs)
	}
}
