package faults

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
)

// forward forwards the request and passes the response through the faults. It is
// not left to [httputil.ReverseProxy], which could not be woken on a quiet
// watch, and which flushes under a mutex that can stop a bubble's clock.
func (x *exchange) forward() error {
	dropHopHeaders(x.out.Header)
	response, err := x.proxy.upstream.requests.RoundTrip(x.out)
	if err != nil {
		return x.unreachable(err)
	}
	defer func() { _ = response.Body.Close() }()
	dropHopHeaders(response.Header)
	ok := response.StatusCode == http.StatusOK
	x.codec = frame.For(response.Header.Get("Content-Type"))
	if x.codec == nil && x.socket != nil {
		x.codec = frame.For(x.acceptedType()) // A gateway has changed the Content-Type.
	}
	x.record.Opaque = ok && isWatch(x.record) && x.codec == nil
	if x.client.Method != http.MethodHead {
		response.Header.Del("Content-Length") // a fault may change it
	}
	var body io.Reader = response.Body
	if ok && len(x.rewrites) > 0 {
		if body, err = x.rewrite(body); err != nil {
			return err
		}
		response.Header.Del("Etag") // or the client would cache the changed body
	}
	if err := x.writeHeader(response.StatusCode, response.Header); err != nil {
		return err
	}
	if ok && isWatch(x.record) {
		return x.forwardWatch(response.Body)
	}
	return x.forwardBody(body, ok && isList(x.record))
}

// unreachable answers as a gateway does whose backend is down.
func (x *exchange) unreachable(cause error) error {
	if x.client.Context().Err() != nil {
		return errClientGone
	}
	err := x.answerStatus(failure(http.StatusBadGateway, "the fault proxy cannot reach the API server: "+cause.Error()))
	if errors.Is(err, errFinished) {
		return nil
	}
	return err
}

func (x *exchange) rewrite(r io.Reader) (io.Reader, error) {
	body, err := io.ReadAll(r)
	if err != nil {
		return nil, errServerBroken
	}
	for _, rewrite := range x.rewrites {
		body = rewrite(body)
	}
	return bytes.NewReader(body), nil
}

// forwardBody streams anything but a watch, and notes a list's version on the way.
func (x *exchange) forwardBody(body io.Reader, list bool) error {
	t := &passThrough{x: x, body: body, arrived: time.Now()}
	if list && x.codec != nil {
		// A client may disconnect at the list's last byte, so the record is updated with that byte.
		t.ahead = bufio.NewReader(body)
		t.body = t.ahead
		header, _ := x.codec.ListHeader(t) // what is not a list still passes
		t.whole.version = header.ResourceVersion
		x.noteKind(header)
		if !x.record.IsContinuePage() && x.record.Query.Get("resourceVersionMatch") != "Exact" {
			x.reportVersion(header.ResourceVersion)
		}
	}
	if _, err := io.Copy(io.Discard, t); err != nil {
		return err
	}
	return x.stage(piece{delivered: t.whole})
}

// A passThrough passes what is read through it to the client, one read late. So the
// proxy has understood the bytes before the client can act on them.
type passThrough struct {
	x       *exchange
	body    io.Reader
	arrived time.Time
	held    []byte
	err     error

	ahead *bufio.Reader // of a list, to see whether what is held is its end
	whole delivered
}

func (t *passThrough) Read(p []byte) (int, error) {
	if err := t.pass(); err != nil {
		t.held, t.err = nil, err
	}
	if t.err != nil {
		return 0, t.err
	}
	n, err := t.body.Read(p)
	t.held, t.err = bytes.Clone(p[:n]), err
	if err != nil && !errors.Is(err, io.EOF) {
		t.err = errServerBroken
	}
	return n, nil
}

func (t *passThrough) pass() error {
	if t.err != nil && len(t.held) == 0 {
		return nil
	}
	if _, err := t.x.applyFaults(); err != nil {
		return err
	}
	p := piece{data: t.held, arrived: t.arrived}
	t.held = nil
	if t.ahead != nil && len(p.data) > 0 {
		if _, err := t.ahead.Peek(1); errors.Is(err, io.EOF) {
			p.delivered, t.err = t.whole, err
		} else if err != nil {
			t.err = errServerBroken
		}
	}
	return t.x.stage(p)
}

// upgrade joins client and server for exec, attach and port-forward.
func (x *exchange) upgrade() (err error) {
	// ReverseProxy aborts by panicking, and the record must still be closed.
	defer func() {
		if r := recover(); r == http.ErrAbortHandler { //nolint:errorlint // it is never wrapped
			err = errServerBroken
		} else if r != nil {
			panic(r)
		}
	}()
	proxy := httputil.ReverseProxy{
		Rewrite:   func(*httputil.ProxyRequest) {},
		Transport: x.proxy.upstream.upgrades,
		ErrorLog:  slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		ModifyResponse: func(response *http.Response) error {
			x.record.Status = response.StatusCode
			x.record.Opaque = isWatch(x.record) && response.StatusCode < http.StatusMultipleChoices
			x.proxy.requestLog.update(x.record)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = x.unreachable(cause) },
	}
	proxy.ServeHTTP(x.w, x.out)
	return err
}
