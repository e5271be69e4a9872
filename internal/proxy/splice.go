package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// splice is one client's watch. It is its stream's [stream.Consumer] and
// [stream.Relay].
type splice struct {
	call
	healer *Healer
	stream *stream.Stream
	tally  *tally
	began  time.Time
	out    frames
	opened bool // the client has its 200

	unwatchable func(failure *api.Error) *api.Error // [Healer.unwatchable], in the request's context

	view    *view
	kept    bool // the view has all that the client was given, within the budget
	listing bool // the client has yet to get all the objects that it began with

	// The versions with which the client may come back.
	lastChange, lastBookmark ledger.Version
}

var (
	errTimeout = errors.New("the watch has lasted as long as it asked")

	errUnfinished = errors.New("the watch ended before all of its first objects had come")

	// errUnspliced says that only the client's own request can bring the answer.
	errUnspliced = errors.New("not to be spliced")
)

// refusedError is the server's answer to the opening of a watch.
type refusedError struct{ answer *api.Error }

func (e refusedError) Error() string { return e.answer.Error() }
func (e refusedError) Unwrap() error { return e.answer }

// splice serves a watch. It returns false, having written nothing, if the request
// is better passed on as it is.
func (h *Healer) splice(w http.ResponseWriter, r *http.Request, c call) bool {
	ctx := r.Context()
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.timeout, errTimeout)
		defer cancel()
	}
	// The engine would begin these with another request, to which the server may
	// give another answer.
	if (c.single || c.shape == tables && c.version == "") && h.refuses(ctx, c.request(r)) {
		return false
	}
	s := &splice{call: c, healer: h, began: time.Now(), out: frames{w: w}, listing: c.version == ""}
	s.unwatchable = func(failure *api.Error) *api.Error { return h.unwatchable(ctx, c.selection, failure) }
	if !s.prepare() {
		return false
	}
	defer h.show(&activity{status: s.stream.Status})()

	err := s.run(ctx, r.Context())
	switch refused, ok := errors.AsType[refusedError](err); {
	case errors.Is(err, errUnspliced):
		return false
	case ok && !s.opened:
		relay(w, refused.answer)
	case ok:
		s.fail(refused.answer.Status())
	case errors.Is(err, stream.ErrGap):
		h.config.Logger.Info("history is gone and cannot be healed; the client gets a 410", "stream", c.name())
		s.fail(expired(err))
	case s.listing && !s.initialEvents && !s.lastChange.IsZero():
		// After a clean end the client would resume, and never get the other objects.
		s.fail(expired(errUnfinished))
	default:
		s.open(nil, wire.JSON) // To the client, a watch in which nothing happened.
	}
	return true
}

// expired tells a client to begin again.
func expired(why error) metav1.Status {
	return metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired,
		Message: fmt.Sprintf("too old resource version: %v", why),
	}
}

// run follows the resource until ctx ends. client ends when the client has gone.
func (s *splice) run(ctx, client context.Context) error {
	defer s.healer.views.borrow(client, s.view.scope)()
	err := s.stream.Run(ctx)
	s.out.flush()
	s.conclude(err)
	return err
}

// prepare makes the stream, from what the client has seen if that is known.
func (s *splice) prepare() bool {
	views := &s.healer.views
	if s.lastChange = ledger.ParseVersion(s.version); s.listing {
		s.view = views.create(s.scope())
	} else {
		views.awaitReturns(s.scope())
		s.view = views.take(s.scope(), s.version)
	}
	if s.kept = s.view != nil && !s.view.positionOnly; s.view == nil {
		if !s.listing && !s.lastChange.Ordered() {
			return false // It may be nonsense, and without order no repeat can be seen.
		}
		s.view = &view{scope: s.scope(), ledger: new(ledger.Ledger), checkpoint: stream.Checkpoint{ResourceVersion: s.lastChange}}
	}
	if s.listing {
		s.view.checkpoint.PendingList = stream.Initial
	}

	s.tally = s.healer.tallies.of(resourceOf(&s.call))
	config := s.healer.streamConfig(s.selection)
	config.KeepBodies, config.PagedLists = true, s.shape == tables
	s.stream = stream.New(config, stream.Scope{
		Resource: s.selection.Resource, Namespace: s.selection.Namespace,
		Ledger: s.view.ledger, Checkpoint: s.view.checkpoint, Assurance: s.view.assurance, Latest: &s.view.latest,
		Consumer: s, Relay: s, Counters: &s.tally.streams,
	})
	if !s.kept {
		s.stream.Forgo()
	}
	return true
}

