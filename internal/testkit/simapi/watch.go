package simapi

import (
	"cmp"
	"context"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	defaultTimeout = 30 * time.Minute
	bookmarkLead   = 2 * time.Second // before the timeout

	// A reader is dropped if one event blocks for slowWrite while more than
	// watchBuffer writes wait.
	// https://github.com/kubernetes/apiserver/blob/v0.34.0/pkg/storage/cacher/watch_cache.go#L835
	slowWrite   = time.Second
	watchBuffer = 100
)

// A watcher serves one watch.
type watcher struct {
	query
	server   *Server
	out      http.ResponseWriter
	restarts int       // the collection's, when the watch began
	initial  []*object // sent first, as ADDED
	position int64     // the writes up to here have been dealt with
	opened   int64     // the writes up to here are replayed, not live
	expired  error
}

func (s *Server) serveWatch(ctx context.Context, out http.ResponseWriter, q query) error {
	if err := q.checkWatch(); err != nil {
		return err
	}
	if q.Lists() {
		if err := s.reach(ctx, q.from); err != nil {
			return err
		}
	}
	w := s.open(out, q)
	defer w.close()
	if w.expired != nil && q.behavior.GoneAsStatus {
		return w.expired
	}

	contentType := q.format.contentType()
	if q.format.protobuf {
		contentType += ";stream=watch"
	}
	out.Header().Set("Content-Type", contentType)
	out.WriteHeader(http.StatusOK)
	switch {
	case http.NewResponseController(out).Flush() != nil:
	case q.format.as == asMetadataList: // the server's way of refusing this: 200, and nothing
	case w.expired != nil:
		w.send(watch.Error, statusOf(w.expired))
	default:
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(time.Duration(q.number("timeoutSeconds"))*time.Second, defaultTimeout))
		defer cancel()
		if w.sendInitial(ctx) {
			w.follow(ctx)
		}
	}
	return nil
}

func (q query) checkWatch() error {
	match := metav1.ResourceVersionMatch(q.Query.Get("resourceVersionMatch"))
	switch {
	case q.Lists() && (q.behavior.NoStreamingLists || q.resource.Aggregated || q.resource.MixedFormats || q.resource.MixedListFormats):
		return invalid("sendInitialEvents", "is forbidden for watch unless the WatchList feature gate is enabled")
	case q.Query.Has("sendInitialEvents") != (match == metav1.ResourceVersionMatchNotOlderThan):
		return invalid("resourceVersionMatch", "must be NotOlderThan with sendInitialEvents, and is forbidden without")
	case q.resource.Unwatchable:
		return apierrors.NewMethodNotSupported(q.Resource.GroupResource(), "watch")
	}
	return nil
}

func (s *Server) open(out http.ResponseWriter, q query) *watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watches++
	c := q.collection
	w := &watcher{query: q, server: s, out: out, restarts: c.restarts, position: q.from, opened: s.revision}
	switch {
	case q.Lists() || (q.from == 0 && !q.Query.Has("sendInitialEvents")):
		w.initial, w.position = q.pick(c.objects), s.revision
	case q.from == 0:
		w.position = s.revision
	case q.from < c.oldest:
		w.expired = expired(q.from, c.oldest)
		s.expiries[q.Namespace]++
	}
	return w
}

func (w *watcher) close() {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	w.server.watches--
}

// The methods that send report whether the watch goes on.

func (w *watcher) sendInitial(ctx context.Context) bool {
	for _, o := range w.initial {
		if ctx.Err() != nil || !w.send(watch.Added, w.format.object(w.resource, o.Unstructured)) {
			return false
		}
	}
	return !w.Lists() || w.sendBookmark(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
}

func (w *watcher) follow(ctx context.Context) {
	deadline, _ := ctx.Deadline()
	bookmark := time.After(time.Until(deadline) - bookmarkLead)
	for {
		writes, last, changed := w.pending()
		if !w.sendWrites(ctx, writes) || last {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		case <-bookmark:
			// There is none unless the resource has changed since the watch began.
			if w.position > max(w.opened, w.from) && !w.sendBookmark(nil) {
				return
			}
		}
	}
}

// pending returns the writes to send, and whether the watch ends after them.
func (w *watcher) pending() (writes []write, last bool, changed <-chan struct{}) {
	s, c := w.server, w.collection
	s.mu.Lock()
	defer s.mu.Unlock()
	last = c.restarts != w.restarts
	if !s.behavior.MuteWatches && (!last || !c.served) {
		writes = c.since(w.position)
	}
	return writes, last, s.changed
}

func (w *watcher) sendWrites(ctx context.Context, writes []write) bool {
	for _, next := range writes {
		w.position = next.revision
		e, ok := w.see(next)
		if !ok || next.lost {
			continue
		}
		body := e.object.Unstructured
		if version := w.resource.formatVersion(e.version); version != body.GetResourceVersion() {
			body = body.DeepCopy()
			body.SetResourceVersion(version)
		}
		began := time.Now()
		if ctx.Err() != nil || !w.send(e.kind, w.format.object(w.resource, body)) {
			return false
		}
		if time.Since(began) >= slowWrite {
			if waiting, _, _ := w.pending(); len(waiting) > watchBuffer {
				return false
			}
		}
	}
	return true
}

func (w *watcher) sendBookmark(annotations map[string]string) bool {
	if w.Query.Get("allowWatchBookmarks") != "true" || w.resource.Aggregated {
		return true
	}
	body := &unstructured.Unstructured{}
	body.SetResourceVersion(w.resource.formatVersion(w.resource.version(w.position)))
	body.SetAnnotations(annotations)
	return w.send(watch.Bookmark, w.format.object(w.resource, body))
}

func (w *watcher) send(kind watch.EventType, o runtime.Object) bool {
	_, err := w.out.Write(w.format.frame(kind, o))
	return err == nil && http.NewResponseController(w.out).Flush() == nil
}
