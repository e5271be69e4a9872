package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"pgregory.net/rapid"
)

type (
	Inner struct {
		A string `json:"a"`
		B *int   `json:"b,omitempty"`
	}
	Rival struct {
		A int `json:"a"`
		C any `json:"c"`
	}
	Outer      struct{ Inner }
	unexported struct{ A, C string }
	Word       string
	Octet      byte
	Values     map[string]any
	Anything   interface{} //nolint:modernize // It is another type than any.
	Pointer    *int

	// Raw decodes as the JSON of apiextensions does.
	Raw struct{ Raw []byte }

	// Calls shows how often, and with what, it was asked to decode.
	Calls []string

	// Streamed has a method that only one of the decoders knows.
	Streamed struct{ A string }

	Node struct {
		A *Node  `json:"a"`
		B []Node `json:"b"`
		C any    `json:"c"`
	}
)

func (r *Raw) UnmarshalJSON(b []byte) error {
	if string(b) != "null" {
		r.Raw = bytes.Clone(b)
	}
	return nil
}

func (c *Calls) UnmarshalJSON(b []byte) error { *c = append(*c, string(b)); return nil }

func (s *Streamed) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	s.A = "streamed"
	return d.SkipValue()
}

func typeOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v).Elem())
	}
	return types
}

// usual are the types of fields that controller-gen takes, and any.
var usual = typeOf(
	new(bool), new(string), new(Word), new(int), new(int8), new(int32), new(int64), new(uint8), new(uint64), new(float32), new(float64),
	new([]byte), new(any), new(map[string]any), new(Values), new([]any), new(time.Duration), new(json.RawMessage),
	new(metav1.Time), new(metav1.MicroTime), new(metav1.Duration), new(metav1.FieldsV1), new(metav1.Condition), new(metav1.ObjectMeta),
	new(resource.Quantity), new(intstr.IntOrString), new(runtime.RawExtension), new(corev1.ResourceList), new(unstructured.Unstructured),
	new(Raw), new(Calls), new(Inner), new(Outer), new(Node), new(struct{}),
	new(struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"a,omitempty"` //nolint:modernize // Users write it so.
		*Rival            `json:",inline"`
	}),
	new(struct{ corev1.ConfigMap }),
)

var unusual = append(typeOf(
	new(time.Time), new(json.Number), new(netip.Addr), new([2]int), new([3]byte), new([]Octet), new(Anything), new(Pointer), new(error),
	new(chan int), new(complex64), new(map[int]string), new(map[netip.Addr]int), new(Streamed), new(jsontext.Value), new(struct{ a int }),
	new(struct{ metav1.Time }), new(struct{ *unexported }), new(struct{ unexported }), new(struct{ Word }), new(struct{ Values }),
	new(struct {
		Outer
		Rival
	}),
	new(struct {
		Raw
		Calls
	}),
	new(struct {
		Inner `json:",inline,omitempty"` //nolint:modernize // Users write it so.
	}),
	new(struct {
		Inner `json:",omitempty"` //nolint:modernize // Users write it so.
	}),
),
	// go vet refuses these as source: two fields called "a", and a tag on an unexported one.
	reflect.StructOf([]reflect.StructField{
		{Name: "Inner", Type: reflect.TypeFor[Inner](), Anonymous: true},
		{Name: "Rival", Type: reflect.TypeFor[Rival](), Anonymous: true},
	}),
	reflect.StructOf([]reflect.StructField{
		{Name: "A", Type: reflect.TypeFor[string](), Tag: `json:"a"`},
		{Name: "b", Type: reflect.TypeFor[string](), Tag: `json:"b"`, PkgPath: "codec"},
	}),
)

var (
	names   = []string{"a", "b", "c", "A", "B", "C", "Inner", "Word", "Values", "kind", "name", "-", "a b", "1", ""}
	options = []string{
		",omitzero", ",omitempty,omitzero", ",omitzero,omitempty", ",string", ",string,omitempty", ",inline", ",inline,omitempty", ",embed", ",unknown",
		",", ", omitempty", ",omitEmpty", ",omitempty,omitempty", ",case:ignore", ",format:hex", "'", `\`,
	}
	scalars = []string{
		`null`, `true`, `false`, `0`, `-0`, `1`, `-1`, `255`, `256`, `1.0`, `1.5`, `1e2`, `1e39`, `1e999`, `1e-999`, `9007199254740993`,
		`9223372036854775807`, `9223372036854775808`, `18446744073709551616`, `""`, `"a"`, `"1"`, `"null"`, `"true"`, `"\"a\""`, `"500m"`, `"1Gi"`, `"50%"`, `"1h30m"`,
		`"YWJj"`, `"YQ"`, `"YW\nJj"`, `"YR=="`, `"2020-01-02T03:04:05Z"`, `"2020-01-02T3:04:05,5+24:00"`, `"2020-01-02T03:04:05.000006Z"`, `"10.0.0.1"`,
		`"\ud83d"`, `"\u0061\/"`, "\"\xff\xfe\"", `{}`, `[]`, `{"kind":"A"}`,
	}
)

// agree fails unless the codec and apimachinery make the same of body, and reports
// whether that is a value.
func agree(t interface{ Fatalf(string, ...any) }, typ reflect.Type, body string) bool {
	d, err := decoderFor(typ)
	if err != nil {
		t.Fatalf("%v", err)
	}
	got, want, scratch := reflect.New(typ).Interface(), reflect.New(typ).Interface(), []byte(body)
	err, wantErr := d.decode(got, scratch, pods), kjson.Unmarshal([]byte(body), want)
	clear(scratch) // It shares no memory.
	if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Fatalf("%s as %v:\ngot  %+v, %v\nwant %+v, %v", body, typ, got, err, want, wantErr)
	}
	pruned, again := d.Prune([]byte(body)), reflect.New(typ).Interface()
	if err := d.decode(again, pruned, pods); json.Valid([]byte(body)) && ((err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(again, want)) {
		t.Fatalf("%s, pruned to %s, as %v:\ngot  %+v, %v\nwant %+v, %v", body, pruned, typ, again, err, want, wantErr)
	}
	return err == nil
}

func holding(t reflect.Type, tag string) reflect.Type {
	return reflect.StructOf([]reflect.StructField{{Name: "A", Type: t, Tag: reflect.StructTag(fmt.Sprintf("json:%q", tag))}})
}

func TestEveryValueDecodesIntoEveryFieldAsInApimachinery(t *testing.T) {
	for _, field := range append(usual, unusual...) {
		for _, wrapped := range []reflect.Type{field, reflect.PointerTo(field), reflect.SliceOf(field), reflect.MapOf(reflect.TypeFor[Word](), field)} {
			typ := holding(wrapped, "a,omitempty")
			for _, value := range scalars {
				for _, body := range []string{`$`, `[$,$]`, `{"a":$,"A":$}`, `{"b":$,"c":$}`, `{"a":{"a":$}}`, `[{"c":[$]}]`, `1,"a":$`, `{"a":"a","c":1},"a":$`, `$,"a":null`} {
					agree(t, typ, `{"a":`+strings.ReplaceAll(body, "$", value)+`}`)
				}
			}
		}
	}
}

func TestEveryTagMeansWhatItDoesInApimachinery(t *testing.T) {
	for _, field := range typeOf(new(string), new(*int64), new(bool), new([]byte), new(Inner), new(Values), new(metav1.Time)) {
		for _, name := range names {
			for _, option := range append(options, "") {
				for _, value := range []string{`1`, `"1"`, `"\"a\""`, `"true"`, `"6162"`, `{"a":"a"}`, `null`} {
					for _, key := range []string{name, "a", "A", "other"} {
						agree(t, holding(field, name+option), fmt.Sprintf(`{%q:%s}`, key, value))
					}
				}
			}
		}
	}
}

func TestTheUsualShapesUseTheQuickDecoder(t *testing.T) {
	for _, field := range usual {
		for _, tag := range []string{"a", "a,omitempty", "a,omitempty,omitzero", "x.io/a-b,omitzero", ""} {
			if typ := holding(reflect.SliceOf(reflect.PointerTo(field)), tag); jsonDecoderFor(typ).quick == nil {
				t.Errorf("%v does not", typ)
			}
		}
	}
}

func drawType(t *rapid.T, depth int) reflect.Type {
	switch n := rapid.IntRange(0, 19).Draw(t, "kind"); {
	case n == 19:
		return rapid.SampledFrom(unusual).Draw(t, "type")
	case depth == 0 || n < 10:
		return rapid.SampledFrom(usual).Draw(t, "type")
	case n < 12:
		return reflect.PointerTo(drawType(t, depth-1))
	case n < 14:
		return reflect.SliceOf(drawType(t, depth-1))
	case n < 16:
		return reflect.MapOf(reflect.TypeFor[string](), drawType(t, depth-1))
	}
	return drawStruct(t, depth-1)
}

func drawStruct(t *rapid.T, depth int) reflect.Type {
	fields := make([]reflect.StructField, rapid.IntRange(1, 3).Draw(t, "fields"))
	for i := range fields {
		f, tag := &fields[i], rapid.SampledFrom([]string{"a", "b", "c,omitempty", ""}).Draw(t, "tag")
		f.Name, f.Type = string(rune('A'+i)), drawType(t, depth)
		if f.Anonymous = depth > 0 && rapid.IntRange(0, 3).Draw(t, "embedded") == 3; f.Anonymous {
			f.Type, tag = drawStruct(t, depth-1), rapid.SampledFrom([]string{"", ",inline", "a"}).Draw(t, "tag")
			if rapid.Bool().Draw(t, "pointer") {
				f.Type = reflect.PointerTo(f.Type)
			}
		}
		if rapid.IntRange(0, 19).Draw(t, "odd") == 19 {
			tag += rapid.SampledFrom(options).Draw(t, "option")
		}
		f.Tag = reflect.StructTag(fmt.Sprintf("json:%q", tag))
	}
	return reflect.StructOf(fields)
}

// drawValue mostly fits typ, and may repeat a name.
func drawValue(t *rapid.T, typ reflect.Type, depth int) string {
	kind := typ.Kind()
	switch {
	case depth == 0 || rapid.IntRange(0, 9).Draw(t, "null") == 9:
		return "null"
	case kind == reflect.Pointer:
		return drawValue(t, typ.Elem(), depth)
	case has[json.Unmarshaler](typ), kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice:
		for range 20 {
			if value := rapid.SampledFrom(scalars).Draw(t, "scalar"); kjson.Unmarshal([]byte(value), reflect.New(typ).Interface()) == nil {
				return value
			}
		}
		return "1"
	}
	var parts []string
	for range rapid.IntRange(0, 4).Draw(t, "parts") {
		name := rapid.SampledFrom(names[:6]).Draw(t, "name")
		switch {
		case kind == reflect.Slice:
			parts = append(parts, drawValue(t, typ.Elem(), depth-1))
		case kind == reflect.Map:
			parts = append(parts, fmt.Sprintf("%q:%s", name, drawValue(t, typ.Elem(), depth-1)))
		case typ.NumField() > 0:
			f := rapid.SampledFrom(reflect.VisibleFields(typ)).Draw(t, "field")
			value := drawValue(t, f.Type, depth-1)
			if tagged, _, _ := strings.Cut(f.Tag.Get("json"), ","); tagged != "" {
				name = tagged
			} else if members := strings.TrimPrefix(value, "{"); f.Anonymous && len(members) > 1 && members != value {
				parts = append(parts, members[:len(members)-1])
				continue
			}
			parts = append(parts, fmt.Sprintf("%q:%s", name, value))
		}
	}
	if kind == reflect.Slice {
		return "[" + strings.Join(parts, ",") + "]"
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func TestRandomTypesDecodeAsInApimachinery(t *testing.T) {
	var all, quick int
	rapid.Check(t, func(t *rapid.T) {
		typ := drawStruct(t, 3)
		for range 20 {
			if body := drawValue(t, typ, 6); body != "null" {
				if all++; agree(t, typ, body) && jsonDecoderFor(typ).quick != nil {
					quick++
				}
			}
		}
	})
	if quick < all/4 {
		t.Errorf("only %d of %d bodies were for the quick decoder", quick, all)
	}
}

func TestAnyKindOfTypeArgumentDecodesAsInApimachinery(t *testing.T) {
	type (
		embedding struct {
			corev1.Pod
			Extra any `json:"extra"`
		}
		defined corev1.Pod
	)
	const body = `{"kind":"Pod","metadata":{"name":"a"},"spec":{"activeDeadlineSeconds":9007199254740993},"extra":9007199254740993}`
	for _, typ := range typeOf(new(embedding), new(defined), new(any), new(map[string]any), new(Values), new(map[string]json.RawMessage),
		new(Raw), new(Calls), new(Streamed), new(runtime.RawExtension), new(unstructured.Unstructured), new(struct{ metav1.PartialObjectMetadata })) {
		if d, _ := decoderFor(typ); d.Form != "json" || !agree(t, typ, body) {
			t.Errorf("%v has the form %q, or does not decode", typ, d.Form)
		}
	}
}
