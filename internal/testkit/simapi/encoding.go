package simapi

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"mime"
	"net/http"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	asMetadata     = "PartialObjectMetadata"
	asMetadataList = asMetadata + "List"
)

// scheme knows the types that can travel as protobuf.
var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	must(errors.Join(corev1.AddToScheme(s), appsv1.AddToScheme(s), metav1.AddMetaToScheme(s)))
	return s
}()

// errNoSuchPath is answered in plain text, with no Status.
var errNoSuchPath = errors.New("404 page not found")

// A format is a representation that the client accepts.
type format struct {
	protobuf bool
	as       string // empty for the whole object
}

// negotiate takes the first choice that can be served. Custom resources have no
// protobuf, except for their metadata.
func negotiate(accept string, builtIn bool) (format, error) {
	if accept == "" {
		return format{}, nil
	}
	for choice := range strings.SplitSeq(accept, ",") {
		media, params, err := mime.ParseMediaType(choice)
		as := params["as"]
		switch {
		case err != nil || (as != "" && as != asMetadata && as != asMetadataList):
		case media == runtime.ContentTypeJSON || media == "*/*":
			return format{as: as}, nil
		case media == runtime.ContentTypeProtobuf && (builtIn || as != ""):
			return format{protobuf: true, as: as}, nil
		}
	}
	return format{}, notAcceptable()
}

func notAcceptable() error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusNotAcceptable, Reason: metav1.StatusReasonNotAcceptable,
		Message: "none of the accepted media types can be served",
	}}
}

func (f format) contentType() string {
	if f.protobuf {
		return runtime.ContentTypeProtobuf
	}
	return runtime.ContentTypeJSON
}

func (f format) kind(r Resource) schema.GroupVersionKind {
	if f.as != "" {
		return metav1.SchemeGroupVersion.WithKind(asMetadata)
	}
	return r.GVK()
}

// object converts a body to the type that goes on the wire.
func (f format) object(r Resource, body *unstructured.Unstructured) runtime.Object {
	kind := f.kind(r)
	var o runtime.Object = &unstructured.Unstructured{Object: maps.Clone(body.Object)}
	if typed := r.typed(kind); typed != nil {
		o = typed
		must(runtime.DefaultUnstructuredConverter.FromUnstructured(body.Object, o))
	}
	o.GetObjectKind().SetGroupVersionKind(kind)
	return o
}

// list does as the server does: built-in items have no kind, and a custom list
// has its metadata after the items, with "continue" even when that is empty.
func (f format) list(r Resource, objects []*object, version, next string) runtime.Object {
	kind := f.kind(r)
	kind.Kind += "List"
	var list runtime.Object = &unstructured.UnstructuredList{
		Object: map[string]any{"metadata": map[string]any{"continue": ""}},
	}
	if typed := r.typed(kind); typed != nil {
		list = typed
	}
	items, builtIn := make([]runtime.Object, len(objects)), r.builtIn()
	for i, o := range objects {
		items[i] = f.object(r, o.Unstructured)
		if builtIn && f.as == "" {
			items[i].GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		}
	}
	must(meta.SetList(list, items))
	list.GetObjectKind().SetGroupVersionKind(kind)
	listMeta := value(meta.ListAccessor(list))
	listMeta.SetResourceVersion(version)
	listMeta.SetContinue(next)
	return list
}

func (f format) encode(o runtime.Object) []byte {
	if f.protobuf {
		return value(runtime.Encode(protobuf.NewSerializer(scheme, scheme), o))
	}
	return append(value(json.Marshal(o)), '\n')
}

func (f format) frame(kind watch.EventType, o runtime.Object) []byte {
	e := &metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: f.encode(o)}}
	if !f.protobuf {
		return append(value(json.Marshal(e)), '\n')
	}
	body := value(e.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func (f format) write(w http.ResponseWriter, code int, o runtime.Object) {
	w.Header().Set("Content-Type", f.contentType())
	w.WriteHeader(code)
	_, _ = w.Write(f.encode(o)) // a client that has gone needs no answer
}

func statusOf(err error) *metav1.Status {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		refusal = apierrors.NewInternalError(err)
	}
	status := refusal.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return &status
}

// writeError answers in protobuf if the client prefers that, as the server does.
func writeError(w http.ResponseWriter, req Request, err error) {
	if errors.Is(err, errNoSuchPath) {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	status := statusOf(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	f, _ := negotiate(req.Accept, true) // JSON if all else fails
	f.write(w, int(status.Code), status)
}
