package proxy

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/proxy/abandon"
	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// verb is what a request asks for, as far as the proxy cares.
type verb int

const (
	other verb = iota
	discoverRoot
	discoverGroup
	list
	watch
)

// clientRequest is a client's request, parsed.
type clientRequest struct {
	verb      verb
	selection api.Selection
	shape     shape
	size      int    // of the request, which the strings here keep in memory
	caller    string // stands for its token; see [Healer.identify]

	attempt *abandon.Attempt // of a watch that is being served

	// supported says that the engine can ask for the same thing. All other requests go to the server
	// unchanged.
	supported bool

	webSocket     bool   // the watch is over one
	single        bool   // the path names one object, in the old style
	version       string // "" to begin with the present objects
	listVersion   string // the resourceVersion of a list or a streaming list, as it came
	token         string // of a list's next page
	timeout       time.Duration
	bookmarks     bool
	initialEvents bool
	onlyChanges   bool // it says sendInitialEvents=false, which a server may refuse
}

// scope is equal for requests that see the same objects in the same form.
type scope struct {
	resource                  schema.GroupVersionResource
	namespace, labels, fields string
	accept, query, user       string
}

func (c *clientRequest) scope() scope {
	s := &c.selection
	user := s.Extra.Header.Clone()
	user.Del("User-Agent")
	user.Del("Authorization") // One caller may have several tokens.
	return scope{s.Resource.GroupVersionResource, s.Namespace, s.Labels, s.Fields, s.Media.Watch, s.Extra.Query.Encode(), c.caller + url.Values(user).Encode()}
}

func (c *clientRequest) name() string {
	return stream.Name(c.selection.Resource.GroupResource().String(), c.selection.Namespace)
}

// upstream returns the client's request as it is sent to the server.
func (c *clientRequest) upstream(r *http.Request) api.Request {
	return api.Request{
		Path: r.URL.Path, Query: r.URL.Query(), Accept: r.Header.Get("Accept"),
		ETag: r.Header.Get("If-None-Match"), Header: c.selection.Extra.Header,
	}
}

// parse reads a request whose path, under the server's own, is path.
func parse(r *http.Request, path string) clientRequest {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil || r.Method != http.MethodGet || strings.Contains(r.URL.EscapedPath(), "%2F") {
		return clientRequest{}
	}
	c := clientRequest{size: sizeOf(r)}
	name := c.parsePath(path, isSet(query, "watch"))
	if c.verb != watch && r.Header.Get("Upgrade") != "" {
		return clientRequest{}
	}
	c.webSocket = wswatch.Requested(r.Header)
	c.selection.Extra.Header = identity(r.Header)
	if c.verb == list || c.verb == watch {
		var understood bool
		c.selection.Media, c.shape, understood = negotiate(r.Header.Get("Accept"), c.verb)
		c.single = name != ""
		c.supported = c.parseQuery(query, name) && understood && (!c.webSocket || wswatch.Valid(r.Header))
	}
	return c
}

func sizeOf(r *http.Request) int {
	size := len(r.URL.Path) + len(r.URL.RawQuery)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// parsePath returns the name in an old-style watch of one object.
// https://github.com/kubernetes/apiserver/blob/v0.37.4/pkg/endpoints/request/requestinfo.go
func (c *clientRequest) parsePath(path string, watching bool) (name string) {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	if slices.ContainsFunc(parts, func(p string) bool { return p == "" || p == "." || p == ".." }) {
		return ""
	}
	gvr := &c.selection.Resource.GroupVersionResource
	switch {
	case parts[0] == "api" && len(parts) > 2:
		gvr.Version, parts = parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		gvr.Group, gvr.Version, parts = parts[1], parts[2], parts[3:]
	case parts[0] == "apis" && len(parts) > 1:
		c.verb = discoverGroup
		return ""
	case parts[0] == "api", parts[0] == "apis", parts[0] == "version" && len(parts) == 1:
		c.verb = discoverRoot
		return ""
	default:
		return ""
	}

	oldStyle := parts[0] == "watch" && len(parts) > 1
	if oldStyle {
		parts = parts[1:]
	}
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		c.selection.Namespace, parts = parts[1], parts[2:]
	}
	gvr.Resource = parts[0]
	switch {
	case slices.ContainsFunc([]string{gvr.Group, gvr.Version, gvr.Resource, c.selection.Namespace}, isImpossibleName):
	case len(parts) == 1 && (oldStyle || watching):
		c.verb = watch
	case len(parts) == 1:
		c.verb = list
	case len(parts) == 2 && oldStyle:
		c.verb, name = watch, parts[1]
	}
	return name
}

