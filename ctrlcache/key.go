package ctrlcache

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// key names an informer. As in the stock cache, each form of a kind has its own.
type key struct {
	kind schema.GroupVersionKind
	form form
}

type form int

const (
	typedForm form = iota
	unstructuredForm
	metadataForm
)

func keyOf(obj runtime.Object, scheme *runtime.Scheme) (key, error) {
	kind, err := apiutil.GVKForObject(obj, scheme)
	return key{kind, formOf(obj)}, err
}

func keyOfItems(list client.ObjectList, scheme *runtime.Scheme) (key, error) {
	k, err := keyOf(list, scheme)
	k.kind.Kind = strings.TrimSuffix(k.kind.Kind, "List")
	return k, err
}

func formOf(obj runtime.Object) form {
	switch obj.(type) {
	case runtime.Unstructured:
		return unstructuredForm
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return metadataForm
	}
	return typedForm
}

// newObject returns an empty object that has this key.
func (k key) newObject(scheme *runtime.Scheme) (obj client.Object, _ error) {
	switch k.form {
	case unstructuredForm:
		obj = new(unstructured.Unstructured)
	case metadataForm:
		obj = new(metav1.PartialObjectMetadata)
	case typedForm:
		made, err := scheme.New(k.kind)
		if err != nil {
			return nil, err
		}
		if obj, _ = made.(client.Object); obj == nil {
			return nil, fmt.Errorf("%T cannot be cached: it has no object metadata", made)
		}
	}
	obj.GetObjectKind().SetGroupVersionKind(k.kind)
	return obj, nil
}
