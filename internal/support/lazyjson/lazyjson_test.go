package lazyjson

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

func decode(v Value) any {
	switch v.Kind() {
	case '{':
		members := map[string]any{}
		for i, m := range v.Parts(nil) {
			if members[string(m.Name)] = decode(m.Value); len(members) != i+1 || !bytes.Equal(v.Get(string(m.Name)).raw, m.raw) {
				return "a name is there twice, or Get finds another member"
			}
		}
		return members
	case '[':
		elements := []any{}
		for _, element := range v.All() {
			elements = append(elements, decode(element))
		}
		return elements
	}
	return v.Scalar()
}

// FuzzValue compares all that is read with Kubernetes' decoder, and all that is written with encoding/json.
func FuzzValue(f *testing.F) {
	for _, kind := range []sample.Kind{sample.Pod, sample.Widget, sample.Lease} {
		for _, body := range kind.JSON(5, false) {
			f.Add([]byte(body))
		}
	}
	for _, seed := range []string{
		` { "b" : [ ] , "a" : { } , "c" : [ { "a" : 1 } , [ [ ] , [ [ [ 2 ] , { } ] ] ] , "]" ] } `, `{"a":1,"b":2,"\u0061":3}`, `{"a":1,"a":2}`,
		"{\"\xff\xff\\n\\u0041\":1,\"\xff\":2,\"z\":\"\x7f<&>\\\"é\u2028\\ud83d\\ud83d\\ude00\\/\\b\"}", `[-0,1e3,1.0,0.5,0.00001,1234567.5,0.1000000000000000055,-5,123456789012345678901,true,false,null]`,
		`{"a":{"b":[1,]}}`, `{"a":1`, `{"a`, `[[[[["\`, `[[[[[[}]]`, `{1}`, `{}]`, `[{]`, ``, strings.Repeat("[", 70) + strings.Repeat("]", 70),
	} {
		f.Add([]byte(seed))
	}
	for shift := range len(block{}) { // Each byte comes at each place of a block.
		pad := strings.Repeat("x", shift)
		for _, text := range []string{`\\`, `\"]`, `\\\"}\\`, "¢Ü]", strings.Repeat("]", 1100) + `\"\\`, strings.Repeat(`\\`, 70) + `\"[`} {
			f.Add([]byte(`[[[[[["` + text + pad + `"],{"a":[]}],1]]],2]`))
		}
		f.Add([]byte(`{"a":[{},[1],[],[[]],[ ],{"{}":[2]}], "b":{"a":[3]} , "\u0061":1,"c":{},"d":["` + pad + `"]}`))
	}
	style := NewStyle(Style{
		Rune: func(b []byte, r rune) []byte {
			quoted := testkit.Value(json.Marshal(string(r)))
			return append(b, quoted[1:len(quoted)-1]...)
		},
		Number: func(b []byte, v Value) []byte {
			text, _ := json.Marshal(v.Scalar()) // The truth fails too.
			return append(b, text...)
		},
	})
	f.Fuzz(func(t *testing.T, body []byte) {
		if len(body) > 20_000 {
			return
		}
		v := Of(body)
		got := decode(v)
		var lazy Body
		lazy.Reset(body)
		fromTheEnd := map[string]any{}
		for _, m := range slices.Backward(v.AppendMembers(nil)) {
			fromTheEnd[string(m.Name)] = decode(lazy.Get(string(m.Name)))
		}
		written, _, ok := style.Append(nil, v)
		if text := style.AppendText(nil, body); utf8.Valid(body) {
			testkit.Equal(t, string(text), string(testkit.Value(json.Marshal(string(body)))))
		}
		var want any
		if kjson.Unmarshal(body, &want) != nil {
			return
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%q reads as %v, want %v", body, got, want)
		}
		if lazy.IsObject() && !reflect.DeepEqual(fromTheEnd, want) {
			t.Fatalf("from its end, %q reads as %v, want %v", body, fromTheEnd, want)
		}
		if encoded := testkit.Value(json.Marshal(want)); ok && !bytes.Equal(written, encoded) || !ok && bytes.Equal(body, encoded) && len(body) < 2*maxDepth {
			t.Fatalf("%q is written as %q, want %q", body, written, encoded)
		}
	})
}
