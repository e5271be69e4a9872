package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

func FuzzScannerAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+10,true,false,null,{},[ ],{ "b" : "\u00e9\n\\" }],"c":"a long string with no escapes at all"}`,
		`01`, `1.`, `-`, `1e`, `{"a":1,}`, `[1,]`, `{"a"}`, `{1:1}`, `[}`, `"\x"`, `"\u12g4"`, "\"a\tb        \"", "\"\xff\xa2\xdc        \"", `nul`, `" !#[]^ !#[]^"`,
		strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth), strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		const end = "\x01" // A number needs something after it.
		stream := append(bytes.Clone(value), end...)
		for _, s := range []*scanner{{data: stream}, {in: &buffer{r: iotest.OneByteReader(bytes.NewReader(stream))}}} {
			after := s.space(s.value(0))
			if got, want := s.err == nil && after == len(value), json.Valid(value); got != want {
				t.Fatalf("valid is %v (%v), want %v", got, s.err, want)
			}
		}
	})
}

func FuzzJSONEventsAgreeWithApimachinery(f *testing.F) {
	f.Add(frame(f, JSON, "ADDED", configMap("a<b", "7"))[:300])
	f.Add([]byte(`{"object":{"kind":"K","metadata":{"labels":{"name":"x"},"n\u0061me":"a","resourceVersion":"1","uid":"u"}},"type":"DELETED"}`))
	f.Add([]byte(`{"type":"ADDED","object":{"kind":"Table","apiVersion":"meta.k8s.io/v1","columnDefinitions":[],"rows":[{"object":{"metadata":{"name":"a","resourceVersion":"1"}}}]}}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		e, err := NewEventReader(bytes.NewReader(stream), JSON, configMaps).Next()
		if err != nil {
			if !errors.Is(err, ErrMalformed) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("an error of no known class: %v", err)
			}
			return
		}
		if !json.Valid(e.Object.Body) || bytes.Contains(e.Object.Body, []byte("\n")) {
			t.Fatalf("the body is not one line of JSON: %q", e.Object.Body)
		}
		var want struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
		}
		// Apimachinery replaces invalid UTF-8, and lets a second null leave the first value.
		if e.Status != nil || e.Object.Columns != nil || !utf8.Valid(stream) || bytes.Contains(stream, []byte("null")) || kjson.Unmarshal(e.Object.Body, &want) != nil {
			return
		}
		m := want.Metadata
		if got, want := identity(&e.Object), strings.Join([]string{m.Namespace, m.Name, string(m.UID), m.ResourceVersion}, " "); got != want {
			t.Fatalf("the identity is %q, want %q", got, want)
		}
	})
}

func FuzzListsAndProtobufNeverPanic(f *testing.F) {
	f.Add(frame(f, Protobuf, "ADDED", &metav1.PartialObjectMetadata{TypeMeta: configMaps, ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: "1"}}))
	f.Add(encode(f, Protobuf, &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{Kind: "List"}, Items: []metav1.PartialObjectMetadata{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}}))
	f.Add([]byte(`{"kind":"L","metadata":{"continue":"x"},"columnDefinitions":[1],"items":[{"metadata":{"name":"a"}}],"rows":[{"object":{"metadata":{"name":"a"}}}]}`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if events, _ := readAll(bytes.NewReader(stream), Protobuf); len(events) > len(stream)/4 {
			t.Fatalf("%d events in %d bytes", len(events), len(stream))
		}
		for _, format := range []Format{JSON, Protobuf} {
			_, _ = ReadList(bytes.NewReader(stream), format, configMaps, func(o *Object) error {
				if format == JSON && !json.Valid(o.Body) {
					t.Fatalf("an item is not JSON: %q", o.Body)
				}
				return nil
			})
		}
	})
}
