package replay

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
	"github.com/steadywatch/steadywatch/test/bench/load"
)

// An input is a resource that is served. Its objects are copies of so many models,
// each with its own name, UID and version.
type input struct {
	simapi.Resource
	kind   sample.Kind
	models int
}

var inputs = map[string]input{
	"pods":    {simapi.Pods, sample.Pod, 2000},
	"widgets": {simapi.Widgets, sample.Widget, 1000},
	"leases":  {simapi.Resource{Group: "coordination.k8s.io", Version: "v1", Plural: "leases", Kind: "Lease"}, sample.Lease, 10_000},
	"secrets": {simapi.Resource{Version: "v1", Plural: "secrets", Kind: "Secret"}, sample.Secret, 16},
}

// Where a copy gets its own digits. All end in seven that stand for the object, or nine for the version.
var (
	nameMark    = load.Name(7777777)
	uidMark     = "00000" + "8888888"
	versionMark = "987656789"
)

// template is an encoded object with three numbers to fill in.
type template struct {
	bytes              []byte
	name, uid, version int // where each ends
}

func newTemplate(b []byte) template {
	end := func(mark string) int { return bytes.Index(b, []byte(mark)) + len(mark) }
	return template{b, end(nameMark), end(uidMark), end(versionMark)}
}

func (s template) append(b []byte, object, change int) []byte {
	start := len(b)
	b = append(b, s.bytes...)
	put := func(end int, digits []byte) { copy(b[start+end-len(digits):], digits) }
	var scratch [16]byte
	digits := strconv.AppendInt(scratch[:0], int64(10_000_000+object), 10)[1:]
	put(s.name, digits)
	put(s.uid, digits)
	put(s.version, strconv.AppendInt(scratch[:0], int64(load.Base+change), 10))
	return b
}

// form is one resource in one representation, encoded by apimachinery.
type form struct {
	formKey
	typ    metav1.TypeMeta
	models map[bool][]model // by whether they are changed
}

type formKey struct {
	resource           string
	protobuf, metadata bool
}

// model is an object as a list has it, and as a watch does.
type model struct{ item, added, modified template }

// addForms encodes a resource's models in every form that it is served in.
func addForms(forms map[formKey]*form, resource string, seed uint64) {
	in := inputs[resource]
	for _, changed := range []bool{false, true} {
		for i := range in.models {
			o := in.kind(seed<<32+uint64(i), changed)
			o.SetName(nameMark)
			o.SetUID(o.GetUID()[:24] + types.UID(uidMark))
			o.SetResourceVersion(versionMark)
			for _, key := range []formKey{{resource, false, false}, {resource, false, true}, {resource, true, false}, {resource, true, true}} {
				if _, builtIn := o.(message); key.protobuf && !key.metadata && !builtIn {
					continue
				}
				if forms[key] == nil {
					forms[key] = &form{formKey: key, models: map[bool][]model{}}
				}
				forms[key].models[changed] = append(forms[key].models[changed], forms[key].model(o))
			}
		}
	}
}

// message is an object of a built-in kind.
type message interface{ Marshal() ([]byte, error) }

func (f *form) model(o sample.Object) model {
	if f.metadata {
		o = meta.AsPartialObjectMetadata(o)
		o.GetObjectKind().SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
	}
	f.typ.SetGroupVersionKind(o.GetObjectKind().GroupVersionKind())
	object := f.encode(o)

	item := object // A custom resource has its type in every list item.
	if m, builtIn := o.(message); f.protobuf {
		item = testkit.Value(m.Marshal())
	} else if builtIn && !f.metadata {
		bare := o.DeepCopyObject()
		bare.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		item = f.encode(bare)
	}
	return model{newTemplate(item), newTemplate(f.frame("ADDED", object)), newTemplate(f.frame("MODIFIED", object))}
}

func (f *form) frame(typ string, object []byte) []byte {
	if !f.protobuf {
		return fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", typ, object)
	}
	event := testkit.Value((&metav1.WatchEvent{Type: typ, Object: runtime.RawExtension{Raw: object}}).Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}

func (f *form) encode(o runtime.Object) []byte {
	if f.protobuf {
		return testkit.Value(runtime.Encode(protobuf.NewSerializer(nil, nil), o))
	}
	return testkit.Value(json.Marshal(o))
}
