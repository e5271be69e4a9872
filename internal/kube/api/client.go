// Package api makes requests of an API server over connections of its own, and
// sorts their failures into classes. It never retries.
package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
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
	token      tokenFile
	plugin     *plugin // nil without one

	mu    sync.Mutex
	pools map[bool]*pool // the current ones, by whether they avoid HTTP/2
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
// HTTP/2 connections are noticed within a quarter of maxSilence.
func New(config *rest.Config, maxSilence time.Duration) (*Client, error) {
	server, err := ServerURL(config)
	if err != nil {
		return nil, err
	}
	c := &Client{
		config:     rest.CopyConfig(config),
		server:     server,
		maxSilence: maxSilence,
		pace:       rate.NewLimiter(paceRate, paceBurst),
		budget:     newBudget(maxSilence),
		token:      tokenFile{path: config.BearerTokenFile, last: config.BearerToken},
		pools:      map[bool]*pool{},
	}
	if c.config.UserAgent == "" {
		c.config.UserAgent = rest.DefaultKubernetesUserAgent() + " steadywatch"
	}
	if config.ExecProvider != nil || config.AuthProvider != nil {
		c.plugin = new(plugin)
	}
	if _, err := c.token.read(); err != nil {
		return nil, err
	}
	if c.pools[false], err = newPool(c.config, c.plugin, false, maxSilence); err != nil {
		return nil, fmt.Errorf("unusable client configuration: %w", err)
	}
	return c, nil
}

// Server returns the server's address without any credentials.
func (c *Client) Server() string {
	return (&url.URL{Scheme: c.server.Scheme, Host: c.server.Host, Path: c.server.Path}).String()
}

// Close ends each connection as soon as no request is using it.
func (c *Client) Close() { c.Redial(0) }

// Redial makes later requests use new connections, unless the present ones are
// younger than minAge.
func (c *Client) Redial(minAge time.Duration) {
	c.mu.Lock()
	pools := maps.Clone(c.pools)
	c.mu.Unlock()
	for _, p := range pools {
		c.replace(p, minAge)
	}
}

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

// Response is a 200, or a 304 if the request had an ETag. It must be closed.
type Response struct {
	Body   io.Reader
	Format wire.Format
	Header http.Header
	Code   int

	client *Client
	pool   *pool
	closer io.Closer
}

// Connection identifies the connection that brought a response, and so the API server
// behind it. Values can be compared. The zero value is any connection.
type Connection struct{ pool *pool }

// Connection returns the connection that brought the response.
func (r *Response) Connection() Connection { return Connection{r.pool} }

// Close ends the request.
func (r *Response) Close() {
	_ = r.closer.Close() // Nothing was written, so nothing can be lost.
	r.pool.release()
}

// Failure classifies an error from reading the body. If ctx ended the request,
// its cause is the answer.
func (r *Response) Failure(ctx context.Context, err error) error {
	if errors.Is(err, wire.ErrMalformed) {
		r.client.replace(r.pool, minPoolAge)
		return &Error{Cause: Malformed, Err: err}
	}
	return r.client.failure(ctx, r.pool, Errorf(Broken, "connection lost: %w", err))
}

// Do sends a request. Its error is an [*Error], or ctx's cause. A cause of class
// [Stalled] makes later requests dial again.
func (c *Client) Do(ctx context.Context, r Request) (*Response, error) {
	req := &http.Request{Method: http.MethodGet, URL: c.url(r.Path, "", r.Query.Encode()), Header: http.Header{"Accept": {r.Accept}}}
	maps.Copy(req.Header, r.Header)
	if r.ETag != "" {
		req.Header.Set("If-None-Match", r.ETag)
	}
	token := c.token.authorize(req)
	resp, p, err := c.send(req.WithContext(ctx), r.HTTP1) //nolint:bodyclose // Response.Close does.
	if err != nil {
		return nil, err
	}
	response := &Response{
		Body: resp.Body, Format: wire.FormatOf(resp.Header.Get("Content-Type")), Header: resp.Header, Code: resp.StatusCode,
		client: c, pool: p, closer: resp.Body,
	}
	if resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusNotModified && r.ETag != "" {
		return response, nil
	}

	defer response.Close()
	refused := responseError(resp)
	if refused.Cause == Unauthorized {
		refused.credentials = fingerprint(c.config, token)
	}
	if refused.Cause == NotFound || refused.Cause == ServerError {
		// Another backend may do better, but an overloaded one needs no more handshakes.
		c.replace(p, c.maxSilence/6)
	}
	return nil, refused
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
func (c *Client) send(req *http.Request, http1 bool) (*http.Response, *pool, error) {
	p, err := c.acquire(http1)
	if err != nil {
		return nil, nil, c.unreachable(err)
	}
	var reached progress
	resp, err := p.roundTrip(req, &reached)
	if err != nil {
		defer p.release()
		err = c.failure(req.Context(), p, c.unreachable(err))
		// The user's own Transport may not report its connections.
		if CauseOf(err) == Stalled && !reached.connection.Load() && c.config.Transport == nil {
			err = &Error{Cause: Stalled, Err: fmt.Errorf("no connection to %s: %w", c.Server(), err), Unsent: true}
		}
		return nil, nil, err
	}
	if resp.StatusCode == http.StatusUnauthorized {
		c.replace(p, minPoolAge) // A new connection presents the current certificate.
	}
	return resp, p, nil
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

// failure returns err, unless ctx caused it.
func (c *Client) failure(ctx context.Context, p *pool, err *Error) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil:
		c.replace(p, minPoolAge)
		return err
	case CauseOf(cause) == Stalled:
		c.replace(p, 0)
		if errors.Is(err, errPluginHangs) {
			return Errorf(Stalled, "%w, as %w", cause, errPluginHangs)
		}
	}
	return cause
}

// minPoolAge is the age below which a failure does not replace the connections:
// many streams that fail together must not each cause a handshake.
const minPoolAge = time.Second

// replace stops new requests from using p. Those in progress may be healthy, and
// go on.
func (c *Client) replace(p *pool, minAge time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pools[p.http1] == p && time.Since(p.created) >= minAge {
		delete(c.pools, p.http1)
		p.release()
	}
}

func (c *Client) acquire(http1 bool) (*pool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pools[http1]
	if p == nil {
		var err error
		if p, err = newPool(c.config, c.plugin, http1, c.maxSilence); err != nil {
			return nil, err
		}
		c.pools[http1] = p
	}
	p.users.Add(1)
	return p, nil
}
