package output

import (
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

func TestJSONPath(t *testing.T) {
	e := modified(`{}`, `{"metadata":{"name":"web","namespace":"shop"},"n":9007199254740993,"s":"hunter2",`+
		`"l":[{"k":"a","v":1},{"k":"b","v":2}],"items":[{"metadata":{"name":"inner"}}]}`)
	for _, tc := range []struct{ template, want, logged string }{
		{template: `{.n}{"\n"}`, want: "9007199254740993\n"},
		{template: `{.metadata.namespace}/{.metadata.name}{.metadata.name.x}{.l.name}`, want: "shop/web"},
		{template: `{range .items[*]}{.metadata.name}{.metadata.namespace}{end}`, want: "inner"},
		{template: `x={.gone.below}`, want: "x="},
		{template: `{.l[0]}`, want: `{"k":"a","v":1}`},
		{template: `{.l[?(@.k=="b")].v}{.l[?(@.gone)].v}`, want: "2"},
		{template: `{range .l[*]}{.k},{end};`, want: "a,b,;"},
		{template: `{.n}{.l[2]}`, logged: `object=shop/web error="array index out of bounds`},
		{template: `{.s[?(@.k=="b")]}`, logged: "wrong type"},
	} {
		var log strings.Builder
		got := strings.Join(printAll(t, "jsonpath="+tc.template, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, e, sampleEvents[1], e), "")
		if got != tc.want+tc.want || !strings.Contains(log.String(), tc.logged) || strings.Contains(log.String(), "hunter2") {
			t.Errorf("%s printed %q, want %q twice, and %q in the log:\n%s", tc.template, got, tc.want, tc.logged, &log)
		}
	}
}

func TestJSONPathContinuesAfterAnyObject(t *testing.T) {
	for _, object := range []string{`{}`, `{"l":[]}`, `{"l":[null]}`, `{"l":[[null]]}`} {
		for _, template := range []string{`{range .l[*]}{@[0]}{end}`, `{range .l[*]}{@[?(@.k=="a")]}{end}`, `{range .l[*]}{[*]}{end}`} {
			e := modified(`{}`, object)
			got := printAll(t, "jsonpath="+template, Options{Logger: slog.New(slog.DiscardHandler)}, e, modified(`{}`, `{"l":[[{"k":"a"}]]}`))
			if all := strings.Join(got, ""); !strings.HasSuffix(all, `{"k":"a"}`) {
				t.Errorf("%s printed %q for %s and the object after it", template, all, object)
			}
		}
	}
}

func TestBadFormatsFailAtStart(t *testing.T) {
	for format, want := range map[string]string{
		`yaml`:                      "choose from table|json|name|diff|jsonpath=TEMPLATE",
		`json=x`:                    "unknown format",
		`jsonpath`:                  "needs a template",
		`jsonpath=`:                 "needs a template",
		`jsonpath={.a`:              "unclosed action",
		`jsonpath={metadata.name}`:  `unknown word "metadata"`,
		`jsonpath={.a}{end}`:        "has no {range}",
		`jsonpath={.l[?(@.k="b")]}`: `unknown operator "="`,
		`jsonpath={.l[?(@.k==b)]}`:  `unknown word "b"`,
	} {
		if _, err := New(format, io.Discard, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", format, err, want)
		}
	}
}

func TestUsualTemplatesNeedNoDecoding(t *testing.T) {
	for _, template := range []string{
		`{.metadata.name} {.metadata.labels.app\.kubernetes\.io/name}{"\n"}`, `{.spec}`, `{..image}`, `{.metadata.labels.*}`, `{.spec.containers[0]['name','image']}`,
		`{range .spec.containers[*]}{.name}{range .ports[*]}:{.containerPort}{end}{end}`, `{.status.conditions[?(@.type=="Ready")].status}`,
	} {
		p := testkit.Value(newJSONPath(io.Discard, template, Options{})).(*jsonPath)
		for _, pod := range sample.Kind(sample.Pod).JSON(10, false) {
			if p.lazy.out = nil; p.actions == nil || !p.lazy.execute(p.actions, &Event{Object: &pod}) || len(p.lazy.out) == 0 {
				t.Fatalf("%s is left to client-go", template)
			}
		}
	}
}
