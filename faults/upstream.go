package faults

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// upstream is the connection to the real server.
type upstream struct {
	base         *url.URL
	requests     http.RoundTripper
	upgrades     http.RoundTripper // HTTP/2 cannot switch protocols
	dialer       *connrotation.Dialer
	impersonates bool
}

func newUpstream(original *rest.Config, anonymous bool) (*upstream, error) {
	cfg := rest.CopyConfig(original)
	base, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, fmt.Errorf("upstream host: %w", err)
	}
	if anonymous {
		cfg = rest.AnonymousClientConfig(cfg)
		cfg.Transport = original.Transport
	}
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	// With a dialer of its own the transport is not shared, so close affects no other client.
	u := &upstream{base: base, dialer: connrotation.NewDialer(cfg.Dial), impersonates: cfg.Impersonate.UserName != ""}
	cfg.Dial = u.dialer.DialContext
	cfg.DisableCompression = true
	if u.requests, err = rest.TransportFor(cfg); err != nil {
		return nil, fmt.Errorf("upstream transport: %w", err)
	}
	cfg.NextProtos = []string{"http/1.1"}
	if u.upgrades, err = rest.TransportFor(cfg); err != nil {
		return nil, fmt.Errorf("upstream transport: %w", err)
	}
	return u, nil
}

// address copies a client's request for the server. Of its target only the path
// and the query are kept, so no request can take the credentials to another host.
func (u *upstream) address(ctx context.Context, r *http.Request) *http.Request {
	out := r.Clone(ctx)
	out.URL = &url.URL{
		Scheme:   u.base.Scheme,
		Host:     u.base.Host,
		Path:     strings.TrimSuffix(u.base.Path, "/") + r.URL.Path,
		RawPath:  strings.TrimSuffix(u.base.EscapedPath(), "/") + r.URL.EscapedPath(),
		RawQuery: r.URL.RawQuery,
	}
	out.Host, out.RequestURI, out.Close = "", "", false
	if r.ContentLength == 0 {
		out.Body = http.NoBody
	}
	out.Header.Del("Accept-Encoding") // a compressed body could not be edited
	for name := range out.Header {
		// client-go would let these replace the identity that the config asks for.
		if u.impersonates && strings.HasPrefix(name, "Impersonate-") {
			delete(out.Header, name)
		}
	}
	return out
}

func (u *upstream) close() { u.dialer.CloseAll() }

// dropHopHeaders removes the headers that describe one connection rather than the message.
func dropHopHeaders(h http.Header) {
	for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"} {
		h.Del(name)
	}
}
