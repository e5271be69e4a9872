package expr

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

// decodeAll decodes all of a body into cel-go's own maps and lists. It returns nil for what package wire would refuse.
func decodeAll(raw []byte) ref.Val {
	c := wire.NewCursor(raw)
	var next func() ref.Val
	next = func() ref.Val {
		switch c.Peek() {
		case '{':
			members := map[string]any{}
			c.Each(func(name string) { members[name] = next() })
			return types.DefaultTypeAdapter.NativeToValue(members)
		case '[':
			elements := []any{}
			c.Each(func(string) { elements = append(elements, next()) })
			return types.DefaultTypeAdapter.NativeToValue(elements)
		case '"':
			return types.String(c.Text())
		}
		switch raw := string(c.Raw()); raw {
		case "null":
			return types.NullValue
		case "true", "false":
			return types.Bool(raw == "true")
		default:
			return number(raw)
		}
	}
	if value := next(); c.Err() == nil && bytes.Equal(bytes.TrimSpace(raw), wire.NewCursor(raw).Raw()) {
		return value
	}
	return nil
}

// FuzzObject sees that an object is a map like any other. Saved state depends on the
// results, and so on their cost.
func FuzzObject(f *testing.F) {
	var wide strings.Builder
	for i := range 3 * fewFields {
		fmt.Fprintf(&wide, `"%c":%d,`, 'z'-i%26, i)
	}
	for _, seed := range []string{
		string(*pod), string(testkit.Value(os.ReadFile("../../../test/testdata/pod.json"))), `{` + wide.String() + `"":""}`,
		` { "a" : [ ] , "b" : { } , "a" : [ { "a" : 1 } , [ [ ] , [ 2 ] ] , "]" ] , "c" : { "d" : null } }`,
		"{\"a\":1,\"\\u0061\":{\"\xff\":1,\"\xfe\":\"\x7f\\\"é\\ud83d\"},\"b\":-1e999}", `{"a":{"b":[1,]}}`, `{"a":1`, `[{"a":true}]`, `1`, `"a"`, ``,
		`{"a":` + strings.Repeat("[", wire.MaxDepth-1) + strings.Repeat("]", wire.MaxDepth-1) + `}`,
		`{"a":` + strings.Repeat("[", wire.MaxDepth) + strings.Repeat("]", wire.MaxDepth) + `}`,
	} {
		f.Add([]byte(seed))
	}
	all := testkit.Value(compileAll([]string{
		`object`, `[object.a, object.a.a, object.a[0], object.b, object[""], object.?c.d]`, `[object.a, size(object), object.a]`,
		`["a" in object, 1 in object, has(object.z), type(object), optional.ofNonZeroValue(object.b)]`, `object[dyn(1)]`,
		`object.map(k, [k, object[k]])`, `object.transformList(k, v, [k, v])`, `object.a.transformList(i, v, v)`,
		`[object == object, [object].distinct(), object in [object], object.includes(object.a), object.includes({"a": 1})]`, `json.encode([object] + [object])`, `"%s".format([object])`,
	}, onChangeRole, Options{}))
	all = append(all, testkit.Value(NewBody(`[object, {"a": object.a}]`, nil)).program)
	for _, kind := range []sample.Kind{sample.Pod, sample.Widget} {
		f.Add([]byte(kind.JSON(1, false)[0]))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		decoded := decodeAll(raw)
		for i, p := range all {
			result := func(n node) string {
				in := &input{object: n}
				value, err := p.run(in)
				if err != nil {
					return p.describe(err)
				}
				return fmt.Sprintf("%d %s", in.budget.left, value)
			}
			if got, want := result(node{raw: raw}), result(node{raw: raw, decoded: decoded}); got != want {
				t.Errorf("expression %d over %.200q gives %.200s, want %.200s", i, raw, got, want)
			}
		}
	})
}

func TestAFieldIsUnchangedHoweverItIsWritten(t *testing.T) {
	filter := testkit.Value(NewFilter(Options{}, `object.spec == oldObject.spec`))
	for old, want := range map[string]bool{`{"a":1,"b":2}`: true, `{"b":2,"a":1}`: true, `{"a":1.0,"b":2}`: true, `{"a":1,"b":3}`: false, `{"a":1}`: false} {
		e := &steadywatch.Event[json.RawMessage]{Object: body(`{"spec":{"a":1,"b":2}}`), Old: body(`{"spec":` + old + `}`)}
		testkit.Equal(t, filter.Match(e), want)
	}
}

// Users' state has hashes of this text.
func TestTheCanonicalTextNeverChanges(t *testing.T) {
	got := testkit.Value(onChangeText(Options{}, `object`))(body(`{"b":[true,null,-1,0.5,1e3,18446744073709551615,{}],"a~":" \u007f","\"":"é\\\n"}`))
	testkit.Equal(t, got, `{"\"":"\u00e9\\\n","a~":" \x7f","b":[true,null,-1,0.5,1000,18446744073709551615,{},],}`)
}
