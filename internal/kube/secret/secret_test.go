package secret_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/kube/secret"
)

func TestOmitKeepsAllButTheValues(t *testing.T) {
	with := func(value string) *corev1.Secret {
		return &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name: "login", Generation: 3, Labels: map[string]string{"team": "a"}, Finalizers: []string{"keep"},
				Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: value, "kapp.k14s.io/original": value},
			},
			Type: corev1.SecretTypeOpaque, Immutable: new(true),
			Data: map[string][]byte{"password": []byte(value), "": []byte(value)}, StringData: map[string]string{"user": value},
		}
	}
	for name, test := range map[string]struct {
		encode func(*corev1.Secret) ([]byte, error)
		decode func(*corev1.Secret, []byte) error
	}{
		"protobuf": {(*corev1.Secret).Marshal, (*corev1.Secret).Unmarshal},
		"json": {
			func(s *corev1.Secret) ([]byte, error) { return json.Marshal(s) },
			func(s *corev1.Secret, body []byte) error { return json.Unmarshal(body, s) },
		},
	} {
		body, err := test.encode(with("hunter2"))
		if err != nil {
			t.Fatal(err)
		}
		got := new(corev1.Secret)
		if err := test.decode(got, secret.Omit(body)); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if diff := cmp.Diff(with(""), got, cmp.Comparer(bytes.Equal)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestOmitHandlesUnexpectedShapes(t *testing.T) {
	for body, want := range map[string]string{
		`{"d\u0061ta" : { "a" : "x" }, "data":{"b":"x"}}`: `{"data":{"a":null},"data":{"b":null}}`,
		`{"data":["x"],"spec":{"a":{"b":"x"}},"n":1}`:     `{"data":null,"spec":{"a":null},"n":null}`,
		`{"metadata":{"name":"a","annotations":"x"}}`:     `{"metadata":{"name":"a","annotations":null}}`,
		`{"metadata":"x"}`: `{"metadata":null}`,
		`{"data":{"a":"x"`: ``,
		"\x12\x09x":        ``,
		"\x32\x01x":        ``,
	} {
		if got := string(secret.Omit([]byte(body))); got != want {
			t.Errorf("Omit(%q) = %q, want %q", body, got, want)
		}
	}
}
