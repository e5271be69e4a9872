package faults_test

import (
	"bufio"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// listen serves handler over TLS and HTTP/2 on loopback.
func listen(t *testing.T, handler http.HandlerFunc) *rest.Config {
	t.Helper()
	s := httptest.NewUnstartedServer(handler)
	s.EnableHTTP2 = true
	s.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	s.StartTLS()
	t.Cleanup(s.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	return &rest.Config{Host: s.URL, BearerToken: "upstream-token", TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%s %s [%s] [%s] %s", r.Method, r.RequestURI, r.Header.Get("Authorization"), r.Header.Get("Impersonate-User"), body)
}

func send(t *testing.T, cfg *rest.Config, method, path, body string) string {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, cfg.Host+path, strings.NewReader(body))
	testkit.Must(t, err)
	response, err := clientFor(t, cfg).Do(r)
	if err != nil {
		return "no answer: " + outcome(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return response.Status
	}
	answer, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return string(answer)
}

// dialTLS connects to the proxy for a test that writes HTTP/1.1 itself.
func dialTLS(t *testing.T, cfg *rest.Config) *tls.Conn {
	t.Helper()
	raw, err := cfg.Dial(t.Context(), "tcp", strings.TrimPrefix(cfg.Host, "https://"))
	testkit.Must(t, err)
	settings, err := rest.TLSConfigFor(cfg)
	testkit.Must(t, err)
	settings.ServerName = "localhost"
	conn := tls.Client(raw, settings)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestKubeconfigReachesTheServerWithTheUpstreamsCredentials(t *testing.T) {
	upstream := listen(t, echo)
	upstream.Host += "/prefix"
	proxy := start(t, upstream, faults.Options{Namespace: "shop"})
	path := filepath.Join(t.TempDir(), "config")
	testkit.Must(t, proxy.WriteKubeconfig(path))
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}, nil)
	cfg, err := loader.ClientConfig()
	testkit.Must(t, err)
	namespace, _, _ := loader.Namespace()
	testkit.Equal(t, namespace, "shop")

	refuse := proxy.Inject(faults.Refuse())
	testkit.Equal(t, strings.HasPrefix(send(t, cfg, "GET", "/version", ""), "no answer"), true)
	testkit.Equal(t, send(t, proxy.Config(), "GET", "/version", ""), "no answer: refused")
	testkit.Equal(t, refuse.Fired(), 2)
	refuse.Lift()
	testkit.Equal(t, send(t, cfg, "PUT", "/api/v1/nodes/a%2Fb?dryRun=All", "body"), "PUT /prefix/api/v1/nodes/a%2Fb?dryRun=All [Bearer upstream-token] [] body")
}

func TestNothingIsForwardedWithoutTheToken(t *testing.T) {
	var reached atomic.Bool
	cfg := start(t, listen(t, func(http.ResponseWriter, *http.Request) { reached.Store(true) }), faults.Options{}).Config()
	for _, cfg.BearerToken = range []string{"", "upstream-token", cfg.BearerToken + "x"} {
		testkit.Equal(t, send(t, cfg, "GET", "/version", ""), "401 Unauthorized")
	}
	testkit.Equal(t, reached.Load(), false)
}

func TestNoRequestGoesToAnotherHost(t *testing.T) {
	other := listen(t, func(http.ResponseWriter, *http.Request) { t.Error("the other server was reached") })
	address := strings.TrimPrefix(other.Host, "https://")
	cfg := start(t, listen(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Host == address {
			t.Error("the client chose the Host header")
		}
		http.Redirect(w, r, other.Host, http.StatusFound)
	}), faults.Options{}).Config()
	for line, want := range map[string]int{
		"GET /":                   http.StatusFound,
		"GET " + other.Host + "/": http.StatusFound,
		"GET //" + address + "/":  http.StatusFound,
		"GET /a/%2e%2e/b":         http.StatusBadRequest,
		"CONNECT " + address:      http.StatusBadRequest,
	} {
		conn := dialTLS(t, cfg)
		_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n\r\n", line, address, cfg.BearerToken)
		testkit.Must(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testkit.Must(t, err)
		testkit.Equal(t, response.StatusCode, want)
		testkit.Must(t, response.Body.Close())
	}
}

func TestClientCannotReplaceTheUpstreamsImpersonation(t *testing.T) {
	upstream := listen(t, echo)
	upstream.Impersonate.UserName = "viewer"
	cfg := start(t, upstream, faults.Options{}).Config()
	cfg.Impersonate.UserName = "admin"
	testkit.Equal(t, send(t, cfg, "GET", "/", ""), "GET / [Bearer upstream-token] [viewer] ")
}

func TestForwardAuthorizationAddsNoCredentials(t *testing.T) {
	cfg := start(t, listen(t, echo), faults.Options{ForwardAuthorization: true}).Config()
	testkit.Equal(t, send(t, cfg, "GET", "/", ""), "GET / [Bearer upstream-token] [] ")
	cfg.BearerToken = "mine"
	testkit.Equal(t, send(t, cfg, "GET", "/", ""), "GET / [Bearer mine] [] ")
	cfg.BearerToken = ""
	testkit.Equal(t, send(t, cfg, "GET", "/", ""), "GET / [] [] ")
}

func TestUpgradesPassThrough(t *testing.T) {
	proxy := start(t, listen(t, func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, buffered)
	}), faults.Options{})
	conn := dialTLS(t, proxy.Config())
	_, err := fmt.Fprintf(conn, "POST /api/v1/namespaces/shop/pods/a/exec?command=secret HTTP/1.1\r\nHost: x\r\n"+
		"Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nAuthorization: Bearer %s\r\n\r\n", proxy.Config().BearerToken)
	testkit.Must(t, err)
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	testkit.Must(t, err)
	testkit.Must(t, response.Body.Close())
	_, err = io.WriteString(conn, "ping\n")
	testkit.Must(t, err)
	line, err := reader.ReadString('\n')
	testkit.Must(t, err)
	testkit.Equal(t, line, "ping\n")
	r := proxy.Requests()[0]
	testkit.Equal(t, fmt.Sprint(r.Status, " ", r.Verb, " ", r.Subresource, " ", r.Query), "101 create exec map[]")
}

func TestAServerThatFailsIsABadGateway(t *testing.T) {
	proxy := start(t, listen(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), faults.Options{})
	testkit.Equal(t, send(t, proxy.Config(), "GET", "/", ""), "502 Bad Gateway")
}

func TestStartNamesWhatIsWrong(t *testing.T) {
	for want, upstream := range map[string]*rest.Config{
		"config is nil":      nil,
		"upstream host":      {Host: "https://a b"},
		"upstream transport": {Host: "https://server.invalid", TLSClientConfig: rest.TLSClientConfig{CAData: []byte("junk")}},
	} {
		if _, err := faults.Start(upstream, faults.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
