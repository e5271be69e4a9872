package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// maxMalformed is how many malformed responses it takes until a list is forwarded unparsed.
const maxMalformed = 6

// clientList is a list, or a reading of discovery, that is tried until the server
// really answers.
type clientList struct {
	clientRequest
	listBuffer
	healer  *Healer
	request api.Request
	began   time.Time

	snapshot  *snapshot // what the client will have seen, if that is being kept
	malformed int
}

var errAnswered = errors.New("the client has its answer")

func (h *Healer) serveList(w http.ResponseWriter, r *http.Request, c clientRequest) {
	l := &clientList{clientRequest: c, listBuffer: listBuffer{w: w, store: &h.snapshots}, healer: h, began: time.Now(), request: c.upstream(r)}
	name := "discovery"
	if c.verb == list {
		name = c.name()
	}
	if c.verb == list && c.supported && c.token != "" {
		l.snapshot = h.snapshots.take(c.scope(), continuePrefix+c.token)
	}
	defer func() { h.snapshots.drop(l.snapshot); l.reset() }()

	retrier := stream.NewRetrier(h.streamConfig(c.selection), name)
	defer h.register(&activity{status: retrier.Status, request: true})()
	ended := h.detector.listing(c) // No watch has the key of a discovery request.
	err := retrier.Retry(r.Context(), func(ctx context.Context) error { return l.try(ctx, retrier) })
	ended(err == nil)
	switch {
	case err == nil, errors.Is(err, errAnswered):
		retrier.Done()
	case l.sent:
		panic(http.ErrAbortHandler) // A part must not look like the whole.
	default:
		writeStatus(w, http.StatusServiceUnavailable, err)
	}
}

func (l *clientList) try(ctx context.Context, retrier *stream.Retrier) error {
	l.reset()
	err := retrier.Fetch(ctx, l.request, l, l.read)
	failure, ok := errors.AsType[*api.Error](err)
	switch {
	case err == nil:
		l.Flush()
		return nil
	case !ok:
		return err
	case l.sent:
		return errors.New(failure.Error()) // Not one to retry.
	case l.isFinal(failure):
		writeRefusal(l.w, failure)
		return errAnswered
	}
	if l.verb == list {
		l.healer.counters.Of(resourceOf(&l.clientRequest)).Failed(failure.Cause)
	}
	return failure
}

func (l *clientList) read(resp *api.Response) error {
	l.response = resp
	var page wire.Page
	var err error
	parsed := l.verb == list && l.supported && l.malformed < maxMalformed && !strings.Contains(resp.Header.Get("Content-Type"), "cbor")
	if parsed {
		page, err = l.readList(l, resp.Format)
	}
	if errors.Is(err, wire.ErrMalformed) {
		l.malformed++
	}
	if err == nil {
		_, err = io.Copy(io.Discard, l)
	}
	switch {
	case err != nil:
		return err
	case l.received == 0 && resp.Code == http.StatusOK:
		return io.ErrUnexpectedEOF
	case parsed:
		l.keep(page)
	}
	return nil
}