// conclude keeps the view for the client's next watch, if it is still the
// client's view.
func (s *splice) conclude(err error) {
	status := s.stream.Status()
	if lasted := time.Since(s.began); status.LastProof.IsZero() && status.Err == nil && lasted >= 2*time.Second {
		// A client with short timeouts would never let the watchdog see a stall.
		s.healer.client.Redial(lasted)
	}
	// The client cannot know that more events may have the version of its last one.
	replayDue := !s.view.checkpoint.Replay.IsZero() && s.view.checkpoint.PendingList == stream.Watched && api.CauseOf(err) != api.Expired
	if !s.kept && !replayDue || s.out.err != nil || errors.Is(err, stream.ErrGap) {
		s.healer.views.drop(s.view)
		return
	}
	s.view.positionOnly = !s.kept
	if s.listing {
		// If the client resumes from here, it is owed the objects that it has not had.
		s.view.checkpoint.PendingList = stream.Inferred
	}
	s.view.assurance = s.stream.Assurance()
	s.healer.views.file(s.view, s.lastChange.String(), s.lastBookmark.String())
}

// open gives the client its 200, once.
func (s *splice) open(upstream http.Header, format wire.Format) {
	if !s.opened {
		s.opened = true
		s.out.open(upstream, format)
	}
}

func (s *splice) fail(status metav1.Status) {
	s.open(nil, wire.JSON)
	s.out.status(status)
}

func (s *splice) Answered(resp *api.Response) {
	if s.opened || resp.Header.Get("Content-Type") == "" {
		return
	}
	s.open(resp.Header, resp.Format)
	if resp.Format == wire.JSON {
		// It may have been a gateway that answered. The client now expects JSON.
		s.stream.AskFor(withoutProtobuf(s.selection.Media))
	}
}

func (s *splice) Typed(typ metav1.TypeMeta) {
	if typ.Kind != "" {
		s.view.typ = typ
	}
}

func (s *splice) Idle() bool { return s.out.flush() }

func (s *splice) Failed(verb string, failure *api.Error) error {
	s.out.flush()
	if s.listing {
		if answer := s.unwatchable(failure); answer != nil {
			return refusedError{answer}
		}
	}
	switch {
	case s.opened && s.ends(verb, failure):
		return refusedError{failure}
	case s.opened:
		return nil
	case failure.Cause == api.Unauthorized && s.healer.unrenewed(s.began):
		return refusedError{failure}
	case !answers(failure), failure.Cause == api.Expired && (s.kept || s.listing):
		return nil
	case verb == "list" && s.listing:
		return errUnspliced // The client did not ask for a list.
	case verb == "list":
		return stream.ErrGap
	case failure.Cause == api.Invalid && (s.listing || s.stream.Status().State == stream.Listing):
		return nil // The server may only lack streaming lists.
	}
	return refusedError{failure}
}

// ends reports whether a failure of an open watch is the server's last word on it.
func (s *splice) ends(verb string, failure *api.Error) bool {
	switch {
	case failure.Explained == nil:
		return false
	case s.listing:
		return failure.Cause == api.Unsupported && verb == "watch"
	}
	return failure.Cause == api.Expired && !s.kept ||
		failure.Cause == api.Unsupported || // The list worked, but there is no watch.
		failure.Cause == api.Invalid && failure.Header == nil && s.view.checkpoint.PendingList == stream.Watched // An ERROR event.
}

func (s *splice) Deliver(_ context.Context, c *stream.Change) error {
	s.view.checkpoint = c.Checkpoint
	s.out.columnsDue = s.view.learn(&c.Object) || s.out.columnsDue
	healing := !s.listing && c.Checkpoint.PendingList != stream.Watched
	if healing {
		s.view.difference.add(c)
	}
	if s.kept && !s.healer.views.fits(s.view) {
		s.healer.complain(s.name())
		s.kept = false
		s.stream.Forgo()
	}
	switch {
	case c.Object.Body == nil, healing && !s.kept:
		return stream.ErrGap // Controllers read a deleted object's owners from its body.
	case healing:
		return nil
	}
	return s.send(c.Type, c.Entry.Version, c.Object.Body)
}

func (s *splice) send(event kwatch.EventType, version ledger.Version, body []byte) error {
	s.open(nil, wire.BodyFormat(body))
	if wire.BodyFormat(body) != s.out.format {
		return stream.ErrGap
	}
	s.lastChange, s.lastBookmark = version, ledger.Version{}
	s.tally.count(event)
	return s.out.event(event, s.view, version, body)
}

// Advance is where a list ends, and where the server's bookmarks come through.
func (s *splice) Advance(_ context.Context, c stream.Checkpoint) error {
	s.view.checkpoint = c
	for _, change := range s.view.difference.take() {
		if err := s.send(change.event, change.version, change.body); err != nil {
			return err
		}
	}
	initialEnd := s.listing && s.initialEvents
	s.listing = false
	if s.bookmarks && s.view.typ.Kind != "" {
		s.open(nil, wire.JSON)
		s.lastBookmark = c.ResourceVersion
		s.out.bookmark(s.view, c.ResourceVersion, initialEnd)
	}
	s.out.flush()
	return s.out.err
}

func (*splice) Resync(context.Context, *stream.Change) error                        { return nil }
func (*splice) Synced(context.Context, api.Resource, stream.Checkpoint, bool) error { return nil }
