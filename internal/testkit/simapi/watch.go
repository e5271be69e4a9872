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
	gaps     int       // how many had ended by then
	initial  []*object // sent first, as ADDED
	position int64     // the writes up to here have been dealt with
	began    int64     // the version asked for, or of the last write replayed
	told     int64     // the version asked for, or of the last bookmark
	failure  error     // sent in place of any event

	bookmarkEvery time.Duration // 60 to 62 s
}

func (s *Server) serveWatch(ctx context.Context, out http.ResponseWriter, q query) error {
	if err := q.checkWatch(); err != nil {
		return err
	}
	w := s.open(ctx, out, q)
	defer w.close()
	if apierrors.IsResourceExpired(w.failure) && q.behavior.GoneAsStatus {
		return w.failure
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
	case w.failure != nil:
		w.send(watch.Error, statusOf(w.failure))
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
	case q.Lists() && (q.behavior.NoStreamingLists || q.behavior.OldServer || q.resource.Aggregated || q.resource.MixedFormats || q.resource.MixedListFormats):
		return invalid("sendInitialEvents", "is forbidden for watch unless the WatchList feature gate is enabled")
	case q.Query.Has("sendInitialEvents") != (match == metav1.ResourceVersionMatchNotOlderThan):
		return invalid("resourceVersionMatch", "must be NotOlderThan with sendInitialEvents, and is forbidden without")
	case q.resource.Unwatchable:
		return apierrors.NewMethodNotSupported(q.Resource.GroupResource(), "watch")
	}
	return nil
}

func (s *Server) open(ctx context.Context, out http.ResponseWriter, q query) *watcher {
	c := q.collection
	w := &watcher{query: q, server: s, out: out, position: q.from, told: q.from}
	if q.Lists() {
		w.failure = s.reach(ctx, c, s.required(q))
	}
	s.lock()
	defer s.mu.Unlock()
	s.watches++
	s.opened++
	w.restarts, w.bookmarkEvery = c.restarts, time.Minute+time.Duration(s.opened%3)*time.Second
	w.gaps = s.gapsEnded
	cache, oldest := s.cache(c), c.oldest
	if c.resource.Uncached {
		oldest = s.compacted
	}
	switch {
	case q.Lists() || (q.from == 0 && !q.Query.Has("sendInitialEvents")):
		w.initial, w.position = q.pick(cache.objects), cache.version
	case q.from == 0:
		w.position = cache.version
	case q.from < oldest:
		w.failure = expired(q.from, oldest)
		s.expiries[q.Namespace]++
	case c.resource.Uncached:
		s.replayed += max(0, s.revision-q.from)
	}
	w.began = max(w.position, cache.lastWrite())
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
	bookmark, due := w.nextBookmark(deadline), false
	for {
		next := w.pending()
		if !w.sendWrites(ctx, next.writes) || next.last {
			return
		}
		if next.failure != nil {
			w.send(watch.Error, statusOf(next.failure))
			return
		}
		w.position = max(w.position, next.version)
		announce := w.told < next.announced && next.announced <= w.position
		// There is none until the cache has passed what the watch began with.
		// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cache_watcher.go#L538
		if (announce || due && w.position > w.began) && !w.resource.Uncached && !w.sendBookmark(nil) {
			return
		}
		select {
		case <-next.changed:
			due = false
		case <-bookmark:
			bookmark, due = w.nextBookmark(deadline), true
		case <-ctx.Done():
			return
		}
	}
}

func (w *watcher) nextBookmark(deadline time.Time) <-chan time.Time {
	if left := time.Until(deadline) - bookmarkLead; left > 0 {
		return time.After(min(left, w.bookmarkEvery))
	}
	return nil
}

// A backlog is what a watch has yet to send.
type backlog struct {
	writes    []write
	version   int64 // after the writes
	last      bool  // the watch ends there
	failure   error // or fails there
	announced int64
	changed   <-chan struct{}
}

func (w *watcher) pending() backlog {
	s, c := w.server, w.collection
	s.lock()
	defer s.mu.Unlock()
	b := backlog{last: c.restarts != w.restarts, announced: s.announced, changed: s.changed}
	if s.behavior.MuteWatches || b.last && c.served {
		return b
	}
	cache := s.cache(c)
	b.writes, b.version = cache.since(w.position), cache.version
	if len(s.gaps) > w.gaps {
		b.version = min(b.version, s.gaps[w.gaps])
		b.writes = b.writes[:max(0, len(b.writes)-len(cache.since(b.version)))]
	}
	if s.gapsEnded > w.gaps {
		b.failure = expired(b.version, c.oldest)
	}
	return b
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
			if len(w.pending().writes) > watchBuffer {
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
	w.told = w.position
	body := &unstructured.Unstructured{}
	body.SetResourceVersion(w.resource.formatVersion(w.resource.version(w.position)))
	body.SetAnnotations(annotations)
	return w.send(watch.Bookmark, w.format.object(w.resource, body))
}

func (w *watcher) send(kind watch.EventType, o runtime.Object) bool {
	_, err := w.out.Write(w.format.frame(kind, o))
	return err == nil && http.NewResponseController(w.out).Flush() == nil
}
