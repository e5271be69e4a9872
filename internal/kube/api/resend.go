package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// maxRefusals is how often a write is sent to a server that says each time that it has not seen it.
const maxRefusals = 8

// routeOfForwarded chooses HTTP/1.1 for an upgrade, which HTTP/2 lacks, and for a write without a body
// that may reach any program. On HTTP/2, [Client.preventResend] leaves its length unknown, and the
// server would pass it on as chunked.
func routeOfForwarded(req *http.Request, patient bool) route {
	upgrade, connects := req.Header.Get("Upgrade") != "", MayConnect(req.URL.Path)
	http1 := upgrade || connects && !isSafe(req.Method) && !hasBody(req)
	return route{poolKind: poolKind{http1, patient}, write: !isSafe(req.Method) || upgrade || connects}
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// sendUntilSeen sends a request again while it is certain that the server has not seen it.
func (c *Client) sendUntilSeen(req *http.Request, to route, dials int) (*http.Response, *pool, error) {
	// The user's own Transport may report neither.
	var traced, written atomic.Bool
	ctx := httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { traced.Store(true) }, WroteHeaders: func() { written.Store(true) },
	})
	for try := 1; ; try++ {
		written.Store(false)
		resp, p, _, err := c.send(req.Clone(ctx), to) // That adds the credentials to the headers.
		failure, ok := errors.AsType[*Error](err)
		again := ok && (unseen(err) && try < maxRefusals || traced.Load() && !written.Load() && !failure.TimedOut() && try < dials)
		if !again || try > 1 && backoff.Sleep(ctx, backoff.Delay(try-1, time.Second)) != nil {
			return resp, p, err
		}
		if req.GetBody != nil {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, nil, Errorf(failure.Cause, "%w; %w", failure, err)
			}
		}
	}
}

func isSafe(method string) bool {
	return slices.Contains([]string{"", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}, method)
}

// MayConnect reports whether a path names a subresource such as exec or proxy, where even a GET
// can have effects and last for ever. An aggregated API may give one any name.
func MayConnect(path string) bool {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	root := map[string]int{"api": 2, "apis": 3}[parts[0]]
	if root == 0 || len(parts) <= root {
		return false
	}
	if parts = parts[root:]; len(parts) > 3 && parts[0] == "namespaces" {
		parts = parts[2:]
	} else if parts[0] == "namespaces" {
		return false
	}
	return len(parts) > 3 || len(parts) == 3 && !slices.Contains([]string{"status", "scale", "log"}, parts[2])
}

// preventResend keeps net/http from sending a write again that the server may have acted on. It would
// do so after PROTOCOL_ERROR, and on HTTP/1.1 if a used connection breaks and the request looks
// idempotent. But it never does with a body that it cannot rewind. See http2canRetryError and
// shouldRetryRequest in h2_bundle.go and transport.go of https://github.com/golang/go/tree/go1.26.0/src/net/http
func (c *Client) preventResend(req *http.Request, p *pool) {
	http1 := c.config.Transport == nil && (p.unshared.Load() || c.server.Scheme == "http")
	if http1 && !isSafe(req.Method) && req.Header["Idempotency-Key"] == nil && req.Header["X-Idempotency-Key"] == nil {
		return
	}
	req.GetBody = nil
	if !hasBody(req) {
		req.Body, req.TransferEncoding = io.NopCloser(strings.NewReader("")), []string{"identity"} // not chunked
	}
}

// On HTTP/1.1, net/http sends a read again at once whenever a connection that was idle breaks. Once is right,
// since the server may just have closed it. But it goes on through all idle connections, and with one
// dial to spare there is always another, so a server that resets each request would get a hot loop.
const maxSends = 2

type sendsKey struct{}

// countSends returns the context for a request that [limitSends] applies to.
func countSends(ctx context.Context) context.Context {
	sends := new(atomic.Int32)
	return httptrace.WithClientTrace(context.WithValue(ctx, sendsKey{}, sends), &httptrace.ClientTrace{WroteHeaders: func() { sends.Add(1) }})
}

type proxyFunc = func(*http.Request) (*url.URL, error)

// limitSends wraps a transport's Proxy, which is the only hook that can fail a request between two tries.
func limitSends(proxy proxyFunc) proxyFunc {
	return func(req *http.Request) (*url.URL, error) {
		if sends, ok := req.Context().Value(sendsKey{}).(*atomic.Int32); ok && sends.Load() >= maxSends {
			return nil, errors.New("one connection after another broke before an answer")
		}
		return proxy(req)
	}
}

// unseen reports whether the server has said that it will not act on a request, or had closed the
// connection before it. net/http has only texts for those. See
// https://www.rfc-editor.org/rfc/rfc9113#section-8.7
func unseen(err error) bool {
	return slices.ContainsFunc([]string{
		"http2: Transport received Server's graceful shutdown GOAWAY", "http2: Transport received GOAWAY from server ErrCode:",
		"; REFUSED_STREAM", "http: server closed idle connection",
	}, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// withoutAdvice removes what net/http tells the programmer after [Client.preventResend].
func withoutAdvice(err error) error {
	_, rest, _ := strings.Cut(err.Error(), "cannot retry err [")
	if cause, _, found := strings.Cut(rest, "] after Request.Body was written"); found {
		return errors.New(cause)
	}
	return err
}
