package codec

import (
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/sample"
)

func BenchmarkDecode(b *testing.B) {
	type custom[Status any] struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata,omitempty"` //nolint:modernize // Users write it so.
		Spec              corev1.PodSpec              `json:"spec"`
		Status            Status                      `json:"status"`
	}
	type inlined struct {
		corev1.PodStatus `json:",inline,omitempty"` //nolint:modernize // Users write it so.
	}
	type small struct {
		Status struct {
			Phase string `json:"phase"`
		} `json:"status"`
	}
	benchmark[custom[corev1.PodStatus]](b, "custom")
	benchmark[custom[map[string]any]](b, "custom with any")
	benchmark[custom[inlined]](b, "custom with odd tags")
	benchmark[small](b, "one field")
	benchmark[map[string]any](b, "map")
	benchmark[unstructured.Unstructured](b, "unstructured")
}

func BenchmarkDecodeProtobuf(b *testing.B) {
	bodies := make([][]byte, 256)
	for i := range bodies {
		bodies[i] = testkit.Value(sample.Pod(uint64(i), false).(message).Marshal())
	}
	for name, unmarshal := range map[string]func([]byte, unmarshaler) error{
		"codec":     codecFor[corev1.Pod](b).plan.unmarshal,
		"generated": func(body []byte, pod unmarshaler) error { return pod.Unmarshal(body) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := unmarshal(bodies[i%len(bodies)], new(corev1.Pod)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func benchmark[T any](b *testing.B, name string) {
	b.Helper()
	body, err := os.ReadFile("../../../test/testdata/pod.json")
	if err != nil {
		b.Fatal(err)
	}
	c := codecFor[T](b)
	b.Run(name+"/codec", func(b *testing.B) {
		for b.Loop() {
			if _, err := c.Decode(body, pods); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run(name+"/apimachinery", func(b *testing.B) {
		for b.Loop() {
			if err := kjson.Unmarshal(body, new(T)); err != nil {
				b.Fatal(err)
			}
		}
	})
}
