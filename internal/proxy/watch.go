package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/proxy/limit"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// clientWatch is one client's watch. It is its stream's [stream.Consumer] and
// [stream.ProxyHooks].
type clientWatch struct {
	clientRequest
	healer   *Healer
	counters *stream.Counters
	began    time.Time
	out      frames

	unwatchable   func(failure *api.Error) *api.Error // [Healer.unwatchable], in the request's context
	tryWatch      func() error                        // [Healer.tryWatch], the same
	findOrigin    func() origin                       // [Healer.findOrigin], the same
	lagsBehindCRD func(failure *api.Error) bool       // [Healer.lagsBehindCRD], the same
	malformed     int                                 // answers so far

	confirmCounters func()    // says that the resource exists
	refusedSince    time.Time // the first 401 after the last 200, or zero

	snapshot *snapshot
	listing  bool // the client has yet to get all the objects that it began with
	answered bool // by the server, whose format a bookmark must not forestall

	// The versions with which the client may come back.
	lastChange, lastBookmark ledger.Version
}

// errForward says that only the client's own request can bring the answer.
var errForward = errors.New("the request must be forwarded")

// refusedError is the server's answer to the opening of a watch.
type refusedError struct{ answer *api.Error }

func (e refusedError) Error() string { return e.answer.Error() }
func (e refusedError) Unwrap() error { return e.answer }

// endMargin is how long after the client's timeout a stream with no proof of life may wait for its
// own watch to end, which is one.
const endMargin = 500 * time.Millisecond

// serveWatch returns false, having written nothing, if the request
// is better passed on as it is.
func (h *Healer) serveWatch(w http.ResponseWriter, r *http.Request, c clientRequest) bool {
	if c.webSocket {
		return h.serveWebSocket(w, r, c)
	}
	return h.healWatch(frames{w: w}, r, c)
}

func (h *Healer) healWatch(out frames, r *http.Request, c clientRequest) bool {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	var until time.Time
	if c.timeout > 0 {
		until = time.Now().Add(c.timeout)
	}
	// The engine would begin these with another request, to which the server may
	// give another answer.
	if (c.single || c.onlyChanges || c.shape == tables && c.version == "") && h.refuses(ctx, c.upstream(r), until) {
		return false
	}
	cw := &clientWatch{clientRequest: c, healer: h, began: time.Now(), out: out, listing: c.version == ""}
	cw.unwatchable = func(failure *api.Error) *api.Error { return h.unwatchable(ctx, c.selection, failure) }
	cw.lagsBehindCRD = func(failure *api.Error) bool { return h.lagsBehindCRD(ctx, &c, failure) }
	cw.findOrigin = func() origin { return h.findOrigin(ctx, c.selection) }
	cw.tryWatch = func() error { return h.tryWatch(ctx, c.selection.Probe().Watch("", time.Second)) }
	if !cw.findSnapshot() {
		return false
	}
	s := cw.newStream(until)
	if c.timeout > 0 {
		defer time.AfterFunc(time.Until(until), func() {
			if status := s.Status(); status.LastProof.IsZero() && status.Err == nil {
				_ = backoff.Sleep(ctx, endMargin) // If ctx has ended, cancel does nothing.
			}
			for s.HasBacklog() && ctx.Err() == nil {
				_ = backoff.Sleep(ctx, endMargin)
			}
			cancel()
		}).Stop()
	}
	defer h.register(&activity{status: s.Status})()
	defer h.snapshots.trackWatch(r.Context(), cw.snapshot.scope)()

	err := s.Run(ctx)
	cw.out.flush()
	cw.finish(err, r.Context().Err() != nil, s.Status(), s.Handover())
	if c.version != "" && (errors.Is(err, stream.ErrGap) || api.CauseOf(err) == api.Expired) {
		c.attempt.Answered(http.StatusGone)
	}

	switch refused, ok := errors.AsType[refusedError](err); {
	case errors.Is(err, errForward):
		return false
	case ok && cw.out.canRefuse():
		writeRefusal(out.w, refused.answer)
	case ok:
		cw.out.fail(refused.answer.Status())
	case errors.Is(err, stream.ErrGap):
		h.config.Logger.Info("history is gone and cannot be healed; the client gets a 410", "stream", c.name())
		cw.out.fail(expired(err.Error()))
	case cw.listing && !cw.initialEvents && !cw.lastChange.IsZero():
		// After a clean end the client would resume, and never get the other objects.
		cw.out.fail(expired("the watch ended before all of its first objects had come"))
	default:
		cw.out.open(nil, wire.JSON) // To the client, a watch in which nothing happened.
	}
	return true
}

