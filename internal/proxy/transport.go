package proxy

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
)

// Wrapper is for clients in this process. Its transport serves lists and watches itself,
// and gives all else to next.
func (h *Healer) Wrapper() func(next http.RoundTripper) http.RoundTripper {
	h.client.Login().SharePlugin()
	return func(next http.RoundTripper) http.RoundTripper { return &transport{h, next} }
}

type transport struct {
	healer *Healer
	next   http.RoundTripper
}

// WrappedRoundTripper lets client-go find the dialer and the TLS configuration.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	path, ours := t.healer.client.Relative(r.URL)
	c := parse(r, path)
	t.healer.noteRequest()
	if foreign := !ours || !t.healer.client.MayHaveSent(r.Header.Get("Authorization")); foreign || c.verb == other || nextDials(r) {
		return t.passOn(r, path, foreign)
	}
	if c.webSocket {
		// As in net/http, the request's context limits only the handshake.
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer context.AfterFunc(r.Context(), cancel)()
		r = r.WithContext(ctx)
	}

	ctx, cancel := context.WithCancel(r.Context())
	inner := r.Clone(ctx)
	inner.URL.Path, inner.URL.RawPath = path, ""
	p := &pipe{header: http.Header{}, body: newPipeBody(cancel), answered: make(chan int, 1)}
	go func() {
		defer cancel()
		// A client that has stopped reading must not keep the writer waiting.
		defer context.AfterFunc(ctx, func() { p.body.end(ctx.Err()) })()
		defer context.AfterFunc(t.healer.ctx, func() { p.body.end(errClosed) })()
		defer p.finish(ctx)
		t.healer.serve(p, inner, c)
	}()

	code := <-p.answered
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	if p.hijacked != nil {
		return readUpgrade(p.hijacked, r)
	}
	return &http.Response{
		StatusCode: code, Status: strconv.Itoa(code) + " " + http.StatusText(code),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: p.sent, Body: p.body, ContentLength: -1, Request: r,
	}, nil
}

// forward uses the Healer's client if the program's own credentials may be out of date.
// For a request that asks for a stream protocol, next must make the connection.
func (t *transport) forward(r *http.Request, path string) (*http.Response, error) {
	if t.healer.Cluster().Reload == nil || r.Header.Get("X-Stream-Protocol-Version")+r.Header.Get("Sec-Websocket-Protocol") != "" || nextDials(r) {
		return t.next.RoundTrip(r)
	}
	out := r.Clone(r.Context())
	out.URL.Path, out.URL.RawPath = path, strings.TrimPrefix(r.URL.RawPath, strings.TrimSuffix(r.URL.Path, path))
	return t.healer.client.Forward(out, 1)
}

// pipe is a ResponseWriter whose other end is a Response.
type pipe struct {
	header, sent http.Header
	body         *pipeBody
	answered     chan int
	hijacked     net.Conn // the client's end
}

func (p *pipe) Header() http.Header { return p.header }

func (p *pipe) WriteHeader(code int) {
	if p.sent == nil && (code >= http.StatusOK || p.hijacked != nil) {
		p.sent = p.header.Clone()
		p.answered <- code
	}
}

func (p *pipe) Write(b []byte) (int, error) {
	p.WriteHeader(http.StatusOK)
	return p.body.Write(b)
}

func (p *pipe) Flush() { p.WriteHeader(http.StatusOK) }

// finish does what net/http does when a handler returns or aborts.
func (p *pipe) finish(ctx context.Context) {
	p.WriteHeader(http.StatusOK)
	switch cause := recover(); cause {
	case nil:
		p.body.end(cmp.Or(ctx.Err(), io.EOF))
	case http.ErrAbortHandler:
		p.body.end(io.ErrUnexpectedEOF)
	default:
		panic(cause)
	}
}
