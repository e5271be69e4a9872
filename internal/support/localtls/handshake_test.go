package localtls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestAFailedHandshakeIsExplained(t *testing.T) {
	credentials := testkit.Value(New())
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(encodeCertificate(credentials.authority))
	handshake := func(config *tls.Config) func(net.Conn) {
		return func(conn net.Conn) { _ = tls.Client(conn, config).HandshakeContext(t.Context()) }
	}
	for name, test := range map[string]struct {
		client func(net.Conn)
		want   string
	}{
		"a port check":      {func(net.Conn) {}, ""},
		"plain HTTP":        {func(conn net.Conn) { _, _ = io.WriteString(conn, "GET / HTTP/1.1\r\n\r\n") }, "plain HTTP"},
		"another authority": {handshake(&tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool()}), "does not trust"},
		"another name":      {handshake(&tls.Config{ServerName: "api.example", RootCAs: trusted}), `"api.example"`},
		"an old version":    {handshake(&tls.Config{ServerName: "localhost", MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}), "no TLS version"},
		"a late check":      {handshake(&tls.Config{ServerName: "localhost", RootCAs: trusted}), "left without a request"},
	} {
		t.Run(name, func(t *testing.T) {
			var failure error
			report, closed := credentials.ReportHandshakes(func(err error) { failure = err }), make(chan struct{})
			server := httptest.NewUnstartedServer(nil)
			server.TLS, server.Config.ErrorLog = credentials.TLSConfig(), slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
			server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
				if report(conn, state); state == http.StateClosed {
					close(closed)
				}
			}
			server.StartTLS()
			defer server.Close()
			conn := testkit.Value(new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String()))
			test.client(conn)
			testkit.Must(t, conn.Close())
			if <-closed; test.want == "" {
				testkit.Must(t, failure)
			} else {
				testkit.Mentions(t, failure, test.want)
			}
		})
	}
}

// reports is a [Proxy] that records what it is told.
type reports struct {
	http.Handler
	testkit.List[string]
}

func (r *reports) HandshakeFailed(err error, _ bool) { r.Add(err.Error()) }
func (r *reports) TokenRefused(error)                { r.Add("token") }
func (*reports) Close()                              {}

func TestOnlyAWrongTokenIsReportedOfClientsThatConnect(t *testing.T) {
	server := testkit.Value(Open(t.Context(), "", ""))
	defer server.Close()
	ctx, stop := context.WithCancel(t.Context())
	proxy, served := &reports{Handler: http.NotFoundHandler()}, make(chan error)
	go func() { served <- server.Serve(ctx, proxy, slog.New(slog.DiscardHandler)) }()
	for _, token := range []string{server.token, "wrong"} {
		config := server.Config(server.Address())
		config.BearerToken, config.NextProtos = token, []string{"http/1.1"}
		response, err := testkit.Value(rest.HTTPClientFor(config)).Do(testkit.Value(http.NewRequestWithContext(ctx, http.MethodGet, config.Host, nil)))
		testkit.Must(t, err)
		testkit.Must(t, response.Body.Close())
	}
	stop()
	testkit.Must(t, <-served)
	testkit.Equal(t, proxy.All(), []string{"token"})
}
