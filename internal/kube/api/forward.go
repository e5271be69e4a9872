package api

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
)

// RoundTrip is [Client.Forward] with one dial, and without [patience].
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	return c.forward(req, routeOfForwarded(req, false), 1)
}

// Forward sends another client's request to the server, with this client's credentials. Only the
// path and query of its URL count, so it can go nowhere else. A write is sent again only if the
// server has not seen it. dials is how often a request may fail at once, before any of it is sent.
func (c *Client) Forward(req *http.Request, dials int) (*http.Response, error) {
	return c.forward(req, routeOfForwarded(req, true), dials)
}

func (c *Client) forward(req *http.Request, to route, dials int) (*http.Response, error) {
	out := req.Clone(req.Context())
	out.URL, out.Host = c.url(req.URL.Path, req.URL.EscapedPath(), req.URL.RawQuery), ""
	if !c.passesOn.Load() {
		out.Header.Del("Authorization")
	} else if out.Header["Authorization"] == nil {
		out.Header["Authorization"] = []string{} // It is anonymous.
	}
	end := func() {}
	if hasBody(req) && req.GetBody == nil {
		held := &heldBody{source: req.Body, total: &c.heldBytes}
		defer held.drop()
		out.Body, _ = held.open() // It fails only after drop.
		out.GetBody, end = held.open, func() { _ = req.Body.Close() }
	}

	resp, p, err := c.sendUntilSeen(out, to, dials)
	if err != nil {
		end()
		return nil, err
	}
	body := &pooledBody{ReadCloser: resp.Body, release: sync.OnceFunc(func() { end(); p.release() })}
	if conn, ok := resp.Body.(io.Writer); ok {
		resp.Body = upgraded{body, conn}
	} else {
		resp.Body = body
	}
	return resp, nil
}

// Config returns a configuration whose requests go through [Client.RoundTrip], which adds
// the server's own path and the credentials.
func (c *Client) Config() *rest.Config {
	return &rest.Config{Host: c.server.Scheme + "://" + c.server.Host, Transport: c, UserAgent: c.config.UserAgent, Impersonate: c.config.Impersonate}
}

// pooledBody keeps a pool open for as long as a body is.
type pooledBody struct {
	io.ReadCloser
	release func()
}

func (l *pooledBody) Close() error {
	defer l.release()
	return l.ReadCloser.Close()
}

// upgraded is the body of a 101, which is the connection itself.
type upgraded struct {
	*pooledBody
	io.Writer
}

// CloseWrite passes on the end of one direction, as of a command's input.
func (u upgraded) CloseWrite() error {
	if half, ok := u.Writer.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return http.ErrNotSupported
}

// Relative returns the part of a URL's path that is under the server's own, and
// whether the URL is the server's at all.
func (c *Client) Relative(u *url.URL) (path string, ok bool) {
	path, ok = strings.CutPrefix(u.Path, strings.TrimSuffix(c.server.Path, "/"))
	return path, ok && u.Scheme == c.server.Scheme && u.Host == c.server.Host && strings.HasPrefix(path, "/")
}

// MayHaveSent reports whether an Authorization header could have come from this
// client's configuration. Credentials that change by themselves could be anything.
func (c *Client) MayHaveSent(authorization string) bool {
	config := c.config
	if config.BearerTokenFile != "" || config.ExecProvider != nil || config.AuthProvider != nil || config.Username != "" {
		return authorization != "" || config.ExecProvider != nil
	}
	return strings.TrimPrefix(authorization, "Bearer ") == config.BearerToken
}
