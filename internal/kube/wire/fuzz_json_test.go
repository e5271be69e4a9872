package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	jsonserializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// Where typed and unstructured decoding differ, as for a name that comes twice or
// a value of the wrong type, the oracle is the unstructured kind. The reader
// leaves it to the consumer to find that a body does not fit its type.

// tree is decoded JSON, whose shape no type can know.
type tree = map[string]any

// decodeJSON does not decide what is valid and yet beyond apimachinery: a number
// that no float64 holds, or nesting between its limit and [MaxDepth].
func decodeJSON(data []byte, into any) error {
	return allowBeyondLimits(kjson.Unmarshal(data, into))
}

func allowBeyondLimits(err error) error {
	if err != nil && (strings.Contains(err.Error(), "exceeded max depth") || strings.Contains(err.Error(), "cannot unmarshal number ") && strings.HasSuffix(err.Error(), "float64")) {
		return errUndecided
	}
	return err
}

func decodedLine(t *testing.T, line []byte) (value any) {
	t.Helper()
	if err := kjson.Unmarshal(line, &value); err != nil || bytes.Contains(line, []byte("\n")) {
		t.Fatalf("%q is not one line of JSON: %v", line, err)
	}
	return value
}

// repeats reports whether an object has two members out of names. The reader has
// acted on the first by the time that it meets the second, so it refuses.
func repeats(object []byte, names ...string) bool {
	d := json.NewDecoder(bytes.NewReader(object))
	count := 0
	for _, err := d.Token(); err == nil && d.More(); err = d.Decode(new(json.RawMessage)) {
		token, _ := d.Token()
		if name, _ := token.(string); slices.Contains(names, name) {
			count++
		}
	}
	return count > 1
}

func oracleJSONStatus(body []byte) *metav1.Status {
	// A gateway's imitation may lack the kind, and is still worth reading.
	status := new(metav1.Status)
	if kjson.Unmarshal(body, status) != nil || status.Kind != "Status" && status.Code == 0 {
		return nil
	}
	return status
}

func withType(object tree) tree {
	for name, value := range map[string]string{"apiVersion": configMaps.APIVersion, "kind": configMaps.Kind} {
		if _, ok := object[name]; !ok {
			object[name] = value
		}
	}
	return object
}

func identified(object, body any) reading {
	content, _ := object.(tree)
	r := reading{Body: body}
	r.identify(&unstructured.Unstructured{Object: content})
	return r
}

func rowReading(row any) reading {
	members, _ := row.(tree)
	return identified(members["object"], row)
}

// lastFrame is a [jsonserializer.MetaFactory] that only observes: an event names
// no kind of its own.
type lastFrame struct{ data []byte }

func (l *lastFrame) Interpret(data []byte) (*schema.GroupVersionKind, error) {
	l.data = data
	return new(schema.GroupVersionKind), nil
}

// jsonOracle reads a watch as client-go does.
type jsonOracle struct {
	decoder streaming.Decoder
	frame   lastFrame
	columns any
}

func newJSONOracle(stream []byte) *jsonOracle {
	o, scheme := new(jsonOracle), runtime.NewScheme()
	frames := jsonserializer.Framer.NewFrameReader(io.NopCloser(bytes.NewReader(stream)))
	o.decoder = streaming.NewDecoder(frames, jsonserializer.NewSerializerWithOptions(&o.frame, scheme, scheme, jsonserializer.SerializerOptions{}))
	return o
}

func (o *jsonOracle) next() (v expected[reading]) {
	var e metav1.WatchEvent
	var object unstructured.Unstructured
	if _, _, err := o.decoder.Decode(nil, &e); err != nil {
		return expected[reading]{err: allowBeyondLimits(err)}
	}
	if err := decodeJSON(e.Object.Raw, &object.Object); err != nil {
		return expected[reading]{err: err}
	}
	v.odd = repeats(o.frame.data, "type") || repeats(o.frame.data, "object")
	r, typ, apiVersion, kind := identified(object.Object, object.Object), watch.EventType(e.Type), object.GetAPIVersion(), object.GetKind()
	switch {
	case typ == watch.Error:
		r.Status = oracleJSONStatus(e.Object.Raw)
	case kind == "Table" && strings.HasPrefix(apiVersion, "meta.k8s.io/"):
		if columns, ok := object.Object["columnDefinitions"].([]any); ok {
			o.columns = columns
		}
		switch rows, ok := object.Object["rows"].([]any); {
		case len(rows) == 1:
			r = rowReading(rows[0])
			r.Columns = o.columns
		case len(rows) > 1, typ != watch.Bookmark, !ok && object.Object["rows"] != nil:
			v.err = errUseless
		}
	case typ == watch.Bookmark:
		mark, _, _ := unstructured.NestedString(object.Object, "metadata", "annotations", metav1.InitialEventsAnnotationKey)
		r.InitialEnd = mark == "true"
	default:
		r.Body = withType(object.Object)
	}
	r.Type, r.APIVersion, r.Kind = typ, apiVersion, kind
	v.err = cmp.Or(v.err, r.usable())
	v.want = r
	return v
}

