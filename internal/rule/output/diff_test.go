package output

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func modified(before, after string) Event {
	return Event{Type: steadywatch.Modified, Resource: pods, Namespace: "shop", Name: "web", Old: body(before), Object: body(after)}
}

// changesOf returns the lines under the heading.
func changesOf(t *testing.T, opts Options, e Event) string {
	t.Helper()
	_, lines, _ := strings.Cut(printAll(t, "diff", opts, e)[0], "\n")
	return "\n" + lines
}

func TestALongStringEqualsItself(t *testing.T) {
	long := strings.Repeat("x", 300)
	e := modified(`{"args":["`+long+`"]}`, `{"args":["-c","`+long+`"]}`)
	testkit.Equal(t, changesOf(t, Options{}, e), "\n  + args[0]: \"-c\"\n")

	e = modified(`{"data":{"a":"`+long+`/"}}`, `{"data":{"a":"`+long+`\/"}}`)
	e.Resource = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	testkit.Equal(t, changesOf(t, Options{}, e), "\n  (no change but to resourceVersion or managedFields)\n")
}

func TestDiffHeadings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now().Format(time.TimeOnly)
		want := writes{
			now + "  ADDED (initial)  pods  shop/web  Pending\n",
			now + "  SYNCED  pods  shop\n",
			now + "  MODIFIED (inferred)  deployments.apps  shop/api\n  + kind: \"Deployment\"\n  - old: 1\n",
			now + `  DELETED  nodes  n\x1b[2J  error: bad "field"\n\xff` + "\n",
		}
		if diff := cmp.Diff(want, printAll(t, "diff", Options{}, sampleEvents...)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestDiff(t *testing.T) {
	for name, tc := range map[string]struct{ before, after, want string }{
		"fields": {`{"a":{"n":9007199254740992,"gone":null,"t":"1"}}`, `{"a":{"n":9007199254740993,"x.io/y":{"z":true},"e":{},"t":[1,{"u":2}]}}`, `
  + a.e: {}
  - a.gone: null
  ~ a.n: 9007199254740992 → 9007199254740993
  ~ a.t: "1" → [1, {"u": 2}]
  + a["x.io/y"].z: true
`},
		"noise": {`{"metadata":{"resourceVersion":"1"}}`, `{"metadata":{"resourceVersion":"2","managedFields":[{}]}}`, `
  (no change but to resourceVersion or managedFields)
`},
		"by name": {`{"l":[{"name":"a"},{"name":"b","v":1}]}`, `{"l":[{"name":"b","v":2},{"name":"c"}]}`, `
  - l[name=a].name: "a"
  ~ l[name=b].v: 1 → 2
  + l[name=c].name: "c"
`},
		"by type, reordered": {`{"l":[{"type":"A"},{"type":"B","v":1}]}`, `{"l":[{"type":"B","v":2},{"type":"A"}]}`, `
  ~ l (order): ["A" "B"] → ["B" "A"]
  ~ l[type=B].v: 1 → 2
`},
		"a name twice": {`{"l":[{"name":"a","v":1},{"name":"a","v":2}]}`, `{"l":[{"name":"a","v":3},{"name":"a","v":2}]}`, `
  ~ l[0].v: 1 → 3
`},
		"by position": {`{"l":["a","b","c","d"]}`, `{"l":["a","c","d"]}`, `
  - l[1]: "b"
`},
		"a file": {`{"f":"a\nb\nc\n"}`, `{"f":"a\nB\u001b[2J\nc\n"}`, `
  ~ f:
      - b
      + B\x1b[2J
`},
		"control characters": {`{"l":[{"name":"\u009b","\r":"a"}]}`, `{"l":[{"name":"\u009b","\r":"\u001b]0;\u202e"}]}`, `
  ~ l[name=\u009b]["\r"]: "a" → "\x1b]0;\u202e"
`},
	} {
		if diff := cmp.Diff(tc.want, changesOf(t, Options{}, modified(tc.before, tc.after))); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestDiffWithoutThePreviousBody(t *testing.T) {
	e := modified(``, `{"a":1}`)
	e.Old = nil
	if got := changesOf(t, Options{}, e); !strings.Contains(got, "not known") {
		t.Errorf("got %q", got)
	}
	if !NeedsObjects("diff") || NeedsObjects("table") {
		t.Error("diff alone needs the objects")
	}
}

func TestDiffInColor(t *testing.T) {
	got := changesOf(t, Options{Color: true}, modified(`{"a":1,"b":1}`, `{"b":2,"c":1}`))
	if want := "\n\x1b[31m  - a: 1\x1b[0m\n\x1b[33m  ~ b: 1 → 2\x1b[0m\n\x1b[32m  + c: 1\x1b[0m\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSecretValuesAreNeverShown(t *testing.T) {
	secret := func(value string) *json.RawMessage {
		return body(strings.ReplaceAll(`{"metadata":{"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"{\"data\":\"$\"}\n"}},`+
			`"data":{"key":"$","same":"hunter0"},"stringData":{"key":"$\n"}}`, "$", value))
	}
	e := Event{Type: steadywatch.Modified, Resource: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, Name: "s", Old: secret("hunter1"), Object: secret("hunter2")}
	want := `
  ~ data.key: (hidden) → (hidden)
  ~ metadata.annotations["kubectl.kubernetes.io/last-applied-configuration"]: (hidden) → (hidden)
  ~ stringData.key: (hidden) → (hidden)
`
	if diff := cmp.Diff(want, changesOf(t, Options{}, e)); diff != "" {
		t.Error(diff)
	}

	shapes := []*json.RawMessage{secret("hunter2"), body(`{}`), body(`{"data":null,"metadata":null}`), body(`{"data":["hunter3"]}`)}
	for _, e.Type = range []steadywatch.EventType{steadywatch.Added, steadywatch.Modified, steadywatch.Deleted} {
		for _, e.Old = range shapes {
			for _, e.Object = range shapes {
				for _, format := range []string{"table", "diff"} {
					if got := printAll(t, format, Options{}, e)[0]; strings.Contains(got, "hunter") {
						t.Errorf("%s shows a value:\n%s", format, got)
					}
				}
			}
		}
	}
}
