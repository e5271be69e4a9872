package faults

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// A Request is the record of one request. It holds no header and no body. Its
// Query and Faults are shared between copies: do not change them.
type Request struct {
	ID         int       // 1, 2, … in the order of arrival
	Start, End time.Time // End is zero while it is open
	Connection int       // 1, 2, … in the order of arrival; 0 for a refused dial
	Protocol   string    // "HTTP/1.1" or "HTTP/2.0"
	WebSocket  bool      // it is a watch that asked for one

	Verb            Verb
	Path            string
	Query           url.Values // nil for a subresource, where it may hold a command line
	Resource        schema.GroupVersionResource
	Subresource     string
	Namespace, Name string
	ResourceVersion string // the one that the client asked for

	Status              int           // 0 until the headers are sent; 101 for a WebSocket
	Opaque              bool          // it is an accepted watch whose events the proxy cannot read, as in CBOR
	RetryAfter          time.Duration // what the answer asked for
	Events              int           // how many were passed to the client, of any type
	ErrorCode           int           // that of the last ERROR event passed to the client
	LastResourceVersion string        // that of the last whole event or list passed to the client
	NewestChange        string        // the highest version among the changes passed to the client
	EndedBy             Side          // empty while it is open

	Faults  []string  // the names of the faults that hit it, in order
	FaultAt time.Time // when the first of them did
}

// A Verb says what a request does. Requests for a resource have the verbs of
// RBAC, such as "get" and "create"; others have their method in lower case.
type Verb string

// The verbs that matter to a watcher.
const (
	VerbList      Verb = "list"
	VerbWatch     Verb = "watch"     // a streaming list too
	VerbDiscovery Verb = "discovery" // /api, /apis, or one group or version
	VerbDial      Verb = "dial"      // a connection that was refused before any request
)

// A Side is who ended a request.
type Side string

// The sides.
const (
	ByClient Side = "client"
	ByServer Side = "server"
	ByFault  Side = "fault"
	ByClose  Side = "close" // [Proxy.Close]
)

// IsStreamingList reports whether r is a watch that asked for initial events.
func (r Request) IsStreamingList() bool {
	return r.Verb == VerbWatch && isSet(r.Query, "sendInitialEvents")
}

// Accepted reports whether r got 200 or, for a WebSocket whose events the proxy reads, 101.
func (r Request) Accepted() bool {
	return r.Status == http.StatusOK || r.Status == http.StatusSwitchingProtocols && r.WebSocket && !r.Opaque
}

// IsContinuePage reports whether r asked for a later page of a list.
func (r Request) IsContinuePage() bool {
	return r.Verb == VerbList && r.Query.Get("continue") != ""
}

// namesVersion reports whether r asked for a version, rather than the newest or any.
func (r Request) namesVersion() bool {
	return r.ResourceVersion != "" && r.ResourceVersion != "0"
}

// resumes reports whether r is a watch that starts at a position and not with the current state.
func (r Request) resumes() bool {
	return r.Verb == VerbWatch && r.namesVersion() && !r.IsStreamingList()
}

// isSet reads a boolean parameter as the server does: Python's client sends "True".
// See https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/runtime/conversion.go#L83
func isSet(query url.Values, name string) bool {
	value := query.Get(name)
	return query.Has(name) && value != "0" && !strings.EqualFold(value, "false")
}

// describe reads a request as the API server would.
// See https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/endpoints/request/requestinfo.go
func describe(hr *http.Request) Request {
	query := hr.URL.Query()
	r := Request{
		Protocol:        hr.Proto,
		Verb:            Verb(strings.ToLower(hr.Method)),
		Path:            hr.URL.Path,
		Query:           query,
		ResourceVersion: query.Get("resourceVersion"),
	}
	parts := strings.Split(strings.Trim(r.Path, "/"), "/")
	shift := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	switch shift() {
	case "apis":
		r.Resource.Group = shift()
	case "api":
	default:
		return r
	}
	r.Resource.Version = shift()
	if len(parts) == 0 {
		if hr.Method == http.MethodGet {
			r.Verb = VerbDiscovery
		}
		return r
	}
	watchPath := parts[0] == "watch" // deprecated, and still served
	if watchPath {
		shift()
	}
	if len(parts) > 2 && parts[0] == "namespaces" && !slices.Contains([]string{"status", "finalize"}, parts[2]) {
		r.Namespace, parts = parts[1], parts[2:]
	}
	r.Resource.Resource, r.Name, r.Subresource = shift(), shift(), shift()
	if r.Subresource != "" {
		r.Query = nil
	}
	switch collection := r.Name == ""; {
	case hr.Method == http.MethodGet && (watchPath || collection && isSet(query, "watch")):
		r.Verb, r.WebSocket = VerbWatch, wswatch.Requested(hr.Header)
	case hr.Method == http.MethodGet && collection:
		r.Verb = VerbList
	case hr.Method == http.MethodPost:
		r.Verb = "create"
	case hr.Method == http.MethodPut:
		r.Verb = "update"
	case hr.Method == http.MethodDelete && collection:
		r.Verb = "deletecollection"
	}
	return r
}