func oracleJSONList(stream []byte) (v expected[listing]) {
	// A list is whole at its closing brace, and the reader does not wait for more.
	var raw json.RawMessage
	var list unstructured.Unstructured
	if v.err = allowBeyondLimits(json.NewDecoder(bytes.NewReader(stream)).Decode(&raw)); v.err != nil {
		return v
	}
	if v.err = decodeJSON(raw, &list.Object); v.err != nil {
		return v
	}
	v.odd = repeats(raw, "items", "rows") || repeats(raw, "metadata")
	v.want.Page = Page{metav1.TypeMeta{APIVersion: list.GetAPIVersion(), Kind: list.GetKind()}, list.GetResourceVersion(), list.GetContinue()}

	// Here the oracle is the typed kind: a token that is not understood would make
	// a first page pass for the whole list.
	var meta struct {
		Version  string `json:"resourceVersion"`
		Continue string `json:"continue"`
	}
	if v.err = kjson.Unmarshal(testkit.Value(json.Marshal(list.Object["metadata"])), &meta); v.err != nil {
		return v
	}

	value, hasItems := list.Object["items"]
	rows, hasRows := list.Object["rows"]
	if hasRows {
		value = rows
	}
	items, ok := value.([]any)
	if hasItems == hasRows || !ok && value != nil {
		v.err = errUseless
	}
	for _, item := range items {
		r := rowReading(item)
		if object, ok := item.(tree); ok && !hasRows {
			r = identified(object, withType(object))
		}
		if v.want.Items = append(v.want.Items, r); r.Name == "" {
			v.err = errUseless
		}
	}
	return v
}

const (
	jsonObject = `{"kind":"K","apiVersion":"v1","metadata":{"namespace":"s","name":"a","uid":"u","resourceVersion":"1"},"x":[1.5,{"name":"\n"}]}`
	jsonTable  = `"kind":"Table","apiVersion":"meta.k8s.io/v1"`
)

func added(object string) string { return `{"type":"ADDED","object":` + object + "}\n" }

func FuzzJSONEvents(f *testing.F) {
	addSeeds(f, map[string]string{
		"a watch": added(jsonObject) + `{"object":` + jsonObject + `,"type":"DELETED"} {"type":"MODIFIED","object":{"metadata":{"name":"a","resourceVersion":"2"}}}`,
		"the end": `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}` +
			`{"type":"ERROR","object":{"kind":"Status","code":410,"details":{"causes":[{"reason":"R"}]}}}`,
		"tables": added(`{`+jsonTable+`,"columnDefinitions":[{"name":"N"}],"rows":[{"cells":[1],"object":`+jsonObject+`}]}`) +
			added(`{`+jsonTable+`,"columnDefinitions":null,"rows":[{"object":`+jsonObject+`}]}`) +
			`{"type":"BOOKMARK","object":{` + jsonTable + `,"metadata":{"resourceVersion":"1"},"rows":null}}`,
		"indented":              added("{\n \"metadata\" : {\r\n\t\"name\": \"a \\\" \\\\\", \"resourceVersion\": \"1\"\n}\n}"),
		"escapes and case":      added(`{"Metadata":{"uid":"no"},"metadat\u0061":{"n\u0061me":"\ud83d\udc22\ud83d","NAME":"no","resourceVersion":"\u0031"}}`),
		"invalid UTF-8":         added("{\"metadata\":{\"name\":\"a\xff\xe2\x82\",\"resourceVersion\":\"1\"}}"),
		"metadata twice":        added(`{"metadata":{"namespace":"s"},"metadata":{"name":"a","resourceVersion":"1"}}`),
		"metadata, then null":   added(`{"metadata":{"name":"a","resourceVersion":"1"},"metadata":null}`),
		"type twice":            `{"type":7,"type":"ADDED","object":` + jsonObject + `}`,
		"a Table with no row":   added(`{` + jsonTable + `,"metadata":{"name":"a","resourceVersion":"1"}}`),
		"rows that are no list": `{"type":"BOOKMARK","object":{` + jsonTable + `,"metadata":{"resourceVersion":"1"},"rows":7}}`,
	})
	f.Fuzz(func(t *testing.T, stream, sizes []byte) {
		compareEvents(t, JSON, stream, sizes, newJSONOracle(stream).next)
	})
}

