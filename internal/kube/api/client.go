// Package api makes requests of an API server over connections of its own, and
// sorts their failures into classes. It never repeats a request that the server may have seen.
package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// Lists and retries share one rate, so that hundreds of streams that start or
// recover together arrive as a queue. A rate, unlike a number of slots, cannot be
// used up by requests that hang.
const (
	paceRate  = 100
	paceBurst = 25
)

// Client talks to one API server. It is safe for concurrent use.
type Client struct {
	config     *rest.Config
	server     *url.URL
	maxSilence time.Duration
	pace       *rate.Limiter
	budget     *Budget
	pools      pools
	authorizer

	watchNotFound atomic.Pointer[time.Time] // when a watch last got a 404
	heldBytes     atomic.Int64              // see [heldBody]
}

// ServerURL returns the address of the server that config names.
func ServerURL(config *rest.Config) (*url.URL, error) {
	if config == nil {
		return nil, errors.New("the client configuration is nil")
	}
	if config.Host == "" {
		return nil, errors.New("the client configuration names no server")
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		// The error would repeat the address, and with it any password.
		return nil, errors.New("the server's address is neither a URL nor a host:port pair")
	}
	return server, nil
}

// New reads the files that config names, and fails if it cannot be used. Dead
// connections are noticed within a third of maxSilence.
func New(config *rest.Config, maxSilence time.Duration) (*Client, error) {
	return NewLogin(rest.CopyConfig(config), nil, maxSilence).NewClient(maxSilence)
}

// NewClient is [New] for a client that shares the Login with others.
func (l *Login) NewClient(maxSilence time.Duration) (*Client, error) {
	server, err := ServerURL(l.first)
	if err == nil {
		err = l.Check()
	}
	if err != nil {
		return nil, err
	}
	c := &Client{
		config:     new(*l.first),
		server:     server,
		maxSilence: maxSilence,
		pace:       rate.NewLimiter(paceRate, paceBurst),
		budget:     newBudget(maxSilence),
		authorizer: authorizer{login: l},
		pools:      pools{maxSilence: maxSilence, dialing: make(chan struct{}, 1), retirements: map[Cause]*rate.Limiter{}},
	}
	c.pools.create = func(kind poolKind, buffer int) (*pool, error) {
		return newPool(c.transportConfig(), kind, buffer, maxSilence)
	}
	if c.config.UserAgent == "" {
		c.config.UserAgent = rest.DefaultKubernetesUserAgent() + " steadywatch"
	}
	c.tls.Store(new(l.last().tls))
	p, err := c.pools.acquire(route{})
	if err != nil {
		return nil, fmt.Errorf("unusable client configuration: %w", err)
	}
	p.release()
	return c, nil
}

// Server returns the server's address without any credentials.
func (c *Client) Server() string {
	return (&url.URL{Scheme: c.server.Scheme, Host: c.server.Host, Path: c.server.Path}).String()
}

// Close ends each connection as soon as no request is using it. Later requests dial again.
func (c *Client) Close() {
	c.stopPolling()
	c.pools.retireAll(0, true)
}

// Redial makes later requests use new connections, unless the present ones are
// younger than minAge. The caller must limit how often it does so.
func (c *Client) Redial(minAge time.Duration) { c.pools.retireAll(minAge, false) }

// Budget returns the budget for the requests that can wait.
func (c *Client) Budget() *Budget { return c.budget }

// Pace waits until the shared rate allows one list or retry.
func (c *Client) Pace(ctx context.Context) error {
	reservation := c.pace.Reserve()
	if err := backoff.Sleep(ctx, reservation.Delay()); err != nil {
		reservation.Cancel()
		return err
	}
	return nil
}

// Response is an answer, which must be closed. That of [Client.Do] is a 200, or a 304 if the request had an ETag.
type Response struct {
	Body   io.Reader
	Format wire.Format
	Header http.Header
	Code   int

	pool    *pool
	close   func()
	refusal func() error
}

// Connection identifies the connection that brought a response, and so the API server
// behind it. Values can be compared. The zero value is any connection.
type Connection struct{ pool *pool }

// Failed reports a failure that only the caller can see. Later requests use another
// connection, unless that would cause too many handshakes.
func (c Connection) Failed(cause Cause) {
	if c.pool != nil {
		c.pool.failed(cause)
	}
}

// Connection returns the connection that brought the response.
func (r *Response) Connection() Connection { return Connection{r.pool} }

// Refusal returns the answer as an [*Error]. That has the start of the body, and Body has the rest.
func (r *Response) Refusal() error { return r.refusal() }

// Close ends the request.
func (r *Response) Close() { r.close() }

// Failure classifies an error from reading the body. If ctx ended the request,
// its cause is the answer.
func (r *Response) Failure(ctx context.Context, err error) error {
	if errors.Is(err, wire.ErrMalformed) {
		r.pool.failed(Malformed)
		return &Error{Cause: Malformed, Err: err}
	}
	return r.pool.failure(ctx, Broken, Errorf(Broken, "connection lost: %w", err))
}

// Do sends a request. Its error is an [*Error], or ctx's cause. A cause of class
// [Stalled] makes later requests dial again.
func (c *Client) Do(ctx context.Context, r Request) (*Response, error) {
	resp, err := c.Open(ctx, r)
	if err != nil || resp.Code == http.StatusOK || resp.Code == http.StatusNotModified && r.ETag != "" {
		return resp, err
	}
	defer resp.Close()
	return nil, resp.Refusal()
}

