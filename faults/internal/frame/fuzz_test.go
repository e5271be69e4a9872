package frame

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
)

func headerOf(typ metav1.TypeMeta, version string) Header {
	return Header{typ.APIVersion, typ.Kind, version}
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"apiVersion":"v1","items":[{"kind":"K"}],"kind":"KList","metadata":{"resourceVersion":"7"}}`))
	f.Add([]byte(`{"kind":"K","KIND":"a custom resource's own field","metadata":{"resourceVersion":"7"},"METADATA":{"resourceVersion":"8"}}`))
	f.Fuzz(func(t *testing.T, object []byte) {
		// ListHeader stops at the first of a name, so a second has no oracle.
		var want metav1.List
		if !jsontext.Value(object).IsValid() || kjson.Unmarshal(object, &want) != nil {
			return
		}
		header := headerOf(want.TypeMeta, want.ResourceVersion)
		if got, err := (JSON{}).ListHeader(iotest.OneByteReader(bytes.NewReader(object))); err != nil || got != header {
			t.Fatalf("as a list: got %v and %v, want %v", got, err, header)
		}
		event := metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: object}}
		for _, wire := range [][]byte{must(json.Marshal(event)), must(json.MarshalIndent(event, "", "  "))} {
			wire = append(wire, '\n')
			got, err := JSON{}.ReadEvent(bufio.NewReaderSize(bytes.NewReader(bytes.Repeat(wire, 2)), 16))
			if err != nil || got.Header != header || got.Type != watch.Added || !bytes.Equal(got.Wire, wire) {
				t.Fatalf("as an event: got %+v and %v, want %v", got, err, header)
			}
		}
	})
}

// FuzzProtobuf begins with what apimachinery writes: ListHeader counts on the order
// in which it does.
func FuzzProtobuf(f *testing.F) {
	f.Add("v1", "KList", "7", strings.Repeat("x", 200))
	serializer := protobuf.NewSerializer(nil, nil)
	f.Fuzz(func(t *testing.T, apiVersion, kind, version, text string) {
		typ, c := metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}, Protobuf{}
		typ.SetGroupVersionKind(typ.GroupVersionKind()) // as the serializer writes it
		want := headerOf(typ, version)
		object := metav1.PartialObjectMetadata{TypeMeta: typ, ObjectMeta: metav1.ObjectMeta{Name: text, ResourceVersion: version}}
		list := must(runtime.Encode(serializer, &metav1.PartialObjectMetadataList{
			TypeMeta: typ, ListMeta: metav1.ListMeta{ResourceVersion: version}, Items: []metav1.PartialObjectMetadata{object},
		}))
		mistyped, _ := c.MistypeList(list)
		empty, _ := c.EmptyPage(list, text)
		for _, list := range [][]byte{list, mistyped, empty} {
			if got, err := c.ListHeader(iotest.OneByteReader(bytes.NewReader(list))); err != nil || got != want {
				t.Fatalf("as a list: got %v and %v, want %v", got, err, want)
			}
		}
		event := frameProtobuf(watch.Added, must(runtime.Encode(serializer, &object)))
		damaged, _ := c.Mistype(event)
		for _, e := range []Event{event, damaged, c.Bookmark(want)} {
			if got, err := c.ReadEvent(bufio.NewReader(iotest.OneByteReader(bytes.NewReader(e.Wire)))); err != nil || got.Header != want {
				t.Fatalf("as an event: got %v and %v, want %v", got.Header, err, want)
			}
		}
		if wrapper, _ := unwrap(damaged.Object); object.Unmarshal(wrapper.Raw) == nil {
			t.Fatal("a mistyped object still decodes")
		}
	})
}

type endless []byte

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestAFrameWithoutEndIsRefused(t *testing.T) {
	for _, c := range []Codec{JSON{}, Protobuf{}} {
		flood := io.LimitReader(endless(bytes.Repeat([]byte("x"), 1<<20)), 2*maxFrame)
		if _, err := c.ReadEvent(bufio.NewReaderSize(flood, 1<<20)); !errors.Is(err, errTooLarge) {
			t.Errorf("%T: got %v", c, err)
		}
	}
}
