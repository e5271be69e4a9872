package codec

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

var pods = api.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("pods"), Kind: "Pod"}

func codecFor[T any](tb testing.TB) Codec[T] {
	tb.Helper()
	c, err := For[T]()
	if err != nil {
		tb.Fatal(err)
	}
	return c
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"metadata":{"name":"a","Name":"b","labels":{"a":"\ud83d","b":null},"creationTimestamp":"2020-01-01T00:00:00Z","managedFields":[{"fieldsV1":{"f:a":{}}}]},` +
		`"spec":{"priority":1,"hostNetwork":true,"containers":[{"resources":{"limits":{"cpu":"1"}},"livenessProbe":{"httpGet":{"port":80}}},null]}}`))
	f.Add([]byte(`{"kind":"Other","spec":{"priority":1.0,"containers":[{"name":"a"}],"containers":[{"image":"b"}]},"spec":null}`))
	f.Add([]byte("\x0a\x03\x0a\x01a"))
	typed := codecFor[corev1.Pod](f)
	f.Fuzz(func(t *testing.T, body []byte) {
		body = bytes.Clone(body)
		want := new(corev1.Pod)
		var wantErr error
		if wire.BodyFormat(body) == wire.JSON {
			wantErr = kjson.Unmarshal(body, want)
		} else {
			wantErr = want.Unmarshal(body)
		}
		want.TypeMeta = pods.TypeMeta()
		got, err := typed.Decode(body, pods)
		if (err == nil) != (wantErr == nil) {
			t.Fatalf("got %v, and apimachinery %v", err, wantErr)
		}
		if clear(body); err == nil && !equality.Semantic.DeepEqual(got, want) { // It shares no memory.
			t.Fatalf("(-apimachinery +codec):\n%s", cmp.Diff(want, got))
		}
	})
}

func FuzzIdentity(f *testing.F) {
	f.Add("shop", "a\"\xff<", "u", "7")
	raw := codecFor[json.RawMessage](f)
	f.Fuzz(func(t *testing.T, namespace, name, uid, version string) {
		body := raw.Identity(&wire.Object{Namespace: []byte(namespace), Name: []byte(name), UID: []byte(uid), ResourceVersion: []byte(version)}, pods)
		var u unstructured.Unstructured
		err := u.UnmarshalJSON(*body)
		want := []string{"v1", "Pod", namespace, name, uid, version}
		for i := range want {
			want[i] = string([]rune(want[i]))
		}
		if diff := cmp.Diff(want, []string{u.GetAPIVersion(), u.GetKind(), u.GetNamespace(), u.GetName(), string(u.GetUID()), u.GetResourceVersion()}); err != nil || diff != "" {
			t.Fatalf("%v (-want +got):\n%s", err, diff)
		}
	})
}

func TestAnErrorNeverQuotesTheBody(t *testing.T) {
	const body = `{"kind":"","spec":{"priority":"hunter2"}}`
	_, looseErr := codecFor[unstructured.Unstructured](t).Decode([]byte(body), pods)
	_, typedErr := codecFor[corev1.Pod](t).Decode([]byte(body), pods)
	for _, err := range []error{looseErr, typedErr} {
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnErrorNamesTheFieldWhicheverDecoderRan(t *testing.T) {
	long := strings.Repeat("k", 20_000)
	for _, c := range []struct {
		field     reflect.Type
		tag, body string
		want      string
	}{
		{reflect.TypeFor[metav1.Time](), "a", `{"a":"hunter2"}`, "the value at /a does not fit v1.Time"},
		{reflect.TypeFor[map[string]int](), "a", `{"a":{"` + long + `":"hunter2"}}`, "the value at /a/kkk"},
		{reflect.TypeFor[int](), "a,", `{"a":"hunter2"}`, "the value of a does not fit int"},
		{reflect.TypeFor[metav1.Time](), "a,", `{"a":"hunter2"}`, "a value or a depth"},
		{reflect.TypeFor[int](), "a,string", `{"a":"hunter2"}`, "a value or a depth"},
	} {
		typ := holding(c.field, c.tag)
		err := jsonDecoderFor(typ).unmarshal([]byte(c.body), reflect.New(typ).Interface())
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") || len(err.Error()) > 1000 {
			t.Errorf("%v: got %.200v, want %q", typ, err, c.want)
		}
	}
}
