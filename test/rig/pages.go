package rig

import (
	"net/http"
	"strconv"
	"testing"

	"k8s.io/client-go/rest"
)

// withShortPages sets Transport, since a proxy that forwards its clients'
// credentials leaves out WrapTransport.
func withShortPages(tb testing.TB, cfg *rest.Config, f Fault) *rest.Config {
	tb.Helper()
	next, err := rest.TransportFor(rest.AnonymousClientConfig(cfg))
	Must(tb, err)
	return &rest.Config{Host: cfg.Host, BearerToken: cfg.BearerToken, Transport: shortPages{next, f.PageSize, f.PagesIgnoreVersion}}
}

// shortPages lowers the limit of each list. A server may always return fewer
// items than were asked for, and so a few objects get real continue tokens.
type shortPages struct {
	next          http.RoundTripper
	size          int
	ignoreVersion bool
}

func (p shortPages) RoundTrip(r *http.Request) (*http.Response, error) {
	query := r.URL.Query()
	if limit, err := strconv.Atoi(query.Get("limit")); err == nil && limit > p.size && !query.Has("watch") {
		query.Set("limit", strconv.Itoa(p.size))
		if p.ignoreVersion {
			query.Del("resourceVersion")
			query.Del("resourceVersionMatch")
		}
		r = r.Clone(r.Context())
		r.URL.RawQuery = query.Encode()
	}
	return p.next.RoundTrip(r)
}
