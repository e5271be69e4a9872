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

// maxSpool is how much of an answer is held back so that a failure in the middle
// can be retried. A longer one goes on to the client as it comes.
const maxSpool = 64 << 20

// doubts is how often an answer may be whole and make no sense before the client
// gets it anyway.
const doubts = 6

// fetch is a list, or a reading of discovery, that is tried until the server
// really answers.
type fetch struct {
	call
	healer  *Healer
	w       http.ResponseWriter
	request api.Request
	began   time.Time

	view      *view // what the client will have seen, if that is being kept
	malformed int

	response *api.Response
	spool    [][]byte
	spooled  int
	sent     bool // the client has a part, so there is no second try
}

var errAnswered = errors.New("the client has its answer")

func (h *Healer) fetch(w http.ResponseWriter, r *http.Request, c call) {
	f := &fetch{call: c, healer: h, w: w, began: time.Now(), request: c.request(r)}
	name := "discovery"
	if c.verb == list {
		name = c.name()
	}
	if c.verb == list && c.plain && c.token != "" {
		f.view = h.views.take(c.scope(), pageMark+c.token)
	}
	defer func() { h.views.drop(f.view) }()

	prelude := stream.NewRetrier(h.streamConfig(c.selection), name)
	defer h.show(&activity{status: prelude.Status, request: true})()
	err := prelude.Retry(r.Context(), func(ctx context.Context) error { return f.try(ctx, prelude) })
	if c.verb == list {
		h.absences.listed(c, err == nil)
	}
	switch {
	case err == nil, errors.Is(err, errAnswered):
		prelude.Done()
	case f.sent:
		panic(http.ErrAbortHandler) // A part must not pass for the whole.
	default:
		writeStatus(w, http.StatusServiceUnavailable, err)
	}
}

func (f *fetch) try(ctx context.Context, prelude *stream.Retrier) error {
	f.spool, f.spooled = nil, 0
	err := prelude.Fetch(ctx, f.request, f.overflow, f.read)
	failure, ok := errors.AsType[*api.Error](err)
	switch {
	case err == nil:
		f.send()
		return nil
	case !ok:
		return err
	case f.sent:
		return errors.New(failure.Error()) // Not one to retry.
	case f.final(failure):
		relay(f.w, failure)
		return errAnswered
	}
	if f.verb == list {
		f.healer.tallies.of(resourceOf(&f.call)).streams.Failed(failure.Cause)
	}
	return failure
}

// final reports whether the client should have a failure for its answer.
func (f *fetch) final(failure *api.Error) bool {
	switch {
	case failure.Header == nil:
		return false
	case failure.Cause == api.Unauthorized:
		return f.healer.unrenewed(f.began)
	case failure.Cause == api.Behind:
		return true // The client must ask for another version.
	case failure.Code == http.StatusInternalServerError && failure.Explained != nil && !versionIsNumeric(f.request.Query):
		return true // That is how an older server refuses it.
	case f.verb == discoverGroup:
		// One broken aggregated API must not hold up a client that asks about all.
		return failure.Cause != api.Throttled
	}
	return answers(failure)
}

// unrenewed reports whether credentials that have been refused since a time have
// had their chance to be replaced.
func (h *Healer) unrenewed(since time.Time) bool { return time.Since(since) >= h.config.MaxSilence }

func (f *fetch) read(resp *api.Response) error {
	f.response = resp
	body := io.TeeReader(resp.Body, f)
	var page wire.Page
	var err error
	parsed := f.verb == list && f.plain && f.malformed < doubts && !strings.Contains(resp.Header.Get("Content-Type"), "cbor")
	if parsed {
		page, err = f.readList(body, resp.Format)
	}
	if errors.Is(err, wire.ErrMalformed) {
		f.malformed++
	}
	if err == nil {
		_, err = io.Copy(io.Discard, body)
	}
	switch {
	case err != nil:
		return err
	case f.spooled == 0 && resp.Code == http.StatusOK:
		return io.ErrUnexpectedEOF
	case parsed:
		f.keep(page)
	}
	return nil
}

func (f *fetch) readList(body io.Reader, format wire.Format) (wire.Page, error) {
	views := &f.healer.views
	if f.token == "" {
		views.drop(f.view)
		f.view = views.create(f.scope())
	}
	var key []byte
	return wire.ReadList(body, format, f.selection.Resource.TypeMeta(), func(o *wire.Object) error {
		if f.view == nil {
			return nil
		}
		key = f.view.ledger.KeyOf(key, o)
		entry := stream.Identify(o)
		entry.Body = bytes.Clone(o.Body)
		f.view.ledger.Put(key, entry)
		f.view.learn(o)
		f.view.checkpoint.Opaque = f.view.checkpoint.Opaque || entry.Version.Opaque()
		if !views.fits(f.view) {
			f.healer.complain(f.name())
			views.drop(f.view)
			f.view = nil
		}
		return nil
	})
}

// keep files the view before the client has the list, for it may come straight
// back.
func (f *fetch) keep(page wire.Page) {
	f.healer.views.listed(f.scope(), page.ResourceVersion)
	v := f.view
	if v == nil || page.ResourceVersion == "" {
		return
	}
	f.view = nil
	if v.typ.Kind == "" {
		v.typ = page.ItemType()
	}
	if page.Continue != "" {
		f.healer.views.file(v, pageMark+page.Continue)
		return
	}
	v.checkpoint.ResourceVersion, v.assurance = ledger.ParseVersion(page.ResourceVersion), stream.Assured()
	f.healer.views.file(v, page.ResourceVersion)
}

// Write spools a piece of the answer.
func (f *fetch) Write(p []byte) (int, error) {
	f.spool, f.spooled = append(f.spool, bytes.Clone(p)), f.spooled+len(p)
	return len(p), nil
}

func (f *fetch) overflow() bool {
	if f.spooled <= maxSpool {
		return false
	}
	f.send()
	return true
}

func (f *fetch) send() {
	if !f.sent {
		f.sent = true
		copyHeader(f.w.Header(), f.response.Header)
		f.w.WriteHeader(f.response.Code)
	}
	for _, piece := range f.spool {
		_, _ = f.w.Write(piece) // A client that has gone ends the request's context.
	}
	f.spool = nil
}
