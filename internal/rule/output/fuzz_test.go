package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

const fuzzedPod = `{"kind":"Pod","metadata":{"name":"a","deletionTimestamp":"t"},"spec":{"n":[1,-0,1.5,1e2,9223372036854775808,null,"\ud83d\u001b"],"n":[]},` +
	`"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}],"containerStatuses":[{"state":{"waiting":{"reason":"\u202e\n"}}}]}}`

func printed(t *testing.T, format string, e *Event) (string, error) {
	t.Helper()
	var out strings.Builder
	p, err := New(format, &out, Options{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		err = p.Print(e)
	}
	return out.String(), err
}

func FuzzFormats(f *testing.F) {
	f.Add([]byte(fuzzedPod), []byte(`{"spec":{"n":[{"name":"a"},{"name":"\u001b"}]},"status":7}`), "a\"\n\xff")
	f.Add([]byte(`{"a":[1,-0,1.5,1e2,9223372036854775808,true,null,{}]}`), []byte(`{"a":"1\n2"}`), "")
	for _, kind := range []sample.Kind{sample.Pod, sample.Widget} {
		f.Add([]byte(kind.JSON(1, false)[0]), []byte(kind.JSON(1, true)[0]), "")
	}
	f.Fuzz(func(t *testing.T, object, old []byte, text string) {
		var trees [2]map[string]tree
		for i, body := range [][]byte{object, old} {
			got := decodeTree(lazyjson.Of(body))
			if kjson.Unmarshal(body, &trees[i]) != nil || body[0] != '{' || bytes.Contains(body, []byte("\n")) {
				return // Package wire lets no such body through.
			}
			if !reflect.DeepEqual(got, trees[i]) {
				t.Fatalf("got %v, want %v", got, trees[i])
			}
		}
		if got, want := len(compare(trees[0], trees[1])) == 0, reflect.DeepEqual(trees[0], trees[1]); got != want {
			t.Fatalf("no change is %v, want %v", got, want)
		}
		describe := func(changes []change) (lines []string) {
			for _, c := range changes {
				lines = append(lines, c.path, formatValue(c.before), formatValue(c.after))
			}
			return lines
		}
		if got, want := describe(compare(lazyTree(lazyjson.Of(object)), lazyTree(lazyjson.Of(old)))), describe(compare(trees[0], trees[1])); !reflect.DeepEqual(got, want) {
			t.Fatalf("decoded lazily, the changes are %q, want %q", got, want)
		}

		e := &Event{Type: steadywatch.Modified, ID: text, Name: text, Object: new(json.RawMessage(object)), Old: new(json.RawMessage(old))}
		for _, format := range []string{"table", "name", "diff"} {
			out, err := printed(t, format, e)
			if err != nil || !utf8.ValidString(out) || strings.ContainsFunc(strings.ReplaceAll(out, "\n", ""), hidden) ||
				format != "diff" && strings.Count(out, "\n") != map[string]int{"table": 2, "name": 1}[format] {
				t.Fatalf("%s printed %q, %v", format, out, err)
			}
		}
		if summary := summarize(object, false); utf8.RuneCountInString(summary) > maxSummaryLength {
			t.Fatalf("the summary is %q", summary)
		}

		e.Err = errors.New(text)
		line, _ := printed(t, "json", e)
		valid := string([]rune(text))
		want := map[string]tree{"type": "MODIFIED", "id": valid, "resource": "", "initial": false, "inferred": false, "error": valid, "object": trees[0], "oldObject": trees[1]}
		var got map[string]tree
		if err := kjson.Unmarshal([]byte(line), &got); err != nil || !reflect.DeepEqual(got, want) || strings.Count(line, "\n") != 1 {
			t.Fatalf("json printed %q: %v", line, err)
		}
	})
}

// unordered matches the templates that take a map's keys in Go's random order.
var unordered = regexp.MustCompile(`(^|[^[])\*|\.\.`)

func someOrder(got, want string) bool {
	return bytes.Equal(slices.Sorted(slices.Values([]byte(got))), slices.Sorted(slices.Values([]byte(want))))
}

// FuzzJSONPath sees that a template which is accepted prints what it does in
// kubectl, and that no template or object makes it panic.
func FuzzJSONPath(f *testing.F) {
	for _, template := range []string{
		`{.metadata.name}{"\n"}`, `{range .status.conditions[?(@.type=="Ready")]}{.status}{end}`, `{.spec.n[0:1]}{.none}`, `{range .spec.n[*]}{[0]}{end}`, `{end}`, `{.a['b','c']}`,
		`{@}`, `{.l[*][*]}`, `{.l[*][*]}|{.l[-1:]}|{.l[::2][0]}`, `{.m[?(@.n>1)].s}{.m[?(@.s)].n}{.m[?(@.n==@.n)]}`, `{.m[?(@.n==1.5)]}`, `{.m[0]['s','n']}{.m[1,0].s}`,
		`{range .m[*]}{.s}:{range .l[*]}{@},{end};{end}.`, `{range .none}{[0]}{end}x`, `{range .l[*]}{@}`, `{..s}`, `{.m[0].s.*}`, `{.m[*].n}{.m[9]}`,
	} {
		f.Add(template, []byte(fuzzedPod))
		f.Add(template, []byte(`{"l":[[1,2],null,[],[3e30]],"m":[{"s":"<a\u2028>","n":1,"l":[true,0.5]},{"n":2,"s":"b","l":[]}]}`))
	}
	f.Fuzz(checkJSONPath)
}

// Few of a fuzzer's templates parse, so these are put together from parts that do.
func TestRandomTemplatesPrintWhatKubectlDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var value func(depth int) string
	value = func(depth int) string {
		switch n := random.IntN(6); {
		case depth == 0 || n == 0:
			return pick("1", "2", "1.5", `"x"`, `""`, "true", "null", "[]", "{}")
		case n < 3:
			return "[" + value(depth-1) + "," + value(depth-1) + "]"
		}
		return `{"b":` + value(depth-1) + `,"a":` + value(depth-1) + "}"
	}
	path := func() (steps string) {
		for range random.IntN(3) {
			steps += pick(".a", ".a", ".b", ".c", "[*]", "[*]", "[0]", "[-1]", "[2]", "[1:]", "[:0]", "[::2]", "[1,0]", "['a','b']", "..a", ".*",
				"[?(@.a)]", "[?(@.a==1)]", `[?(@.b!="x")]`, "[?(@>1.0)]", "[?(@.a<=@.b)]", "[?(@[*]==true)]")
		}
		return pick("@", ".a", ".b") + steps
	}
	var actions func(depth int) string
	actions = func(depth int) (text string) {
		for range 1 + random.IntN(2) {
			if depth > 0 && random.IntN(3) == 0 {
				text += "{range " + path() + "}" + actions(depth-1) + "{end}"
			} else {
				text += pick("", ";", `{"|"}`) + "{" + path() + "}"
			}
		}
		return text
	}
	for range 10_000 {
		checkJSONPath(t, actions(2), []byte(`{"a":`+value(3)+`,"b":`+value(3)+"}"))
	}
}

