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

// maxMalformed is how many malformed answers of kube-apiserver it takes until one is passed on.
const maxMalformed = 4

// clientList is a list, or a reading of discovery. It is tried until the server really answers, or
// its time is up.
type clientList struct {
	clientRequest
	listBuffer
	healer  *Healer
	request api.Request
	retrier *stream.Retrier
	limits  listLimits

	slow      *sending  // an earlier try that may still be answered
	snapshot  *snapshot // what the client will have seen, if that is being kept
	mistyped  bool      // this try has an object to mend
	tries     int
	malformed int
}

var errAnswered = errors.New("the client has its answer")

func (h *Healer) serveList(w http.ResponseWriter, r *http.Request, c clientRequest) {
	name := "discovery"
	if c.verb == list {
		name = c.name()
	}
	l := &clientList{
		clientRequest: c, listBuffer: listBuffer{w: w, store: &h.snapshots}, healer: h, request: listRequest(r, &c),
		retrier: stream.NewRetrier(h.streamConfig(c.selection), name),
	}
	if c.verb == list && r.RequestURI != "" && !declinesGzip(r) && !h.Upstream().DisableCompression {
		// net/http then leaves the answer compressed, which is far less to hold and to send.
		l.request.Header.Set("Accept-Encoding", "gzip")
	}
	l.limits = l.newLimits(r.Context())
	if c.verb == list && c.supported && c.token != "" {
		l.snapshot = h.snapshots.take(c.scope(), continuePrefix+c.token)
	} else if c.verb == list && c.supported {
		l.askForPresent()
	}
	defer func() { h.snapshots.drop(l.snapshot); l.reset() }()
	defer l.endSlow()

	defer h.register(&activity{status: l.retrier.Status, request: true})()
	err := l.retrier.RetryUntil(r.Context(), l.lastTry, l.try)
	switch failure, ok := errors.AsType[*api.Error](err); {
	case err == nil, errors.Is(err, errAnswered):
		h.outages.answered(l.request.Path)
		l.retrier.Done()
	case l.sent:
		panic(http.ErrAbortHandler) // A part must not look like the whole.
	case !ok:
		writeStatus(w, http.StatusServiceUnavailable, err)
	case failure.Header != nil:
		writeRefusal(w, failure)
	case c.verb != list:
		// Of a failed discovery, client-go shows only a body that is text, and none after a 503 or 504.
		// https://github.com/kubernetes/client-go/blob/v0.34.0/rest/request.go#L1326
		http.Error(w, errorPrefix+err.Error(), http.StatusBadGateway)
	default:
		writeStatus(w, http.StatusBadGateway, err)
	}
}

func (l *clientList) try(ctx context.Context) error {
	l.reset()
	l.mistyped = false
	if l.tries++; l.tries > 1 { // The client limits the rate of its own requests.
		if err := l.healer.client.Pace(ctx); err != nil {
			return err
		}
	}
	err := l.fetch(ctx)
	failure, ok := errors.AsType[*api.Error](err)
	switch {
	case !ok:
		return err
	case l.sent:
		return errors.New(failure.Error()) // Not one to retry.
	case l.verb == list:
		counters, _ := l.healer.counters.Unconfirmed(resourceOf(&l.clientRequest))
		counters.Failed(failure.Cause)
	}
	return failure
}

func (l *clientList) fetch(ctx context.Context) error {
	s, err := l.open(ctx)
	if err != nil {
		return err
	}
	defer s.end()
	l.response = s.response
	body := l.newBody(s)
	defer body.close()

	if code := s.response.Code; code < http.StatusBadRequest {
		l.endSlow()
		err = l.read(body)
	} else if refusal, _ := errors.AsType[*api.Error](s.response.Refusal()); l.isFinal(ctx, refusal) {
		l.add(refusal.Body)
		if err = body.passOn(); err == nil {
			return errAnswered
		}
	} else {
		l.failed(time.Now(), false)
		return refusal
	}
	if err == nil {
		l.Flush()
		return nil
	}
	if ctx.Err() == nil {
		l.failed(time.Now(), false)
	}
	return s.response.Failure(s.ctx, err)
}

// read holds a list until it is whole. It passes on what is no list, unless that is a fault.
func (l *clientList) read(body *listBody) error {
	resp := l.response
	contentType := resp.Header.Get("Content-Type")
	if resp.Code != http.StatusOK {
		return body.passOn()
	}
	var page wire.Page
	content, err := api.Uncompressed(body, resp.Header)
	parsed := l.verb == list && l.supported && !strings.Contains(contentType, "cbor")
	if parsed && err == nil {
		page, err = l.readList(content, resp.Format)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	if err == nil && l.received == 0 {
		err = io.ErrUnexpectedEOF
	}
	if err == nil && l.mistyped && !l.sent {
		err = l.dropMistyped()
	}
	switch {
	case err == nil && parsed:
		l.keep(page)
	case errors.Is(err, wire.ErrTooLarge):
		l.healer.config.Logger.Warn("list is passed on unread", "stream", l.name(), "error", err)
		return body.passOn()
	case errors.Is(err, wire.ErrMalformed):
		// An error page may come from a gateway. Any other such answer comes from an aggregated API.
		fault := originOfGroup(l.group()) == apiServer || strings.HasPrefix(contentType, "text/html") && !l.fromAggregated(body.ctx)
		if l.malformed++; !fault || l.sent || l.malformed == maxMalformed {
			return body.passOn()
		}
	case err != nil && body.ended && l.fromAggregated(body.ctx):
		return nil // It is empty, or only begins like a list.
	}
	return err
}

// group returns the group that the request is about.
func (l *clientList) group() string {
	if l.verb != discoverGroup {
		return l.selection.Resource.Group
	}
	return strings.Split(strings.Trim(l.request.Path, "/"), "/")[1]
}

// fromAggregated reports whether an unusual answer comes from an aggregated API. It may ask the server.
func (l *clientList) fromAggregated(ctx context.Context) bool {
	if l.verb != list {
		return originOfGroup(l.group()) != apiServer
	}
	return l.healer.findOrigin(ctx, l.selection).isAggregated()
}