// expired tells a client to begin again.
func expired(why string) metav1.Status {
	return metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired,
		Message: "too old resource version: " + why,
	}
}

// findSnapshot finds or makes the snapshot, and reports whether the watch can be served.
func (cw *clientWatch) findSnapshot() bool {
	store, scope := &cw.healer.snapshots, cw.scope()
	if cw.listing {
		cw.snapshot = store.create(&cw.clientRequest)
		cw.snapshot.checkpoint.PendingList = stream.Initial
		return true
	}
	cw.lastChange = ledger.ParseVersion(cw.version)
	store.waitForClosing(scope)
	if cw.snapshot = store.take(scope, cw.version); cw.snapshot == nil {
		if !cw.lastChange.Ordered() {
			return false // The version may be invalid, and without order no repeat can be seen.
		}
		cw.snapshot = store.takeRewound(scope, cw.lastChange)
	}
	if cw.snapshot == nil {
		cw.snapshot = &snapshot{scope: scope, requestSize: cw.size, ledger: new(ledger.Ledger), checkpoint: stream.Checkpoint{ResourceVersion: cw.lastChange}}
	}
	cw.snapshot.watchedFrom = cw.lastChange
	return true
}

// canHeal reports whether the client can be sent the difference that a list finds.
func (cw *clientWatch) canHeal() bool { return cw.snapshot.memory == stream.Bodies }

func (cw *clientWatch) newStream(until time.Time) *stream.Stream {
	cw.counters, cw.confirmCounters = cw.healer.counters.Unconfirmed(resourceOf(&cw.clientRequest))
	config := cw.healer.streamConfig(cw.selection)
	config.KeepBodies, config.PagedLists = true, cw.shape == tables
	config.PaceRetriesOnly = true // The client limits the rate of its own requests.
	config.Relocate = cw.awaitResource()
	return stream.NewForProxy(config, stream.Scope{
		Resource: cw.selection.Resource, Namespace: cw.selection.Namespace,
		Ledger: cw.snapshot.ledger, Checkpoint: cw.snapshot.checkpoint, Consumer: cw, Counters: cw.counters,
	}, stream.Client{Hooks: cw, Handover: cw.snapshot.handover, Memory: cw.snapshot.memory, OverLimit: cw.healer.snapshots.overLimit, Until: until})
}

// finish stores the snapshot for the client's next watch, if the client can resume from it. left says
// that it was the client that ended the watch.
func (cw *clientWatch) finish(err error, left bool, status stream.Status, handover stream.Handover) {
	if lasted := time.Since(cw.began); status.LastProof.IsZero() && status.Err == nil && lasted >= 2*time.Second {
		// A client with short timeouts would never let the watchdog see a stall.
		cw.healer.client.Redial(lasted)
	}
	store, snap := &cw.healer.snapshots, cw.snapshot
	versions := []string{cw.lastChange.String(), cw.lastBookmark.String()}
	if errors.Is(err, stream.ErrGap) {
		store.expectRelist(snap, handover, versions...)
		return
	}
	// Even without objects, a snapshot spares the next watch its checks. And the client cannot know
	// that more events may have the version of its last one.
	at := &snap.checkpoint
	resumable := (at.ResourceVersion.Ordered() || !at.Replay.IsZero() || snap.memory > stream.Position) &&
		!at.HasPendingList() && api.CauseOf(err) != api.Expired
	if !cw.canHeal() && !resumable {
		store.drop(snap)
		return
	}
	if cw.out.err != nil {
		versions = nil // It is not known how much the client has got.
	}
	snap.cut = (left || cw.out.err != nil) && resumable && snap.memory > stream.Position && snap.watchedFrom.Ordered()
	if cw.listing {
		// If the client resumes from here, it must still get the objects that it has not had.
		at.PendingList = stream.Inferred
	}
	snap.handover = handover
	store.put(snap, versions...)
}

