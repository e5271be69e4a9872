package sample

import (
	"encoding/binary"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// Lease has about 300 bytes of JSON. The change gives it to another holder, for 40 s and not 15.
func Lease(seed uint64, changed bool) Object {
	s := newSource(seed)
	lease := &coordinationv1.Lease{
		TypeMeta: metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"}, ObjectMeta: s.identity(),
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new(s.word()), LeaseDurationSeconds: new(int32(15))},
	}
	if changed {
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(s.word()), new(int32(40))
	}
	return lease
}

// Secret has 1 MiB of JSON, in up to 30 values. The change adds the key "next".
func Secret(seed uint64, changed bool) Object {
	s := newSource(seed)
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: s.metadata(),
		Type: corev1.SecretTypeOpaque, Data: map[string][]byte{},
	}
	keys := pick(s, 1, 3, 30)
	for range keys {
		var value []byte
		for len(value) < 1<<20*3/4/keys {
			value = binary.LittleEndian.AppendUint64(value, s.Uint64())
		}
		secret.Data[s.words(1, 2, ".")] = value
	}
	secret.ManagedFields = []metav1.ManagedFieldsEntry{s.managed(secret, s.word(), "metadata", "data", "type")}
	if changed {
		secret.Data["next"] = []byte(s.hex(32))
	}
	return secret
}

// Widget is a custom resource whose spec is a tree, 10 to 30 levels deep, of all of JSON's
// types. The change is to its deepest value, and it is no longer ready.
func Widget(seed uint64, changed bool) Object {
	s := newSource(seed)
	deepest, ready := map[string]any{"replicas": int64(1)}, map[string]any{"type": "Ready", "status": "True", "message": s.prose()}
	spec := deepest
	for range s.between(10, 30) {
		level := s.members(2)
		level[s.word()] = pick[any](s, spec, spec, []any{s.members(1), spec})
		spec = level
	}
	widget := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget", "spec": spec,
		"metadata": testkit.Value(runtime.DefaultUnstructuredConverter.ToUnstructured(new(s.metadata()))),
		"status":   map[string]any{"phase": "Running", "podIP": s.ip(), "conditions": []any{ready}, "observed": s.members(2)},
	}}
	widget.SetManagedFields([]metav1.ManagedFieldsEntry{s.managed(widget, s.word(), "metadata", "spec"), s.managed(widget, s.word(), "status")})
	if changed {
		deepest["replicas"], ready["status"] = int64(2), "False"
	}
	return widget
}

// members returns a JSON object that has up to so many levels below it.
func (s source) members(levels int) map[string]any {
	members := map[string]any{}
	for range s.between(1, 5) {
		members[s.word()] = s.value(levels)
	}
	return members
}

func (s source) value(levels int) any {
	switch {
	case levels > 0 && s.oneIn(4):
		return s.members(levels - 1)
	case levels > 0 && s.oneIn(5):
		return several(s, 1, 4, func() any { return s.value(levels - 1) })
	}
	return pick[any](s, s.word(), s.word(), s.prose(), s.Int64N(1e4), s.Int64N(1e12), float64(s.IntN(1e4))/64+0.01, s.oneIn(2), s.time().Format(time.RFC3339))
}
