// Package sample makes up objects for benchmarks and differential tests. They differ in
// size, shape and text, since a processor learns the branches of a single object.
package sample

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// Object is what all kinds have in common.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Kind makes the object of a seed, as it is before or after a change. That alters
// its spec, or its data, and leaves most of it as it was.
type Kind func(seed uint64, changed bool) Object

// What every object has.
const (
	Namespace = "shop"
	NameLabel = "app.kubernetes.io/name" // except a Lease
	IPPrefix  = "10."                    // of status.podIP, in a Pod or a Widget
)

// JSON returns the objects of the first n seeds.
func (k Kind) JSON(n int, changed bool) []json.RawMessage {
	bodies := make([]json.RawMessage, n)
	for i := range bodies {
		bodies[i] = testkit.Value(json.Marshal(k(uint64(i), changed)))
	}
	return bodies
}

type source struct{ *rand.Rand }

func newSource(seed uint64) source { return source{rand.New(rand.NewPCG(seed, 0))} }

func (s source) between(least, most int) int { return least + s.IntN(most-least+1) }
func (s source) oneIn(n int) bool            { return s.IntN(n) == 0 }

func pick[T any](s source, choices ...T) T { return choices[s.IntN(len(choices))] }

// several returns between least and most results of next.
func several[T any](s source, least, most int, next func() T) (all []T) {
	for range s.between(least, most) {
		all = append(all, next())
	}
	return all
}

func (s source) text(alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[s.IntN(len(alphabet))]
	}
	return string(text)
}

func (s source) word() string          { return s.text("abcdefghijklmnopqrstuvwxyz", s.between(4, 12)) }
func (s source) hex(length int) string { return s.text("0123456789abcdef", length) }

func (s source) words(least, most int, separator string) string {
	return strings.Join(several(s, least, most, s.word), separator)
}

// prose is mostly plain, and sometimes has what JSON must escape, or is not ASCII.
func (s source) prose() string {
	return s.words(1, 8, pick(s, " ", " ", " ", "/", ", ", "\n", `" "`, " && ", " – "))
}

func (s source) uid() types.UID {
	return types.UID(strings.Join([]string{s.hex(8), s.hex(4), s.hex(4), s.hex(4), s.hex(12)}, "-"))
}

func (s source) ip() string {
	return fmt.Sprintf("%s%d.%d.%d", IPPrefix, s.IntN(256), s.IntN(256), s.between(1, 254))
}

func (s source) time() metav1.Time {
	return metav1.NewTime(time.Date(2026, 1, 1, 0, 0, s.IntN(3e7), 0, time.UTC))
}

func (s source) identity() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: s.words(1, 3, "-"), Namespace: Namespace, UID: s.uid(),
		ResourceVersion: fmt.Sprint(s.between(1e6, 1e9)), CreationTimestamp: s.time(),
	}
}

func (s source) metadata() metav1.ObjectMeta {
	meta := s.identity()
	meta.Labels, meta.Annotations = map[string]string{NameLabel: s.word()}, map[string]string{}
	for range s.IntN(7) {
		meta.Labels[pick(s, "", "example.com/")+s.word()] = s.word()
	}
	for range s.IntN(5) {
		meta.Annotations["example.com/"+s.word()] = pick(s, s.prose(), s.hex(64), fmt.Sprintf(`{%q:%d}`, s.word(), s.IntN(100)))
	}
	return meta
}

// managed returns the entry of a manager that wrote those members of an object.
func (s source) managed(o Object, manager string, members ...string) metav1.ManagedFieldsEntry {
	whole, owned := testkit.Value(runtime.DefaultUnstructuredConverter.ToUnstructured(o)), map[string]any{}
	for _, member := range members {
		owned["f:"+member] = fieldSet(whole[member])
	}
	entry := metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, Time: new(s.time()),
		APIVersion: o.GetObjectKind().GroupVersionKind().GroupVersion().String(), FieldsType: "FieldsV1", FieldsV1: new(metav1.FieldsV1),
	}
	if err := entry.FieldsV1.UnmarshalJSON(testkit.Value(json.Marshal(owned))); err != nil {
		panic(err)
	}
	return entry
}

// fieldSet names the fields of decoded JSON. The items of a list count if they have a key.
func fieldSet(value any) map[string]any {
	set := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			set["f:"+name] = fieldSet(member)
		}
	case []any:
		for _, item := range value {
			members, _ := item.(map[string]any)
			for _, key := range []string{"name", "type"} {
				if id, ok := members[key].(string); ok && members["containerID"] == nil && members["projected"] == nil {
					set["."], set[fmt.Sprintf("k:{%q:%q}", key, id)] = struct{}{}, fieldSet(item)
				}
			}
		}
	}
	return set
}
