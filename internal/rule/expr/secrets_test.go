package expr

import (
	"encoding/json"
	"testing"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestAFilterThatNeedsUnsavedValuesPasses(t *testing.T) {
	t.Parallel()
	deleted := &steadywatch.Event[json.RawMessage]{
		Type: steadywatch.Deleted, Inferred: true, Resource: secret.Resource.WithVersion("v1"),
		Object: body(`{"metadata":{"name":"db","labels":{"team":"a"},"annotations":{"owner":null}},"data":{"password":null}}`),
	}
	for source, want := range map[string]bool{
		`oldObject != null && oldObject.data != object.data`:             true,
		`has(oldObject.data) && oldObject.data.all(k, k in object.data)`: true,
		`oldObject.?type.orValue("") == "Opaque"`:                        true,
		`object.data.password.startsWith("a")`:                           true,
		`object.metadata.annotations["owner"] in ["a"]`:                  true,
		`!(object.data.password != "a")`:                                 true,
		`oldObject.data != object.data && object.metadata.name == "tls"`: false,
		`oldObject.data != object.data && type == "MODIFIED"`:            false,
		`object.metadata.labels.team == "b"`:                             false,
		`object.data.token == "a"`:                                       false,
		`has(object.data.token)`:                                         false,
	} {
		log, logged := newLog()
		if got := testkit.Value(NewFilter(Options{Log: log}, source)).Match(deleted); got != want || logged.Len() > 0 {
			t.Errorf("%s is %v, want %v and no log: %s", source, got, want, logged)
		}
	}
}
