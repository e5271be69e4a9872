package simapi

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// futureWait is how long the server waits to reach a version before it gives up.
// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/storage/cacher/watch_cache.go#L52
const futureWait = 3 * time.Second

func (s *Server) serveObject(w http.ResponseWriter, q query) error {
	s.mu.Lock()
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
	if err := s.reach(ctx, q.from); err != nil {
		return err
	}
	objects, revision, err := s.remaining(q)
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

// reach fails if the server does not get to a revision soon.
func (s *Server) reach(ctx context.Context, revision int64) error {
	giveUp := time.After(futureWait)
	for {
		s.mu.Lock()
		current, changed := s.revision, s.changed
		s.mu.Unlock()
		if current >= revision {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-giveUp:
			return TooLarge(revision, current)
		}
	}
}

// TooLarge returns the 504 for a resourceVersion that the server has not reached.
func TooLarge(asked, current int64) error {
	err := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", asked, current), 1)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{
		{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"},
	}
	return err
}

// remaining returns the objects that a list has yet to send, and its revision.
func (s *Server) remaining(q query) ([]*object, int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	revision, after := s.revision, ""
	match := metav1.ResourceVersionMatch(q.Query.Get("resourceVersionMatch"))
	switch token := q.Query.Get("continue"); {
	case match != "" && q.Query.Get("resourceVersion") == "":
		return nil, 0, invalid("resourceVersionMatch", "is forbidden unless resourceVersion is provided")
	case token != "":
		number, key, _ := strings.Cut(token, "+")
		n, err := strconv.ParseInt(number, 10, 64)
		if err != nil || q.from != 0 {
			return nil, 0, apierrors.NewBadRequest("continue key is not valid, or comes with a resourceVersion")
		}
		revision, after = n, key
	case q.from > 0 && (match == metav1.ResourceVersionMatchExact || (match == "" && q.number("limit") > 0)):
		revision = q.from
	}
	if revision < s.compacted || revision > s.revision {
		return nil, 0, expired(revision, s.compacted)
	}
	objects := q.pick(q.collection.at(revision))
	return slices.DeleteFunc(objects, func(o *object) bool { return o.key <= after }), revision, nil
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
