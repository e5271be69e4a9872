package simapi

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Verb says what a request asks for.
type Verb string

// The verbs. A streaming list is a Watch.
const (
	Discover Verb = "discover"
	Get      Verb = "get"
	List     Verb = "list"
	Watch    Verb = "watch"
)

// Request is what the server records of a request.
type Request struct {
	At              time.Time
	Verb            Verb
	Resource        schema.GroupVersionResource
	Namespace, Name string
	Path            string
	Query           url.Values
	Accept, Token   string
}

// Lists reports whether the request reads the current objects, as a list or as a
// streaming list.
func (r Request) Lists() bool {
	return r.Verb == List || r.Query.Get("sendInitialEvents") == "true"
}

// IsVersionRead reports whether the request only asks for the server's version, by
// selecting a name that no object has.
func (r Request) IsVersionRead() bool {
	return slices.Contains(strings.Split(r.Query.Get("fieldSelector"), ","), "metadata.name=steadywatch-probe")
}

// Forbidden returns the error with which RBAC refuses the request.
func (r Request) Forbidden() error {
	scope := "at the cluster scope"
	if r.Namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", r.Namespace)
	}
	return apierrors.NewForbidden(r.Resource.GroupResource(), r.Name,
		fmt.Errorf(`User "tester" cannot %s resource %q in API group %q %s`, r.Verb, r.Resource.Resource, r.Resource.Group, scope)) //nolint:staticcheck // the server's wording
}

func parseRequest(r *http.Request) Request {
	_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	req := Request{
		At:     time.Now(),
		Verb:   Discover,
		Path:   r.URL.Path,
		Query:  r.URL.Query(),
		Accept: r.Header.Get("Accept"),
		Token:  token,
	}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 1:
		req.Resource.Version, parts = parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 2:
		req.Resource.Group, req.Resource.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return req
	}
	if len(parts) > 2 && parts[0] == "namespaces" {
		req.Namespace, parts = parts[1], parts[2:]
	}
	if len(parts) == 0 {
		return req
	}
	req.Resource.Resource, req.Name = parts[0], strings.Join(parts[1:], "/")
	switch watch, _ := strconv.ParseBool(req.Query.Get("watch")); {
	case req.Name != "":
		req.Verb = Get
	case watch:
		req.Verb = Watch
	default:
		req.Verb = List
	}
	return req
}

// A query is a request for objects that has been understood.
type query struct {
	Request
	filter
	behavior   Behavior
	collection *collection
	format     format
	from       int64 // the resourceVersion asked for, or 0
}

func (s *Server) newQuery(req Request, b Behavior) (query, error) {
	s.lock()
	defer s.mu.Unlock()
	c := s.collections[req.Resource.GroupResource()]
	if c == nil || !c.served || c.resource.GVR() != req.Resource || (c.resource.ClusterScoped && req.Namespace != "") {
		return query{}, errNoSuchPath
	}
	q := query{Request: req, behavior: b, collection: c}
	var err error
	if q.format, err = negotiate(req.Accept, c.resource.builtIn()); err != nil {
		return query{}, err
	}
	sel := Selection{req.Namespace, req.Query.Get("labelSelector"), req.Query.Get("fieldSelector")}
	if q.filter, err = sel.compile(c.resource); err != nil {
		return query{}, apierrors.NewBadRequest(err.Error())
	}
	if version := req.Query.Get("resourceVersion"); version != "" && version != "0" && !c.resource.Aggregated {
		if q.from, err = c.resource.revision(version); err != nil {
			return query{}, apierrors.NewBadRequest(fmt.Sprintf("invalid resource version %q", version))
		}
	}
	return q, nil
}

// number returns a numeric parameter, or 0.
func (q query) number(name string) int {
	n, _ := strconv.Atoi(q.Query.Get(name))
	return n
}
