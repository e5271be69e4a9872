package codec

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// filler fills every field at random, those with an encoding of their own validly.
func filler() *randfill.Filler {
	return randfill.NewWithSeed(1).NilChance(0.2).NumElements(0, 2).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63(), resource.DecimalSI)
		},
		func(v *intstr.IntOrString, c randfill.Continue) {
			*v = []intstr.IntOrString{intstr.FromInt32(c.Int31()), intstr.FromString(c.String(0))}[c.Intn(2)]
		},
		func(d *metav1.Duration, c randfill.Continue) { d.Duration = time.Duration(c.Int63()) },
		func(f *metav1.FieldsV1, _ randfill.Continue) { _ = f.UnmarshalJSON([]byte(`{"f:a":{}}`)) },
		func(r *runtime.RawExtension, c randfill.Continue) {
			r.Raw, _ = json.Marshal(map[string]int64{c.String(0): c.Int63()})
		},
	)
}

// builtInKinds returns them in a fixed order.
func builtInKinds(tb testing.TB) (kinds []schema.GroupVersionKind) {
	tb.Helper()
	for gvk, typ := range scheme.Scheme.AllKnownTypes() {
		if _, named := reflect.New(typ).Interface().(metav1.Object); named && strings.HasPrefix(typ.PkgPath(), "k8s.io/api/") {
			kinds = append(kinds, gvk)
		}
	}
	if len(kinds) < 100 {
		tb.Fatalf("only %d kinds", len(kinds))
	}
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) })
	return kinds
}

func TestEveryBuiltInKindDecodesAsInApimachinery(t *testing.T) {
	fill := filler()
	for _, gvk := range builtInKinds(t) {
		typ := scheme.Scheme.AllKnownTypes()[gvk]
		d, err := decoderFor(typ)
		if err != nil || d.json.quick == nil || d.Media[0] != api.Protobuf {
			t.Errorf("%v is not decoded in the quickest way: %v", typ, err)
		}
		r := api.Resource{GroupVersionResource: gvk.GroupVersion().WithResource("some"), Kind: gvk.Kind}
		for range 10 {
			object := reflect.New(typ).Interface().(runtime.Object)
			fill.Fill(object)
			object.GetObjectKind().SetGroupVersionKind(gvk)
			object.(metav1.Object).SetName("a")
			object.(metav1.Object).SetResourceVersion("1")
			for _, media := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
				want, event := throughApimachinery(t, object, media)
				e, err := wire.NewEventReader(bytes.NewReader(event), wire.FormatOf(media), r.TypeMeta()).Next()
				if err != nil {
					t.Fatalf("%v in %s: %v", typ, media, err)
				}
				got := reflect.New(typ).Interface()
				err = d.decode(got, e.Object.Body, r)
				if clear(e.Object.Body); err != nil || !reflect.DeepEqual(got, want) { // It shares no memory.
					t.Fatalf("%v in %s: %v (-apimachinery +codec):\n%s", typ, media, err, cmp.Diff(want, got))
				}
			}
		}
	}
}

// throughApimachinery returns what client-go would make of an object, and the event
// that a server would send it in.
func throughApimachinery(t *testing.T, object runtime.Object, media string) (decoded runtime.Object, event []byte) {
	t.Helper()
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), media)
	encoded, err := runtime.Encode(info.Serializer, object)
	if err == nil {
		decoded, err = runtime.Decode(info.Serializer, encoded)
	}
	var frame bytes.Buffer
	if err == nil {
		stream := info.StreamSerializer
		err = stream.Encode(&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: encoded}}, stream.NewFrameWriter(&frame))
	}
	if err != nil {
		t.Fatal(err)
	}
	return decoded, frame.Bytes()
}