type headerKey struct{}

// WithHeader adds headers to each [Request] that is made with the returned context.
func WithHeader(ctx context.Context, header http.Header) context.Context {
	return context.WithValue(ctx, headerKey{}, header)
}

// Open is [Client.Do] for an answer with any status.
func (c *Client) Open(ctx context.Context, r Request) (*Response, error) {
	req := &http.Request{Method: http.MethodGet, URL: c.url(r.Path, "", cmp.Or(r.RawQuery, r.Query.Encode())), Header: http.Header{"Accept": {r.Accept}}}
	other, _ := ctx.Value(headerKey{}).(http.Header)
	maps.Copy(req.Header, other)
	maps.Copy(req.Header, r.Header)
	if r.ETag != "" {
		req.Header.Set("If-None-Match", r.ETag)
	}
	to, began := routeOf(r), time.Now()
	resp, p, used, err := c.send(req.WithContext(countSends(ctx)), to) //nolint:bodyclose // Response.Close does.
	if err != nil {
		return nil, err
	}
	uncompressRefusal(resp)
	response := &Response{
		Body: resp.Body, Format: wire.FormatOf(resp.Header.Get("Content-Type")), Header: resp.Header, Code: resp.StatusCode, pool: p,
	}
	response.close = func() {
		_ = resp.Body.Close() // Nothing was written, so nothing can be lost.
		if cause := context.Cause(ctx); cause == nil && time.Since(began) >= to.timeout*9/10 {
			p.answered()
		} else if cause == nil || CauseOf(cause) != "" {
			p.watchFailed(to.watch)
		}
		p.release()
	}
	response.refusal = func() error {
		refused := responseError(resp)
		if refused.Cause == ServerError || refused.Cause == NotFound && !c.expectsNotFound(r) {
			p.failed(refused.Cause)
		}
		return used.mark(refused)
	}
	return response, nil
}

// expectsNotFound reports whether a 404 is the normal answer to a search for a resource that
// is absent. A watch is for a resource that was found, so after its 404 other backends are
// tried for a while.
func (c *Client) expectsNotFound(r Request) bool {
	if r.Query.Has("watch") {
		c.watchNotFound.Store(new(time.Now()))
	}
	last := c.watchNotFound.Load()
	return r.Path != "/api" && r.Path != "/apis" && (last == nil || time.Since(*last) > c.maxSilence)
}

// Get makes one paced request, which has timeout for its whole answer. An error of
// read is classified as by [Response.Failure].
func (c *Client) Get(ctx context.Context, r Request, timeout time.Duration, read func(*Response) error) error {
	if err := c.Pace(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, Errorf(Stalled, "stalled: no answer to %s within %v", r.Path, timeout))
	defer cancel()
	resp, err := c.Do(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Close()
	if err := read(resp); err != nil {
		return resp.Failure(ctx, err)
	}
	return nil
}

// send makes one attempt. If it succeeds, the caller must release the pool.
func (c *Client) send(req *http.Request, to route) (*http.Response, *pool, sentWith, error) {
	used, err := c.authorize(req)
	if err != nil {
		return nil, nil, used, err
	}
	p, err := c.pools.acquire(to)
	if err != nil {
		return nil, nil, used, c.unreachable(err)
	}
	if to.write {
		c.preventResend(req, p)
	}
	req, stop := c.limitConnect(req)
	defer stop()
	var reached progress
	resp, err := p.roundTrip(req, &reached)
	if err != nil {
		defer p.release()
		if err = withoutAdvice(err); to.write && unseen(err) {
			return nil, nil, used, c.unreachable(err) // net/http dials again if it must.
		}
		cause := Unreachable
		if reached.connection.Load() {
			cause = Broken // The connection may still be open.
		}
		err = p.failure(req.Context(), cause, c.unreachable(err))
		if CauseOf(err) != "" {
			p.watchFailed(to.watch)
		}
		// The user's own Transport may not report its connections.
		if CauseOf(err) == Stalled && !reached.connection.Load() && c.config.Transport == nil {
			err = &Error{Cause: Stalled, Err: fmt.Errorf("no connection to %s: %w", c.Server(), err), Unsent: true}
		}
		return nil, nil, used, used.mark(err)
	}
	if resp.StatusCode == http.StatusUnauthorized && !used.otherToken {
		used.refused()
		p.failed(Unauthorized) // Another backend may accept the credentials.
	}
	return resp, p, used, nil
}

func (c *Client) unreachable(err error) *Error {
	return Errorf(Unreachable, "cannot reach %s: %w", c.Server(), err)
}

// url puts a path under the server's own, which a gateway may have.
func (c *Client) url(path, escaped, query string) *url.URL {
	return &url.URL{
		Scheme: c.server.Scheme, Host: c.server.Host, RawQuery: query,
		Path:    strings.TrimSuffix(c.server.Path, "/") + path,
		RawPath: strings.TrimSuffix(c.server.EscapedPath(), "/") + escaped,
	}
}

// failure returns err, unless ctx caused it. For the pool, err is of the given class.
func (p *pool) failure(ctx context.Context, class Cause, err *Error) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil:
		p.failed(class)
		return err
	case CauseOf(cause) == Stalled:
		p.failed(Stalled)
	}
	return cause
}
