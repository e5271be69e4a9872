package servers_test

import (
	"crypto/tls"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A backend is an API server behind balancers.
type backend struct {
	*controlplane.Replica
	unhealthy   atomic.Bool  // for the balancers that check
	getsWatches atomic.Bool  // from those balancers, so that a fault is sure to meet them
	connections atomic.Int32 // that are open, through balancers of connections
}

// balanceConnections gives each connection to the next backend that accepts it. It has no
// health check, so it goes on using a backend that is frozen.
func balanceConnections(t *testing.T, backends []*backend) *rest.Config {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Must(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	running.Go(func() {
		for next := 0; ; {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			var to *backend
			var server net.Conn
			for try := 0; try < len(backends) && server == nil; try, next = try+1, next+1 {
				to = backends[next%len(backends)]
				server, _ = new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(to.Config().Host, "https://"))
			}
			if server == nil {
				_ = client.Close()
				continue
			}
			to.connections.Add(1)
			end := sync.OnceFunc(func() { _, _ = client.Close(), server.Close(); to.connections.Add(-1) })
			running.Go(func() { _, _ = io.Copy(client, server); end() })
			running.Go(func() { _, _ = io.Copy(server, client); end() })
		}
	})
	config := backends[0].Config()
	config.Host = "https://" + listener.Addr().String()
	return config
}

// balanceRequests gives each request to any backend that is not marked as unhealthy. It
// answers pings itself, and never ends a request that is open.
func balanceRequests(t *testing.T, backends []*backend) *rest.Config {
	t.Helper()
	trust, err := rest.TLSConfigFor(backends[0].Config())
	rig.Must(t, err)
	transport := &http.Transport{TLSClientConfig: trust, ForceAttemptHTTP2: true}
	t.Cleanup(transport.CloseIdleConnections)
	config := serveTLS(t, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			i := rand.IntN(len(backends))
			if r.In.URL.Query().Has("watch") {
				i = slices.IndexFunc(backends, func(b *backend) bool { return b.getsWatches.Load() })
			}
			if backends[i].unhealthy.Load() {
				i = (i + 1) % len(backends)
			}
			r.SetURL(&url.URL{Scheme: "https", Host: strings.TrimPrefix(backends[i].Config().Host, "https://")})
		},
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0),
	})
	config.BearerToken = backends[0].Config().BearerToken
	return config
}

// serveTLS puts a handler on loopback, and returns a client's configuration.
func serveTLS(t *testing.T, handler http.Handler) *rest.Config {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}, QPS: -1}
}
