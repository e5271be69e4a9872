package codec

import (
	"bytes"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

// builtInPlans returns those of all kinds, and of all structs in them, in a fixed order.
func builtInPlans(tb testing.TB) (structs []*plan) {
	tb.Helper()
	made := plans{}
	made.of(reflect.TypeFor[metav1.PartialObjectMetadata]())
	for _, gvk := range builtInKinds(tb) {
		made.of(scheme.Scheme.AllKnownTypes()[gvk])
	}
	for _, p := range made {
		if p.kind == structKind {
			structs = append(structs, p)
		}
	}
	name := func(p *plan) string { return p.typ.PkgPath() + "." + p.typ.Name() }
	slices.SortFunc(structs, func(a, b *plan) int { return strings.Compare(name(a), name(b)) })
	return structs
}

func newMessage(p *plan) unmarshaler { return reflect.New(p.typ).Interface().(unmarshaler) }

func randomBody(p *plan, fill *randfill.Filler) []byte {
	object := newMessage(p)
	fill.Fill(object)
	return testkit.Value(object.(interface{ Marshal() ([]byte, error) }).Marshal())
}

// checkProtobuf compares a plan with the generated code, down to nil and empty slices.
func checkProtobuf(t *testing.T, p *plan, body []byte) {
	t.Helper()
	got, want, body := newMessage(p), newMessage(p), bytes.Clone(body)
	err, wantErr := p.unmarshal(body, got), want.Unmarshal(body)
	if (err == nil) != (wantErr == nil) {
		t.Fatalf("%v: got %v, and the generated code %v", p.typ, err, wantErr)
	}
	if clear(body); err == nil && !reflect.DeepEqual(got, want) { // It shares no memory.
		t.Fatalf("%v (-generated +codec):\n%s", p.typ, cmp.Diff(want, got))
	}
}

func TestEveryBuiltInStructIsBuiltAsByItsGeneratedCode(t *testing.T) {
	structs := builtInPlans(t)
	if len(structs) < 700 {
		t.Errorf("only %d structs have a plan", len(structs))
	}
	full, sparse, empty := filler().NilChance(0).NumElements(1, 1), filler(), filler().NilChance(1)
	for _, p := range structs {
		body := randomBody(p, full)
		if !p.build(body, newMessage(p)) {
			t.Errorf("%v is left to the generated code", p.typ)
		}
		checkProtobuf(t, p, body)
		checkProtobuf(t, p, randomBody(p, sparse))
		checkProtobuf(t, p, randomBody(p, empty))
	}
}

func nested(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func TestProtobufThatNoServerWrites(t *testing.T) {
	name, label := nested(1, "a"), func(parts ...string) string { return nested(11, parts...) }
	overhead := func(quantity ...string) string {
		return nested(2, nested(32, nested(1, "cpu"), nested(2, quantity...)))
	}
	pod := codecFor[corev1.Pod](t).plan
	for what, body := range map[string]string{
		"a string twice":         nested(1, name, nested(1)),
		"a struct twice":         nested(1, name) + nested(1, nested(3, "b")),
		"a slice in two runs":    nested(1, nested(14, "a"), name, nested(14, "b")),
		"an entry without value": nested(1, label(nested(1, "k"))),
		"an entry backwards":     nested(1, label(nested(2, "v"), nested(1, "k"))),
		"an entry with more":     nested(1, label(nested(1, "k"), nested(2, "v"), nested(2, "w"))),
		"a key twice":            nested(1, label(nested(1, "k"), nested(2, "v")), label(nested(1, "k"), nested(2))),
		"packed numbers":         nested(2, nested(14, nested(4, "\x01\x02"))),
		"a number for a string":  nested(1, "\x08\x00"),
		"an empty quantity":      overhead(),
		"a wrong quantity":       overhead(nested(1, "x")),
		"a fixed number":         nested(1, name) + "\x7d\x01\x02\x03\x04",
		"a field without number": nested(0),
		"a tag of 33 bits":       "\x8a\x80\x80\x80\x10\x00",
		"a cut":                  nested(1, name)[:4],
	} {
		t.Run(what, func(t *testing.T) { checkProtobuf(t, pod, []byte(body)) })
	}
}

func TestFieldsOfANewerServerDoNotSlowDecoding(t *testing.T) {
	pod, body := codecFor[corev1.Pod](t).plan, []byte(nested(1, nested(1, "a"), nested(15, "b"), nested(15, "c"), nested(99), nested(99))+"\x78\x01")
	if checkProtobuf(t, pod, body); !pod.build(body, new(corev1.Pod)) {
		t.Error("it is left to the generated code")
	}
}

func FuzzProtobuf(f *testing.F) {
	structs, fill := builtInPlans(f), filler()
	for i, p := range structs {
		if body := randomBody(p, fill); len(body) < 2000 && i%4 == 0 {
			f.Add(uint16(i), body)
		}
		if p.typ == reflect.TypeFor[corev1.Pod]() {
			f.Add(uint16(i), testkit.Value(sample.Pod(0, false).(message).Marshal()))
		}
	}
	f.Fuzz(func(t *testing.T, i uint16, body []byte) { checkProtobuf(t, structs[int(i)%len(structs)], body) })
}

func TestAChangeToOneQuantityReachesNoOther(t *testing.T) {
	const huge = "100000000000000000000001" // It needs a pointer.
	c := codecFor[corev1.Pod](t)
	body := testkit.Value(c.Encode(&corev1.Pod{Spec: corev1.PodSpec{Overhead: corev1.ResourceList{"cpu": resource.MustParse(huge)}}}))
	for range 3 {
		q := testkit.Value(c.Decode(body, pods)).Spec.Overhead["cpu"]
		if q.Cmp(resource.MustParse(huge)) != 0 {
			t.Fatalf("got %v", q.AsDec())
		}
		q.Add(resource.MustParse("1"))
	}
}

func TestAShortStringKeepsLittleOfALargeObject(t *testing.T) {
	c, large := codecFor[corev1.ConfigMap](t), &corev1.ConfigMap{Data: map[string]string{"large": strings.Repeat("x", 100_000)}}
	large.Name, large.Finalizers = "name", slices.Repeat([]string{"short"}, 5_000)
	body := testkit.Value(c.Encode(large))
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The first only ages what pools hold.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	names, before := make([]string, 100), heap()
	for i := range names {
		names[i] = testkit.Value(c.Decode(body, pods)).Name
	}
	if each := (heap() - before) / len(names); each > 1000 {
		t.Errorf("a name keeps %d bytes", each)
	}
	runtime.KeepAlive(names)
	runtime.KeepAlive(body)
}
