package command_test

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/rig"
)

// gateway serves the real server under a path, and notes what reaches it.
type gateway struct {
	flag     string                 // that points a proxy here
	redirect atomic.Pointer[string] // if set, every request is sent there
	down     atomic.Bool

	mu   sync.Mutex
	seen []*http.Request
}

const gatewayPrefix = "/clusters/ours"

func newGateway(t *testing.T) *gateway {
	t.Helper()
	config := cluster.Config()
	server, err := url.Parse(config.Host)
	rig.Must(t, err)
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(config))
	rig.Must(t, err)
	forward := http.StripPrefix(gatewayPrefix, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(server) }, Transport: transport, FlushInterval: -1,
	})

	g := new(gateway)
	front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		g.seen = append(g.seen, r.Clone(r.Context()))
		g.mu.Unlock()
		switch to := g.redirect.Load(); {
		case to != nil:
			http.Redirect(w, r, *to, http.StatusTemporaryRedirect)
		case g.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	g.flag = kubeconfigFlag(t, &rest.Config{
		Host: front.URL + gatewayPrefix, BearerToken: config.BearerToken,
		TLSClientConfig: rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})},
	})
	return g
}

// count returns how many requests had text in their URL, host or headers.
func (g *gateway) count(text string) (n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.seen {
		if head, _ := httputil.DumpRequest(r, false); strings.Contains(string(head), text) {
			n++
		}
	}
	return n
}
