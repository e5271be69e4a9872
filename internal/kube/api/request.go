package api

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is a resource as the server serves it.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

// TypeMeta returns the apiVersion and kind of the resource's objects.
func (r Resource) TypeMeta() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: r.Kind}
}

// GroupVersionPath returns the path under which a group version is served.
func GroupVersionPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return path.Join("/api", gv.Version)
	}
	return path.Join("/apis", gv.Group, gv.Version)
}

// Media holds the Accept headers for one representation. The server refuses a
// list, or silently ends a watch, that is sent the other's. See
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/endpoints/handlers/response.go#L418
type Media struct{ List, Watch string }

const (
	plainJSON = runtime.ContentTypeJSON
	protobuf  = runtime.ContentTypeProtobuf
	asItem    = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1,"
	asList    = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,"
)

// The representations. Each falls back on plain JSON, which every server has.
var (
	JSON         = Media{plainJSON, plainJSON}
	Protobuf     = Media{protobuf + "," + plainJSON, protobuf + "," + plainJSON}
	MetadataJSON = Media{plainJSON + asList + plainJSON, plainJSON + asItem + plainJSON}
	Metadata     = Media{protobuf + asList + MetadataJSON.List, protobuf + asItem + MetadataJSON.Watch}
)

// AnyMetadata lists the representations that hold an object's metadata, best first.
var AnyMetadata = []Media{Metadata, MetadataJSON, JSON}

// Request is one GET.
type Request struct {
	Path     string
	Query    url.Values
	RawQuery string // Query as a client has written it, if one has
	Accept   string
	ETag     string      // for If-None-Match
	HTTP1    bool        // avoid HTTP/2
	Header   http.Header // further ones

	// Connection is used if it is still open.
	Connection Connection
}

// Lists reports whether r reads objects, in pages or as a streaming list, and is no
// plain watch.
func (r Request) Lists() bool { return !r.Query.Has("watch") || r.Query.Has("sendInitialEvents") }

// Selection is a set of objects, and how to ask for it.
type Selection struct {
	Resource       Resource
	Namespace      string
	Labels, Fields string

	Media Media
	HTTP1 bool
	Extra Extra
}

// Extra is what a proxy's client has added to its request, which is passed on
// unread.
type Extra struct {
	Query  url.Values
	Header http.Header
}

// Probe narrows the selection to one name, for a request whose objects are of no interest.
// The selectors stay, since the user's rights may depend on them, and so does the user's own name. See
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/endpoints/request/requestinfo.go#L248
func (s Selection) Probe() Selection {
	selector, err := fields.ParseSelector(s.Fields)
	if err != nil {
		return s // The server will say what is wrong.
	}
	if _, named := selector.RequiresExactMatch("metadata.name"); !named {
		s.Fields = strings.TrimPrefix(s.Fields+",metadata.name=steadywatch-probe", ",")
	}
	return s
}

// List asks for a consistent page. A limit of zero means all.
func (s Selection) List(limit int, token string) Request {
	r := s.request(s.Media.List)
	if limit > 0 {
		r.Query.Set("limit", strconv.Itoa(limit))
	}
	if token != "" {
		r.Query.Set("continue", token)
	}
	return r
}

// ListAt asks for the first page of the objects as they were at a version.
func (s Selection) ListAt(limit int, version string) Request {
	return s.listMatching(limit, version, metav1.ResourceVersionMatchExact)
}

// ListNotOlderThan asks the watch cache for a first page, once it has reached a version.
func (s Selection) ListNotOlderThan(limit int, version string) Request {
	return s.listMatching(limit, version, metav1.ResourceVersionMatchNotOlderThan)
}

func (s Selection) listMatching(limit int, version string, match metav1.ResourceVersionMatch) Request {
	r := s.List(limit, "")
	r.Query.Set("resourceVersion", version)
	r.Query.Set("resourceVersionMatch", string(match))
	return r
}

// StreamingList asks for a consistent list in the form of a watch. It has no
// timeout of its own, since that would also cut a long list short. See
// https://github.com/kubernetes/apimachinery/blob/v0.34.0/pkg/apis/meta/v1/types.go#L408
func (s Selection) StreamingList() Request {
	r := s.watch()
	r.Query.Set("sendInitialEvents", "true")
	r.Query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	return r
}

// Watch asks for the changes after a version, for a whole number of seconds.
func (s Selection) Watch(version string, timeout time.Duration) Request {
	r := s.watch()
	r.Query.Set("resourceVersion", version)
	r.Query.Set("timeoutSeconds", strconv.Itoa(int(timeout/time.Second)))
	return r
}

func (s Selection) watch() Request {
	r := s.request(s.Media.Watch)
	r.Query.Set("watch", "true")
	r.Query.Set("allowWatchBookmarks", "true")
	return r
}

func (s Selection) request(accept string) Request {
	p := GroupVersionPath(s.Resource.GroupVersion())
	if s.Namespace != "" {
		p = path.Join(p, "namespaces", s.Namespace)
	}
	query := url.Values{}
	maps.Copy(query, s.Extra.Query)
	if s.Labels != "" {
		query.Set("labelSelector", s.Labels)
	}
	if s.Fields != "" {
		query.Set("fieldSelector", s.Fields)
	}
	return Request{Path: path.Join(p, s.Resource.Resource), Query: query, Accept: accept, HTTP1: s.HTTP1, Header: s.Extra.Header}
}
