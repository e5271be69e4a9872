package simapi

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"k8s.io/client-go/rest"
)

// Config returns a config that reaches the server through [Server.RoundTrip].
func (s *Server) Config() *rest.Config {
	return &rest.Config{Host: "http://simapi.invalid", Transport: s}
}

// RoundTrip implements [http.RoundTripper] with no socket and no buffer: the
// server waits for the client to read each byte.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) { return Transport{s}.RoundTrip(r) }

// Transport is [Server.RoundTrip] for any handler.
type Transport struct{ http.Handler }

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		_ = r.Body.Close() // nothing here reads one
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(r.Context())
	reader, writer := io.Pipe()
	w := &pipeWriter{header: http.Header{}, body: writer, code: make(chan int, 1)}
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(context.Cause(ctx)) })
	go func() {
		t.ServeHTTP(w, r.WithContext(ctx))
		w.Flush()
		if stop() {
			writer.CloseWithError(context.Cause(ctx))
		}
	}()
	select {
	case code := <-w.code:
		return &http.Response{
			Status: fmt.Sprintf("%d %s", code, http.StatusText(code)), StatusCode: code,
			Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
			Header: w.header, ContentLength: -1, Body: pipeBody{reader, cancel}, Request: r,
		}, nil
	case <-ctx.Done():
		cancel()
		return nil, context.Cause(ctx)
	}
}

type pipeWriter struct {
	header  http.Header
	body    io.Writer
	code    chan int
	started bool
}

func (w *pipeWriter) Header() http.Header { return w.header }

func (w *pipeWriter) WriteHeader(code int) {
	if !w.started {
		w.started = true
		w.code <- code
	}
}

func (w *pipeWriter) Flush() { w.WriteHeader(http.StatusOK) }

func (w *pipeWriter) Write(p []byte) (int, error) {
	w.Flush()
	return w.body.Write(p)
}

type pipeBody struct {
	io.Reader
	cancel context.CancelFunc
}

func (b pipeBody) Close() error {
	b.cancel()
	return nil
}