// isImpossibleName keeps out of the proxy's tables what no server has, and no metric's label can hold.
func isImpossibleName(name string) bool {
	return len(name) > validation.DNS1123SubdomainMaxLength || !utf8.ValidString(name)
}

// parseQuery reports whether the query is supported.
func (c *clientRequest) parseQuery(query url.Values, name string) bool {
	s := &c.selection
	s.Labels, s.Fields = query.Get("labelSelector"), query.Get("fieldSelector")
	if name != "" {
		if s.Fields != "" {
			return false
		}
		s.Fields = fields.OneTermEqualSelector("metadata.name", name).String()
	}
	s.Extra.Query = maps.Clone(query)
	for _, known := range []string{
		"watch", "labelSelector", "fieldSelector", "resourceVersion", "resourceVersionMatch", "sendInitialEvents",
		"allowWatchBookmarks", "timeoutSeconds", "timeout", "limit", "continue", "pretty",
	} {
		s.Extra.Query.Del(known)
	}
	c.token, c.listVersion = query.Get("continue"), query.Get("resourceVersion")
	if _, err := fields.ParseSelector(s.Fields); err != nil || query.Get("includeObject") == "None" {
		return false
	}
	return c.verb == list || c.parseWatchQuery(query)
}

func (c *clientRequest) parseWatchQuery(query url.Values) bool {
	seconds, timeoutOK := number(query, "timeoutSeconds")
	_, limitOK := number(query, "limit")
	c.timeout = time.Duration(seconds) * time.Second
	c.bookmarks, c.initialEvents = isSet(query, "allowWatchBookmarks"), isSet(query, "sendInitialEvents")

	match := query.Get("resourceVersionMatch")
	if c.version = query.Get("resourceVersion"); c.initialEvents {
		c.version = ""
		if !versionIsNumeric(query) || match != "NotOlderThan" || c.shape == tables {
			return false
		}
	} else if match != "" || query.Has("sendInitialEvents") {
		// From a version, that is the same as a plain watch.
		c.onlyChanges = true
		if match != "NotOlderThan" || !query.Has("sendInitialEvents") || c.version == "" || c.version == "0" {
			return false
		}
	}
	if c.version == "0" {
		c.version = ""
	}
	return timeoutOK && limitOK && c.token == ""
}

// versionIsNumeric reports whether the resourceVersion, if there is one, is a number.
func versionIsNumeric(query url.Values) bool {
	_, err := strconv.ParseUint("0"+query.Get("resourceVersion"), 10, 64)
	return err == nil
}

// isSet reads a boolean as the server does.
// https://github.com/kubernetes/apimachinery/blob/v0.37.4/pkg/runtime/conversion.go#L70
func isSet(query url.Values, name string) bool {
	value := query.Get(name)
	return query.Has(name) && value != "0" && !strings.EqualFold(value, "false")
}

func number(query url.Values, name string) (_ uint64, ok bool) {
	if !query.Has(name) {
		return 0, true
	}
	n, err := strconv.ParseUint(query.Get(name), 10, 32)
	return n, err == nil
}

// identity returns the headers that say who is asking, other than credentials.
func identity(all http.Header) http.Header {
	kept := http.Header{}
	for name, values := range all {
		if name == "User-Agent" || impersonates(name) {
			kept[name] = slices.Clone(values)
		}
	}
	return kept
}

func impersonates(header string) bool { return strings.HasPrefix(header, "Impersonate-") }