func FuzzJSONList(f *testing.F) {
	addSeeds(f, map[string]string{
		"built in":                  `{"kind":"KList","apiVersion":"v1","metadata":{"resourceVersion":"2","continue":"t"},"items":[{"metadata":{"name":"a"}} , ` + jsonObject + `]}`,
		"custom":                    "{\"items\":[\n" + jsonObject + "\n],\"kind\":\"Ks\",\"metadata\":{\"continue\":null}}\n",
		"sorted":                    `{"apiVersion":"v1","items":[{"metadata":{"name":"a"}} , {"kind":"K","metadata":{"name":"b"}}],"kind":"KList"}`,
		"empty":                     `{"items":null,"metadata":null}`,
		"a Table":                   `{` + jsonTable + `,"columnDefinitions":[1],"rows":[{"cells":[],"object":` + jsonObject + `}]}`,
		"items twice":               `{"items":[` + jsonObject + `],"items":[]}`,
		"items and rows":            `{"items":[],"rows":[]}`,
		"a token that is no string": `{"metadata":{"resourceVersion":"1","continue":7},"items":[]}`,
		"metadata that is a list":   `{"metadata":[],"items":[]}`,
	})
	f.Fuzz(func(t *testing.T, list, sizes []byte) { compareLists(t, JSON, list, sizes, oracleJSONList(list)) })
}

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+10,true,false,null,{},[ ],{ "b" : "\u00e9\n\\" }],"c":"a long string with no escapes at all"}`, "[\n\" \\\" \",\t1 ]",
		`01`, `1.`, `-`, `1e`, `{"a":1,}`, `[1,]`, `{"a"}`, `{1:1}`, `[}`, `"\x"`, `"\u12g4"`, "\"a\tb        \"", "\"\xff\xa2\xdc        \"", `nul`, `" !#[]^ !#[]^"`,
	} {
		f.Add([]byte(seed), []byte{1})
	}
	f.Fuzz(func(t *testing.T, value, sizes []byte) {
		var compact bytes.Buffer
		want := allowBeyondLimits(json.Compact(&compact, value))
		if errors.Is(want, errUndecided) {
			return
		}
		const end = "\x01" // A number needs something after it.
		stream := append(bytes.Clone(value), end...)
		for _, s := range []*scanner{{data: stream}, {in: &buffer{r: &chunks{data: stream, sizes: sizes}}}} {
			if after := s.space(s.value(0)); (s.err == nil && after == len(value)) != (want == nil) {
				t.Fatalf("the scanner says %v at %d, and encoding/json %v", s.err, after, want)
			}
		}
		c := NewCursor(stream)
		var walk func()
		walk = func() {
			if first := c.Peek(); first == '{' || first == '[' {
				c.Each(func(string) { walk() })
			} else {
				c.Raw()
			}
		}
		if walk(); (c.Err() == nil && c.s.space(c.at) == len(value)) != (want == nil) {
			t.Fatalf("the cursor says %v at %d, and encoding/json %v", c.Err(), c.at, want)
		}
		if want == nil {
			if got := oneLine(append(bytes.Clone(value), '\n')); !bytes.Equal(got, compact.Bytes()) {
				t.Fatalf("one line is %q, want %q", got, &compact)
			}
		}
	})
}

func TestEachByteOfALongStringIsChecked(t *testing.T) {
	const length = 4 * longString
	for at := range length {
		for _, odd := range []string{`"`, `\"`, `\x`, "\x1f", "é"} {
			text := []byte(`["` + strings.Repeat("x", at) + odd + strings.Repeat("x", length-at) + `"]`)
			s := scanner{data: text}
			if got, want := s.value(0) == len(text) && s.err == nil, json.Valid(text); got != want {
				t.Fatalf("with %q at %d, valid is %v", odd, at, got)
			}
		}
	}
}