func checkJSONPath(t *testing.T, template string, body []byte) { //nolint:thelper // It is the test.
	var object map[string]tree
	if kjson.Unmarshal(body, &object) != nil || object == nil || len(template) > 100 {
		return
	}
	got, err := printed(t, "jsonpath="+template, &Event{Object: new(json.RawMessage(body))})
	if err != nil || unordered.MatchString(template) && strings.Contains(template, "[") {
		return // An empty slice ends the results, so the order decides what they are.
	}
	var want strings.Builder
	func() {
		defer func() { _ = recover() }()
		var out strings.Builder
		if kubectl := jsonpath.New("").AllowMissingKeys(true); kubectl.Parse(template) == nil && kubectl.Execute(&out, object) == nil {
			want.WriteString(out.String())
		}
	}()
	if got != want.String() && (!unordered.MatchString(template) || !someOrder(got, want.String())) {
		t.Fatalf("%s of %s: got %q, want %q", template, body, got, &want)
	}
}

func TestADiffShowsDeepValuesWhole(t *testing.T) {
	nest := func(leaf string) string {
		return strings.Repeat(`{"a":[`, maxPathDepth) + leaf + strings.Repeat("]}", maxPathDepth)
	}
	e := modified(nest("1"), nest("2"))
	got, err := printed(t, "diff", &e)
	if path := strings.Repeat(".a[0]", maxPathDepth/2)[1:]; err != nil || !strings.Contains(got, "~ "+path+`: {"a": [`) || !strings.Contains(got, "[2]") {
		t.Errorf("got %.300q, %v", got, err)
	}
}
