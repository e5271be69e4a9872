package simapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (s *Server) serveObject(w http.ResponseWriter, q query) error {
	s.lock()
	o := q.collection.objects[path.Join(q.Namespace, q.Name)]
	s.mu.Unlock()
	if o == nil {
		return apierrors.NewNotFound(q.Resource.GroupResource(), q.Name)
	}
	q.format.write(w, http.StatusOK, q.format.object(q.resource, o.Unstructured))
	return nil
}

func (s *Server) serveList(ctx context.Context, w http.ResponseWriter, q query) error {
	if q.format.as == asMetadata {
		return notAcceptable()
	}
	objects, revision, err := s.remaining(ctx, q)
	if err != nil {
		return err
	}
	var next string
	if size := q.pageSize(); size > 0 && len(objects) > size {
		objects = objects[:size]
		next = fmt.Sprintf("%d+%s", revision, objects[size-1].key)
	}
	if q.resource.MixedListFormats {
		for i, o := range objects {
			objects[i] = &object{o.key, o.DeepCopy()}
			objects[i].SetResourceVersion("l" + o.GetResourceVersion())
		}
	}
	version := q.resource.formatVersion(q.resource.version(revision))
	if q.resource.Unwatchable {
		version = ""
	}
	q.format.write(w, http.StatusOK, q.format.list(q.resource, objects, version, next))
	return nil
}

// pageSize is 0 for no limit.
func (q query) pageSize() int {
	limit := q.number("limit")
	switch {
	case q.Query.Get("resourceVersion") == "0":
		return 0
	case q.behavior.MaxPage > 0:
		return min(limit, q.behavior.MaxPage)
	}
	return limit
}

// remaining returns the objects that a list has yet to send, and its revision. It
// chooses between the watch cache and storage as the server does.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/delegator.go#L183
func (s *Server) remaining(ctx context.Context, q query) ([]*object, int64, error) {
	exact, after, err := q.page()
	if err != nil {
		return nil, 0, err
	}
	consistent := exact == 0 && q.Query.Get("resourceVersion") == ""
	// https://github.com/kubernetes/apiserver/blob/v0.30.0/pkg/storage/cacher/cacher.go#L726
	old := q.behavior.OldServer && (exact > 0 || consistent || q.pageSize() > 0 && !q.behavior.OldEtcd)
	fromStorage := old || !q.resource.cached() || (exact > 0 && q.selectsOneKey())
	if !fromStorage {
		if err := s.reach(ctx, q.collection, max(exact, s.required(q))); err != nil {
			if !consistent {
				return nil, 0, err
			}
			fromStorage = true
		}
	}

	s.lock()
	defer s.mu.Unlock()
	cache := s.cache(q.collection)
	source, revision := &cache.contents, cache.version
	if fromStorage {
		source, revision = &q.collection.contents, s.revision
	}
	switch asked := max(exact, q.from); {
	case exact > revision && q.behavior.OldServer:
		return nil, 0, errFutureRevision
	case asked > revision:
		// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/etcd3/store.go#L790
		return nil, 0, tooLarge(asked, revision, 0)
	case exact > 0 && exact < s.compacted:
		return nil, 0, expired(exact, s.compacted)
	}
	revision = cmp.Or(exact, revision)
	return slices.DeleteFunc(q.pick(source.at(revision)), func(o *object) bool { return o.key <= after }), revision, nil
}

// errFutureRevision is etcd's own error, which an old server passes on with no reason.
var errFutureRevision = &apierrors.StatusError{ErrStatus: metav1.Status{
	Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
	Message: "etcdserver: mvcc: required revision is a future revision",
}}

// required is the version that the cache must have before it answers a first page.
func (s *Server) required(q query) int64 {
	if q.Query.Get("resourceVersion") != "" || q.Query.Get("continue") != "" {
		return q.from
	}
	s.lock()
	defer s.mu.Unlock()
	return s.revision
}

// page returns the one revision that a list must have, or 0, and the last key of
// the page before.
func (q query) page() (exact int64, after string, err error) {
	match := metav1.ResourceVersionMatch(q.Query.Get("resourceVersionMatch"))
	switch token := q.Query.Get("continue"); {
	case match != "" && q.Query.Get("resourceVersion") == "":
		return 0, "", invalid("resourceVersionMatch", "is forbidden unless resourceVersion is provided")
	case token != "":
		number, key, _ := strings.Cut(token, "+")
		n, err := strconv.ParseInt(number, 10, 64)
		if err != nil || q.from != 0 {
			return 0, "", apierrors.NewBadRequest("continue key is not valid, or comes with a resourceVersion")
		}
		return n, key, nil
	case match == metav1.ResourceVersionMatchExact || (match == "" && q.number("limit") > 0):
		return q.from, "", nil
	}
	return 0, "", nil
}

// selectsOneKey reports whether the list is of one name in one namespace.
func (q query) selectsOneKey() bool {
	_, oneName := q.fields.RequiresExactMatch("metadata.name")
	_, oneNamespace := q.fields.RequiresExactMatch("metadata.namespace")
	return oneName && (oneNamespace || q.Namespace != "" || q.resource.ClusterScoped)
}

func expired(asked, oldest int64) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", asked, oldest))
}

func invalid(parameter, why string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid,
		Message: fmt.Sprintf(`ListOptions.meta.k8s.io "" is invalid: %[1]s: Forbidden: %[1]s %s`, parameter, why),
	}}
}
