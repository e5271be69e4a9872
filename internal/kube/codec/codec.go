// Package codec decodes bodies into a Go type. It knows the cheapest
// representation in which to ask for them, and the least that must be kept of them.
package codec

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// Codec decodes bodies as T.
type Codec[T any] struct{ decoder }

// decoder is a [Codec] for a type that is known only at run time.
type decoder struct {
	// Media lists the representations that it can decode, best first.
	Media []api.Media

	// Type is set if T is from k8s.io/api.
	Type discovery.Type

	// Form is equal for two codecs if each can decode the other's bodies.
	Form string

	json  jsonDecoder
	plan  *plan         // nil unless it can decode protobuf
	shape func() *shape // made when it is first needed, which is only to keep bodies
}

// message is what the generated protobuf code gives a type.
type message interface {
	unmarshaler
	Marshal() ([]byte, error)
	GetObjectKind() schema.ObjectKind
}

// For returns the codec for T.
func For[T any]() (Codec[T], error) {
	d, err := decoderFor(reflect.TypeFor[T]())
	return Codec[T]{d}, err
}

func decoderFor(t reflect.Type) (decoder, error) {
	d := decoder{Media: []api.Media{api.JSON}, Form: "json", json: jsonDecoderFor(t)}
	d.shape = sync.OnceValue(func() *shape { return shapes{}.of(t) })
	switch reflect.New(t).Interface().(type) {
	case *metav1.PartialObjectMetadata:
		d.Media, d.Form, d.plan = api.AnyMetadata, "metadata", plans{}.of(t)
		return d, nil
	case json.Unmarshaler:
		return d, nil
	case message:
		// Any other type may have the methods from a field, or fields that they do not know.
		if rest, ok := strings.CutPrefix(t.PkgPath(), "k8s.io/api/"); ok {
			folder, version, _ := strings.Cut(rest, "/")
			d.Media, d.Form, d.plan = []api.Media{api.Protobuf, api.JSON}, "protobuf "+version, plans{}.of(t)
			d.Type = discovery.Type{Package: folder, Version: version, Kind: t.Name()}
			return d, nil
		}
	}
	switch {
	case t.Kind() == reflect.Pointer:
		return decoder{}, fmt.Errorf("the type argument %v is a pointer: use %v", t, t.Elem())
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Map, t.Kind() == reflect.Interface && t.NumMethod() == 0:
		return d, nil
	}
	return decoder{}, fmt.Errorf("the type argument %v cannot hold an object: use a struct or json.RawMessage", t)
}

// Decode returns an object that shares no memory with body, unless it is [Lent].
func (c Codec[T]) Decode(body []byte, r api.Resource) (*T, error) {
	if c.Type.Kind != "" {
		keepHeadroom(len(body))
	}
	object := new(T)
	if err := c.decode(object, body, r); err != nil {
		return nil, err
	}
	return object, nil
}

// decode takes a pointer to the decoder's type.
func (d decoder) decode(object any, body []byte, r api.Resource) (err error) {
	if d.Form != "json" {
		m := object.(message) // decoderFor has checked it.
		if wire.BodyFormat(body) == wire.Protobuf {
			err = d.plan.unmarshal(body, m)
		} else {
			err = d.json.unmarshal(body, object)
		}
		m.GetObjectKind().SetGroupVersionKind(r.GroupVersion().WithKind(r.Kind))
		return err
	}
	if wire.BodyFormat(body) != wire.JSON {
		return errors.New("the server sent protobuf where JSON was asked for")
	}
	switch object := object.(type) {
	case *stdjson.RawMessage:
		*object = bytes.Clone(body)
	case *Lent:
		*object = body
	case *unstructured.Unstructured:
		if object.UnmarshalJSON(body) != nil { // The error would quote the body.
			return errors.New("the object has no kind, or has a number or a depth that an Unstructured cannot hold")
		}
	default:
		return d.json.unmarshal(body, object)
	}
	return nil
}

// Identity returns an object with nothing but its type and identity.
func (c Codec[T]) Identity(o *wire.Object, r api.Resource) *T {
	type metadata struct {
		Name            string `json:"name"`
		Namespace       string `json:"namespace,omitempty"`
		UID             string `json:"uid,omitempty"`
		ResourceVersion string `json:"resourceVersion"`
	}
	body, _ := json.Marshal(struct { // Strings always encode, with these options.
		APIVersion string   `json:"apiVersion"`
		Kind       string   `json:"kind"`
		Metadata   metadata `json:"metadata"`
	}{
		r.GroupVersion().String(), r.Kind,
		metadata{string(o.Name), string(o.Namespace), string(o.UID), string(o.ResourceVersion)},
	}, jsontext.AllowInvalidUTF8(true))
	object := new(T)
	_ = c.decode(object, body, r) // T keeps as much of it as it can hold.
	return object
}
