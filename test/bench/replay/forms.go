package replay

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/bench/load"
)

// Where a copy gets its own digits.
const (
	nameMark    = "7777777"
	uidMark     = "8888888"
	versionMark = "999999999"
)

// ReadPod reads the Pod that a [Server] makes copies of.
func ReadPod(path string) (pod corev1.Pod, _ error) {
	text, err := os.ReadFile(path)
	err = errors.Join(err, json.Unmarshal(text, &pod))
	return pod, err
}

// template is an encoded object with three numbers to fill in.
type template struct {
	bytes              []byte
	name, uid, version int
}

func newTemplate(b []byte) template {
	return template{b, bytes.Index(b, []byte(nameMark)), bytes.Index(b, []byte(uidMark)), bytes.Index(b, []byte(versionMark))}
}

func (s template) append(b []byte, object, change int) []byte {
	start := len(b)
	b = append(b, s.bytes...)
	var scratch [16]byte
	digits := strconv.AppendInt(scratch[:0], int64(10_000_000+object), 10)[1:]
	copy(b[start+s.name:], digits)
	copy(b[start+s.uid:], digits)
	copy(b[start+s.version:], strconv.AppendInt(scratch[:0], int64(load.Base+change), 10))
	return b
}

// form is one resource in one representation, encoded by apimachinery.
type form struct {
	typ                   metav1.TypeMeta
	protobuf              bool
	item, added, modified template
}

type formKey struct {
	resource           string
	protobuf, metadata bool
}

func newForms(pod corev1.Pod) map[formKey]*form {
	pod.Name, pod.UID, pod.ResourceVersion = "orders-6d8f7c9b54-"+nameMark, "b81e4d07-2c93-4a6f-8e15-7f0d3"+uidMark, versionMark
	partial := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}, ObjectMeta: pod.ObjectMeta}
	bare := pod.DeepCopy()
	bare.TypeMeta = metav1.TypeMeta{}

	// A custom resource has its keys in order, and its type in every list item.
	widgetType := metav1.TypeMeta{APIVersion: "example.com/v1", Kind: "Widget"}
	widget := testkit.Value(runtime.DefaultUnstructuredConverter.ToUnstructured(&pod))
	widget["apiVersion"], widget["kind"] = widgetType.APIVersion, widgetType.Kind

	return map[formKey]*form{
		{"pods", false, false}:    newForm(pod.TypeMeta, testkit.Value(json.Marshal(bare)), testkit.Value(json.Marshal(pod))),
		{"pods", true, false}:     newForm(pod.TypeMeta, testkit.Value(pod.Marshal()), wrap(&pod)),
		{"pods", false, true}:     newForm(partial.TypeMeta, testkit.Value(json.Marshal(partial)), testkit.Value(json.Marshal(partial))),
		{"pods", true, true}:      newForm(partial.TypeMeta, testkit.Value(partial.Marshal()), wrap(partial)),
		{"widgets", false, false}: newForm(widgetType, testkit.Value(json.Marshal(widget)), testkit.Value(json.Marshal(widget))),
	}
}

func newForm(typ metav1.TypeMeta, item, object []byte) *form {
	f := &form{typ: typ, protobuf: object[0] != '{', item: newTemplate(item)}
	f.added, f.modified = newTemplate(f.frame("ADDED", object)), newTemplate(f.frame("MODIFIED", object))
	return f
}

func (f *form) frame(typ string, object []byte) []byte {
	e := metav1.WatchEvent{Type: typ, Object: runtime.RawExtension{Raw: object}}
	if !f.protobuf {
		return append(testkit.Value(json.Marshal(e)), '\n')
	}
	message := testkit.Value(e.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func (f *form) encode(o runtime.Object) []byte {
	if f.protobuf {
		return wrap(o)
	}
	return testkit.Value(json.Marshal(o))
}

func wrap(o runtime.Object) []byte {
	return testkit.Value(runtime.Encode(protobuf.NewSerializer(nil, nil), o))
}
