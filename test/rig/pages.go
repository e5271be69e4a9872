package rig

import (
	"net/http"
	"strconv"
	"testing"

	"k8s.io/client-go/rest"
)

// withShortPages sets Transport, since a proxy that forwards its clients'
// credentials leaves out WrapTransport.
func withShortPages(tb testing.TB, cfg *rest.Config, size int) *rest.Config {
	tb.Helper()
	next, err := rest.TransportFor(rest.AnonymousClientConfig(cfg))
	Must(tb, err)
	return &rest.Config{Host: cfg.Host, BearerToken: cfg.BearerToken, Transport: shortPages{next, size}}
}

// shortPages lowers the limit of each list. A server may always return fewer
// items than were asked for, and so a few objects get real continue tokens.
type shortPages struct {
	next http.RoundTripper
	size int
}

func (p shortPages) RoundTrip(r *http.Request) (*http.Response, error) {
	query := r.URL.Query()
	if limit, err := strconv.Atoi(query.Get("limit")); err == nil && limit > p.size {
		query.Set("limit", strconv.Itoa(p.size))
		r = r.Clone(r.Context())
		r.URL.RawQuery = query.Encode()
	}
	return p.next.RoundTrip(r)
}
