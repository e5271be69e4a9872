package rig

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// Kind is a resource that a [Writer] can fill. Each write to it must be one
// change, which rules out Pods: deleting one is two.
type Kind struct {
	Resource      schema.GroupVersionResource
	Name          string
	ClusterScoped bool
	Uncached      bool // the server has no watch cache for it

	// Required gives the fields that a valid object needs beside its metadata.
	Required func(namespace string) map[string]any

	// Numbered, if set, gives fields that show the number of an object's last write, counted from 0.
	Numbered func(name string, write int) map[string]any

	// Related are the other resources that a client must be allowed to watch.
	Related []schema.GroupResource
}

// The server handles each of these in its own way.
var (
	ConfigMaps = Kind{Resource: corev1.SchemeGroupVersion.WithResource("configmaps"), Name: "ConfigMap"}

	ClusterRoles = Kind{Resource: rbacv1.SchemeGroupVersion.WithResource("clusterroles"), Name: "ClusterRole", ClusterScoped: true}

	Events = Kind{
		Resource: corev1.SchemeGroupVersion.WithResource("events"),
		Name:     "Event",
		Uncached: true,
		Required: func(namespace string) map[string]any {
			return map[string]any{"involvedObject": map[string]any{"namespace": namespace}}
		},
	}
)

// Ingresses is for programs that show nothing of an object but its host. All name the Service "backend".
var Ingresses = Kind{
	Resource: networkingv1.SchemeGroupVersion.WithResource("ingresses"),
	Name:     "Ingress",
	Related:  []schema.GroupResource{corev1.Resource("services"), corev1.Resource("secrets"), discoveryv1.Resource("endpointslices")},
	Numbered: func(name string, write int) (fields map[string]any) {
		const spec = `{"spec": {"rules": [{"host": "%s.write-%d.test", "http": {"paths": [
			{"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "backend", "port": {"number": 80}}}}]}}]}}`
		_ = json.Unmarshal(fmt.Appendf(nil, spec, name, write), &fields) // It is valid.
		return fields
	},
}

// Custom is the kind that a CRD defines.
func Custom(crd controlplane.CRD) Kind {
	return Kind{Resource: crd.Resource(), Name: crd.Kind, ClusterScoped: crd.ClusterScoped}
}

// Target is the objects of one test: those of a kind in a namespace, or with
// some labels.
type Target struct {
	Kind      Kind
	Namespace string
	Labels    labels.Set
}

// NewTarget reserves an empty selection that no other test writes to.
func NewTarget(tb testing.TB, plane *controlplane.ControlPlane, kind Kind) Target {
	tb.Helper()
	unique := plane.Namespace(tb)
	if kind.ClusterScoped {
		return Target{Kind: kind, Labels: labels.Set{"test": unique}}
	}
	return Target{Kind: kind, Namespace: unique}
}

// Options selects the target, and leaves the rest at the defaults.
func Options[T any](t Target) steadywatch.Options[T] {
	return steadywatch.Options[T]{
		Resources:     []string{t.Kind.Resource.GroupResource().String()},
		Namespaces:    []string{t.Namespace},
		LabelSelector: t.Labels.String(),
	}
}

// Path is that of the target's collection, which must have a namespace.
func (t Target) Path() string {
	return path.Join(api.GroupVersionPath(t.Kind.Resource.GroupVersion()), "namespaces", t.Namespace, t.Kind.Resource.Resource)
}

// objectName keeps apart the objects of tests that no namespace does.
func (t Target) objectName(name string) string {
	if t.Kind.ClusterScoped {
		return t.Labels["test"] + "-" + name
	}
	return name
}

func (t Target) object(name string, fields map[string]any) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{}}
	if t.Kind.Required != nil {
		maps.Copy(object.Object, t.Kind.Required(t.Namespace))
	}
	maps.Copy(object.Object, fields)
	object.SetGroupVersionKind(t.Kind.Resource.GroupVersion().WithKind(t.Kind.Name))
	object.SetName(t.objectName(name))
	object.SetLabels(t.Labels)
	return object
}
