package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// maxBuffer is how much of an answer is held back so that a failure in the middle
// can be retried. A longer one goes on to the client as it comes.
const maxBuffer = 64 << 20

// maxMalformed is how many malformed responses it takes until a list is forwarded unparsed.
const maxMalformed = 6

// clientList is a list, or a reading of discovery, that is tried until the server
// really answers.
type clientList struct {
	clientRequest
	healer  *Healer
	w       http.ResponseWriter
	request api.Request
	began   time.Time

	snapshot  *snapshot // what the client will have seen, if that is being kept
	malformed int

	response *api.Response
	buffer   [][]byte
	received int
	sent     bool // the client has a part, so there is no second try
}

var errAnswered = errors.New("the client has its answer")

func (h *Healer) serveList(w http.ResponseWriter, r *http.Request, c clientRequest) {
	l := &clientList{clientRequest: c, healer: h, w: w, began: time.Now(), request: c.upstream(r)}
	name := "discovery"
	if c.verb == list {
		name = c.name()
	}
	if c.verb == list && c.supported && c.token != "" {
		l.snapshot = h.snapshots.take(c.scope(), continuePrefix+c.token)
	}
	defer func() { h.snapshots.drop(l.snapshot) }()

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
	l.buffer, l.received = nil, 0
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
	body := io.TeeReader(resp.Body, l)
	var page wire.Page
	var err error
	parsed := l.verb == list && l.supported && l.malformed < maxMalformed && !strings.Contains(resp.Header.Get("Content-Type"), "cbor")
	if parsed {
		page, err = l.readList(body, resp.Format)
	}
	if errors.Is(err, wire.ErrMalformed) {
		l.malformed++
	}
	if err == nil {
		_, err = io.Copy(io.Discard, body)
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

func (l *clientList) readList(body io.Reader, format wire.Format) (wire.Page, error) {
	store := &l.healer.snapshots
	if l.token == "" {
		store.drop(l.snapshot)
		l.snapshot = store.create(l.scope())
	}
	var key []byte
	return wire.ReadList(body, format, l.selection.Resource.TypeMeta(), func(o *wire.Object) error {
		if l.snapshot == nil {
			return nil
		}
		key = l.snapshot.ledger.KeyOf(key, o)
		entry := stream.Identify(o)
		entry.Body = bytes.Clone(o.Body)
		l.snapshot.ledger.Put(key, entry)
		l.snapshot.noteType(o)
		l.snapshot.checkpoint.Opaque = l.snapshot.checkpoint.Opaque || entry.Version.Opaque()
		if !store.fits(l.snapshot) {
			l.healer.warnMemoryFull(l.name())
			store.drop(l.snapshot)
			l.snapshot = nil
		}
		return nil
	})
}

// keep stores the snapshot before the client has the list, since it may watch at once.
func (l *clientList) keep(page wire.Page) {
	l.healer.snapshots.listed(l.scope(), page.ResourceVersion)
	snap := l.snapshot
	if snap == nil || page.ResourceVersion == "" {
		return
	}
	l.snapshot = nil
	if snap.typ.Kind == "" {
		snap.typ = page.ItemType()
	}
	if page.Continue != "" {
		l.healer.snapshots.put(snap, continuePrefix+page.Continue)
		return
	}
	snap.checkpoint.ResourceVersion, snap.handover = ledger.ParseVersion(page.ResourceVersion), stream.JustListed()
	l.healer.snapshots.put(snap, page.ResourceVersion)
}

// Write buffers a piece of the answer.
func (l *clientList) Write(p []byte) (int, error) {
	l.buffer, l.received = append(l.buffer, bytes.Clone(p)), l.received+len(p)
	return len(p), nil
}

func (l *clientList) NeedsFlush() bool { return l.received > maxBuffer }

func (l *clientList) Flush() {
	if !l.sent {
		l.sent = true
		copyHeader(l.w.Header(), l.response.Header)
		l.w.WriteHeader(l.response.Code)
	}
	for _, piece := range l.buffer {
		_, _ = l.w.Write(piece) // A client that has gone ends the request's context.
	}
	l.buffer = nil
}
