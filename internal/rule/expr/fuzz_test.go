package expr

import (
	"bytes"
	"encoding/json"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

func canonical(v ref.Val) string {
	return unescaped(append(appendCanonical([]byte{'"'}, v, new(newBudget(1<<30))), '"'))
}

// unescaped panics unless encoding/json writes the string in just that way, as it did for the hashes that users have saved.
func unescaped(encoded []byte) (text string) {
	if json.Unmarshal(encoded, &text) != nil || !bytes.Equal(testkit.Value(json.Marshal(text)), encoded) {
		panic("encoding/json does not write " + string(encoded))
	}
	return text
}

// onChangeText is OnChange with results that are easy to read.
func onChangeText(opts Options, sources ...string) (func(*json.RawMessage) string, error) {
	value, err := OnChange(opts, sources...)
	return func(body *json.RawMessage) string {
		result := value(body)
		if encoded, ok := result.(state.Encoded); ok {
			return unescaped(encoded)
		}
		return result.(string)
	}, err
}

func FuzzCanonicalString(f *testing.F) {
	for r := range rune(0x100) {
		f.Add("plain text" + string(r))
	}
	f.Add("\xff\u2028\ufffd😀")
	f.Fuzz(func(t *testing.T, text string) {
		testkit.Equal(t, canonical(types.String(text)), strconv.QuoteToASCII(text))
	})
}

// same compares a value with what apimachinery has decoded. That keeps no uint,
// and a number that is written 1.0 stays a float there.
func same(got ref.Val, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		m, ok := got.(traits.Mapper)
		for name, value := range want {
			ok = ok && same(m.Get(types.String(name)), value)
		}
		return ok && m.Size() == types.Int(len(want))
	case []any:
		l, ok := got.(traits.Lister)
		for i, value := range want {
			ok = ok && same(l.Get(types.Int(i)), value)
		}
		return ok && l.Size() == types.Int(len(want))
	case float64:
		return got.Type() != types.StringType && got.ConvertToType(types.DoubleType) == types.Double(want)
	}
	return got == types.DefaultTypeAdapter.NativeToValue(want)
}

// equal is CEL's equality, without its rounding of a large int to a double.
func equal(a, b ref.Val) (equal, certain bool) {
	text := canonical(a) + canonical(b)
	digits := 0
	for _, c := range text {
		if digits++; c < '0' || c > '9' {
			digits = 0
		}
		if float64(digits) > math.Log10(1<<53) {
			return false, false
		}
	}
	return a.Equal(b) == types.True, true
}

func FuzzInput(f *testing.F) {
	f.Add([]byte(*pod), []byte(`{}`))
	f.Add([]byte(`{"a":1.0,"b":[null,"\ud83d",-0],"a":2e0}`), []byte(`{"b":[null,"\ufffd",0],"\u0061":2}`))
	f.Add([]byte(`{"a":1,"a":2}`), []byte(`{"a":3,"a":2}`))
	f.Add([]byte(`{"a":"1"}`), []byte(`{"a":1}`))
	f.Add([]byte(`{"a":[1,{"b":2}]}`), []byte(`{"a":[1,{"c":2}]}`))
	f.Add([]byte(sample.Kind(sample.Widget).JSON(1, false)[0]), []byte(sample.Kind(sample.Widget).JSON(1, true)[0]))
	f.Add([]byte(`{"a":`+strings.Repeat(`[{"b":`, 8)+"\"\xff\""+strings.Repeat("}]", 8)+"}"), []byte(`{"a":[1,]}`))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var values []ref.Val
		for _, raw := range []json.RawMessage{a, b} {
			n := lazyNode(&raw)
			got := n.value()
			var want map[string]any
			if err := kjson.Unmarshal(raw, &want); err != nil || want == nil {
				return // Package wire lets no such body through.
			}
			if values = append(values, got); !same(got, want) {
				t.Fatalf("%q reads as %s, want %v", raw, canonical(got), want)
			}
		}
		if got, want := new(newBudget(1<<30)).equalVersions(values[0], values[1]), values[0].Equal(values[1]); got != want {
			t.Fatalf("%q and %q: as two versions, equal is %v", a, b, got)
		}
		if want, certain := equal(values[0], values[1]); certain && want != (canonical(values[0]) == canonical(values[1])) {
			t.Fatalf("%s and %s: want equal to be %v", canonical(values[0]), canonical(values[1]), want)
		}
	})
}

var refusedOnPurpose = regexp.MustCompile("ordered as text|cost limit")

// FuzzRewrite sees that an expression which plain cel-go can evaluate keeps its
// value, also in the layout that [Version] hashes.
func FuzzRewrite(f *testing.F) {
	for _, seed := range []string{
		`[object.a, {"k": object.b}] + (object.a > 0 ? [1] : [])`, `object.l.map(x, [x, x * 2]).filter(p, p[0] > 1 || object.none)`,
		`object.l.exists(x, x == 2) && !has(object.m.z)`, `cel.bind(v, object.m, [v.k, v.?z.orValue(1.5)])`, `object.l.transformMap(i, x, [x])`,
		`[?object.?z, ?object.?a]`, `{?"k": object.?z}`, `object.m != {"k": null} || [object.l, 1] == [[1, 2.0, 3u], 1]`,
		`object.b.findAll("^t|o|") + [object.b.find(object.b + "?")]`, `object.l.sortBy(x, -x).max() in object.l`,
	} {
		f.Add(seed)
	}
	object, env := body(`{"a":1,"b":"two","l":[1,2,3],"m":{"k":null}}`), testkit.Value(onChangeRole.environment())
	f.Fuzz(func(t *testing.T, source string) {
		if len(source) > 200 {
			return
		}
		checked, issues := env.Compile(source)
		if issues.Err() != nil {
			return
		}
		plain, err := env.Program(checked, cel.CostLimit(10_000), cel.EvalOptions(cel.OptOptimize))
		if err != nil {
			return
		}
		want, _, err := plain.Eval(&input{object: lazyNode(object)})
		// Plain cel-go takes a map's keys in Go's random order.
		if err != nil || strings.Contains(source, "{") && strings.Contains(source, "(") || strings.Contains(strings.ReplaceAll(source, "object.", ""), "object") {
			return
		}
		for _, source := range []string{source, Normalize(source)} {
			log, logged := newLog()
			value, err := onChangeText(Options{Log: log}, source)
			if err != nil {
				t.Fatalf("%s: %v", source, err)
			}
			if got := value(object); got != canonical(want) && !refusedOnPurpose.MatchString(logged.String()) {
				t.Fatalf("%s is %v, want %s", source, got, canonical(want))
			}
		}
	})
}