func (cw *clientWatch) Answered(resp *api.Response) (media api.Media, changed bool) {
	cw.healer.noteServed(&cw.clientRequest)
	cw.confirmCounters()
	cw.refusedSince, cw.answered = time.Time{}, true
	if cw.out.opened || resp.Header.Get("Content-Type") == "" {
		return media, false
	}
	cw.out.open(resp.Header, resp.Format)
	// JSON may have come from a gateway. The client now expects it for the whole watch.
	return withoutProtobuf(cw.selection.Media), resp.Format == wire.JSON
}

func (cw *clientWatch) Typed(typ metav1.TypeMeta) {
	if typ.Kind != "" {
		cw.snapshot.typ = typ
	}
}

func (cw *clientWatch) NeedsFlush() bool { return len(cw.out.buffer) > 0 }
func (cw *clientWatch) Flush()           { cw.out.flush() }

func (cw *clientWatch) Unseen(version ledger.Version, event kwatch.EventType, key []byte) bool {
	return cw.snapshot.latest.add(version, event, key)
}

// healing reports whether a change comes from a list that the client did not ask for.
func (cw *clientWatch) healing(c *stream.Change) bool {
	return !cw.listing && c.Checkpoint.HasPendingList()
}

func (cw *clientWatch) Stored(c *stream.Change) stream.Memory {
	if cw.healing(c) && cw.canHeal() {
		cw.snapshot.difference.add(c)
	}
	if !cw.healer.snapshots.fits(cw.snapshot) {
		cw.healer.warnMemoryFull(cw.name(), cw.snapshot.memory)
	}
	return cw.snapshot.memory
}

func (cw *clientWatch) Deliver(_ context.Context, c *stream.Change) error {
	cw.snapshot.checkpoint = c.Checkpoint
	cw.healer.noteObject(&cw.clientRequest, &c.Object, c.Type == kwatch.Deleted)
	cw.out.columnsDue = cw.snapshot.noteType(&c.Object) || cw.out.columnsDue
	switch healing := cw.healing(c); {
	case c.Object.Body == nil, healing && !cw.canHeal():
		return stream.ErrGap // Controllers read a deleted object's owners from its body.
	case healing:
		return nil
	case cw.healer.isMistyped(&cw.clientRequest, &c.Object), c.Origin == stream.Inferred: // A remembered body has no such mark.
		return cw.send(c.Type, c.Entry.Version, wire.DropMistyped(c.Object.Body))
	}
	return cw.send(c.Type, c.Entry.Version, c.Object.Body)
}

func (cw *clientWatch) send(event kwatch.EventType, version ledger.Version, body []byte) error {
	cw.out.open(nil, wire.BodyFormat(body))
	if wire.BodyFormat(body) != cw.out.format {
		return stream.ErrGap
	}
	cw.lastChange, cw.lastBookmark = version, ledger.Version{}
	cw.counters.Add(func(c *stream.Counts) { c.Events[string(event)]++ })
	return cw.out.event(event, cw.snapshot, version, body)
}

// Advance is where a list ends, and where the server's bookmarks come through.
func (cw *clientWatch) Advance(ctx context.Context, c stream.Checkpoint) error {
	if before := &cw.snapshot.checkpoint; before.HasPendingList() || before.Epoch != c.Epoch {
		cw.snapshot.watchedFrom = c.ResourceVersion
	}
	cw.snapshot.checkpoint = c
	for _, change := range cw.snapshot.difference.take() {
		if err := cw.send(change.event, change.version, wire.DropMistyped(change.body)); err != nil {
			return err
		}
	}
	initialEnd := cw.listing && cw.initialEvents
	if cw.listing {
		limit.EndList(ctx)
	}
	cw.listing = false
	if cw.bookmarks && cw.snapshot.typ.Kind != "" && (initialEnd || cw.answered && !c.Unversioned()) {
		cw.out.open(nil, wire.JSON)
		cw.lastBookmark = c.ResourceVersion
		cw.out.bookmark(cw.snapshot, c.ResourceVersion, initialEnd)
	}
	cw.out.flush()
	return cw.out.err
}

func (*clientWatch) Resync(context.Context, *stream.Change) error                        { return nil }
func (*clientWatch) Synced(context.Context, api.Resource, stream.Checkpoint, bool) error { return nil }
