package steadywatchtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// identify returns a copy of a user's object, with its kind set, and its resource.
func (s *Server) identify(object any) (r simapi.Resource, _ *unstructured.Unstructured, _ error) {
	v := reflect.Indirect(reflect.ValueOf(object))
	if !v.IsValid() {
		return r, nil, errors.New("the object is nil")
	}
	pointer := reflect.New(v.Type()) // Unstructured, for one, has its MarshalJSON only there.
	pointer.Elem().Set(v)
	text, err := json.Marshal(pointer.Interface())
	if err != nil {
		return r, nil, err
	}
	u := new(unstructured.Unstructured)
	if kubejson.Unmarshal(text, &u.Object) != nil {
		return r, nil, errors.New("its JSON is not an object: pass the items of a slice one by one, and JSON text as a json.RawMessage")
	}
	kind := u.GroupVersionKind()
	if kind.Kind == "" || kind.Version == "" {
		if kind, err = s.kindOf(pointer); err != nil {
			return r, nil, err
		}
		u.SetGroupVersionKind(kind)
	}
	r, served := s.served[kind.GroupKind()]
	switch {
	case !served:
		return r, nil, fmt.Errorf("the server has no kind %s in %s: call Install first", kind.Kind, kind.GroupVersion())
	case r.Version != kind.Version:
		return r, nil, fmt.Errorf("the server has %s at %s, not %s: Install chooses the version", r.Kind, r.Version, kind.Version)
	}
	return r, u, checkName(r, u)
}

// kindOf finds the kind from the Go type alone.
func (s *Server) kindOf(pointer reflect.Value) (schema.GroupVersionKind, error) {
	if o, ok := pointer.Interface().(runtime.Object); ok {
		if kinds, _, err := builtInTypes.ObjectKinds(o); err == nil {
			return kinds[0], nil
		}
	}
	var kinds []schema.GroupVersionKind
	for _, r := range s.served {
		if r.Scheme == nil && strings.EqualFold(r.Kind, pointer.Elem().Type().Name()) {
			kinds = append(kinds, r.GVK())
		}
	}
	switch len(kinds) {
	case 0:
		return schema.GroupVersionKind{}, errors.New("its kind is unknown: set apiVersion and kind, or Install a kind that has the name of its type")
	case 1:
		return kinds[0], nil
	}
	return schema.GroupVersionKind{}, fmt.Errorf("%d groups have the kind %s: set apiVersion and kind", len(kinds), kinds[0].Kind)
}

func checkName(r simapi.Resource, u *unstructured.Unstructured) error {
	name, namespace := u.GetName(), u.GetNamespace()
	faults := rest.IsValidPathSegmentName(name)
	switch {
	case name == "":
		return fmt.Errorf("the %s has no metadata.name", r.Kind)
	case r.ClusterScoped && namespace != "":
		return fmt.Errorf("%s %q has the namespace %q, but its kind is cluster-scoped", r.Kind, name, namespace)
	case !r.ClusterScoped && namespace == "":
		return fmt.Errorf("%s %q has no metadata.namespace, but its kind is namespaced", r.Kind, name)
	case !r.ClusterScoped:
		faults = slices.Concat(faults, validation.ValidateNamespaceName(namespace, false))
	}
	if len(faults) > 0 {
		return fmt.Errorf("%s %q in %q has an invalid name or namespace: %s", r.Kind, name, namespace, strings.Join(faults, "; "))
	}
	return nil
}

// normalize gives an object the form in which a server would store it. It fails for what
// the kind's Go type cannot hold. Of a custom resource, only the metadata has such a type.
func normalize(r simapi.Resource, u *unstructured.Unstructured) error {
	convert := runtime.DefaultUnstructuredConverter
	if r.Scheme == nil {
		return convert.FromUnstructuredWithValidation(map[string]any{"metadata": u.Object["metadata"]}, new(metav1.PartialObjectMetadata), true)
	}
	typed, err := r.Scheme.New(r.GVK())
	if err != nil {
		return err
	}
	if err := convert.FromUnstructuredWithValidation(u.Object, typed, true); err != nil {
		return fmt.Errorf("%q is no valid %s: %w", u.GetName(), r.Kind, err)
	}
	switch o := typed.(type) {
	case *corev1.Namespace:
		metav1.SetMetaDataLabel(&o.ObjectMeta, corev1.LabelMetadataName, o.Name)
	case *corev1.Secret:
		if o.Data == nil {
			o.Data = map[string][]byte{}
		}
		for key, value := range o.StringData {
			o.Data[key] = []byte(value)
		}
		o.StringData = nil
	}
	u.Object, err = convert.ToUnstructured(typed)
	return err
}
