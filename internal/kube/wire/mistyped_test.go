package wire

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// checkMistyped holds a list of one object, and then a good one, to apimachinery's decoder.
func checkMistyped(t *testing.T, list []byte, f Format, decode func([]byte) (corev1.ConfigMapList, error)) {
	t.Helper()
	var found []bool
	testkit.Value(ReadList(bytes.NewReader(list), f, configMaps, func(o *Object) error {
		found = append(found, o.Mistyped())
		return nil
	}))
	_, err := decode(list)
	testkit.Equal(t, found, []bool{err != nil, false}, string(list))
	mended := testkit.Value(decode(DropMistypedInList(list, f)))
	for _, item := range mended.Items {
		testkit.Equal(t, item.Name+" "+item.ResourceVersion+" "+item.Data["k"], "a 7 v")
	}
	testkit.Equal(t, len(mended.Items), 2)
}

func TestEachMistypedMemberOfTheMetadataIsDropped(t *testing.T) {
	const good = `{"metadata":{"name":"a","resourceVersion":"7"},"data":{"k":"v"}}`
	for _, name := range []string{
		"generateName", "selfLink", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
		"labels", "annotations", "ownerReferences", "finalizers", "managedFields", "unknown",
	} {
		for _, value := range []string{`null`, `true`, `-1`, `"2000-01-01T00:00:00Z"`, `{}`, `[]`} {
			item := `{"metadata": {"name":"a", "` + name + `": ` + value + `, "resourceVersion":"7"},"data":{"k":"v"}}`
			list := `{"kind":"ConfigMapList","apiVersion":"v1","items":[ ` + item + " ,\n" + good + `],"metadata":{}}`
			checkMistyped(t, []byte(list), JSON, func(data []byte) (l corev1.ConfigMapList, _ error) { return l, kjson.Unmarshal(data, &l) })
		}
	}
}

func TestAMistypedMemberIsDroppedFromOddMetadata(t *testing.T) {
	const identity = `"name":"a","resourceVersion":"7"`
	for body, want := range map[string]string{
		`{"metadata":{"labels":1},"metadata":{` + identity + `,"generation":""}}`: `{"metadata":{},"metadata":{` + identity + `}}`,
		`{"metadata":{"labels":{"a":"<"},"selfLink":1,"labels":{"b":""}}}`:        `{"metadata":{"labels":{"a":"<"},"labels":{"b":""}}}`,
		`{ "m\u0065tadata" : { "l\u0061bels" : [ ] , "name" : "a" } }`:            `{ "m\u0065tadata" : {"name" : "a"} }`,
	} {
		testkit.Equal(t, string(DropMistyped([]byte(body))), want)
	}
}

func TestEachMistypedFieldOfTheMetadataIsDropped(t *testing.T) {
	field := func(number protowire.Number, content ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(content...))
	}
	identity := testkit.Value((&metav1.ObjectMeta{Name: "a", ResourceVersion: "7"}).Marshal())
	item := func(more []byte) []byte {
		return field(listItems, field(metadataField, identity, more), field(2, field(1, []byte("k")), field(2, []byte("v"))))
	}
	for _, number := range []protowire.Number{2, 4, 7, 8, 9, 10, 11, 12, 13, 14, 17, 18} {
		for _, more := range [][]byte{field(number), append(protowire.AppendTag(nil, number, protowire.VarintType), 1)} {
			wrapper := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}, Raw: slices.Concat(item(more), item(nil))}
			checkMistyped(t, append([]byte(magic), testkit.Value(wrapper.Marshal())...), Protobuf, func(data []byte) (l corev1.ConfigMapList, _ error) {
				return l, l.Unmarshal(testkit.Value(unwrap(data)).Body)
			})
		}
	}
}

func TestASoundObjectIsLeftAsItIs(t *testing.T) {
	for name, body := range map[string]string{
		"JSON":               `{"metadata": {"name":"a", "annotations":{"url":"/?a&b"}}}`,
		"an external metric": "\x0a\x09queue_len", // Its first field is a string, which reads as a message.
	} {
		o := Object{Body: []byte(body)}
		testkit.Equal(t, o.Mistyped(), false, name)
		testkit.Equal(t, string(DropMistyped(o.Body)), body, name)
	}
}

func FuzzDropMistyped(f *testing.F) {
	f.Add([]byte(`{"metadata":{"name":"<a>","generation":"x","labels":{"a":1}},"spec":{"metadata":{"generation":"x"}}}`))
	f.Add([]byte(`{"metadata":[1]}`))
	f.Add([]byte("\x0a\x05\x0a\x01a\x3a\x00"))
	f.Fuzz(func(t *testing.T, body []byte) {
		mended := DropMistyped(body)
		if json.Valid(body) && BodyFormat(body) == JSON && !json.Valid(mended) {
			t.Errorf("got %s", mended)
		}
		if again := DropMistyped(mended); !bytes.Equal(again, mended) {
			t.Errorf("got %q, and then %q", mended, again)
		}
	})
}
