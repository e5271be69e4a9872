package api_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// A keyPair is a certificate for loopback that is its own authority.
type keyPair struct{ cert, key []byte }

func newKeyPair(t *testing.T) keyPair {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	testkit.Must(t, err)
	return keyPair{certificate, key}
}

// identity is what a loginServer calls the holder of the certificate.
func (p keyPair) identity() string { return string(testkit.Value(cert.ParseCertsPEM(p.cert))[0].Raw) }

// A loginServer accepts one identity: an Authorization header or a client certificate.
type loginServer struct {
	mu       sync.Mutex
	pair     keyPair
	accepted string
	refusal  int
}

func (s *loginServer) set(pair keyPair, accepted string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pair, s.accepted = pair, accepted
}

func (s *loginServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	identity := r.Header.Get("Authorization")
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		identity += string(r.TLS.PeerCertificates[0].Raw)
	}
	if identity != s.accepted {
		w.WriteHeader(cmp.Or(s.refusal, http.StatusUnauthorized))
	}
}

// RoundTrip serves in memory, for a synctest bubble.
func (s *loginServer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w.Result(), nil
}

func (s *loginServer) listen(t *testing.T) *httptest.Server {
	t.Helper()
	server := httptest.NewUnstartedServer(s)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		pair, err := tls.X509KeyPair(s.pair.cert, s.pair.key)
		return &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert, NextProtos: []string{"h2"}}, err
	}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func connect(t *testing.T, login *api.Login) *api.Client {
	t.Helper()
	client, err := login.NewClient(30 * time.Second)
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// attempt makes one request, and returns its failure.
func attempt(client *api.Client, timeout time.Duration) *api.Error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, api.Errorf(api.Stalled, "stalled"))
	defer cancel()
	resp, err := client.Do(ctx, api.Request{Path: "/api"})
	if err == nil {
		resp.Close()
	}
	failure, _ := errors.AsType[*api.Error](err)
	return failure
}

func succeeds(t *testing.T, client *api.Client) {
	t.Helper()
	if failure := attempt(client, time.Minute); failure != nil {
		t.Fatal(failure)
	}
}

func fails(t *testing.T, client *api.Client, words ...string) *api.Error {
	t.Helper()
	failure := attempt(client, time.Minute)
	if failure == nil {
		t.Fatal("the request has not failed")
	}
	testkit.Mentions(t, failure, words...)
	if strings.Contains(failure.Error(), "hunter") {
		t.Errorf("a credential is in the error %v", failure)
	}
	return failure
}

func awaitChange(t *testing.T, changed <-chan struct{}) {
	t.Helper()
	select {
	case <-changed:
	case <-time.After(time.Minute):
		t.Fatal("the change of credentials was not noticed")
	}
}

func writeFile(t *testing.T, path string, content []byte) string {
	t.Helper()
	testkit.Must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestEachKindOfLoginReplacesAnother(t *testing.T) {
	t.Parallel()
	a, b := newKeyPair(t), newKeyPair(t)
	type kind func(t *testing.T, c *rest.Config, name string, pair keyPair) (identity string)
	kinds := map[string]kind{
		"token": func(_ *testing.T, c *rest.Config, name string, _ keyPair) string {
			c.BearerToken = name
			return "Bearer " + name
		},
		"token file": func(t *testing.T, c *rest.Config, name string, _ keyPair) string { //nolint:thelper // It cannot fail.
			c.BearerTokenFile = writeFile(t, filepath.Join(t.TempDir(), "token"), []byte(name))
			return "Bearer " + name
		},
		"certificate": func(_ *testing.T, c *rest.Config, _ string, pair keyPair) string {
			c.CertData, c.KeyData = pair.cert, pair.key
			return pair.identity()
		},
		"plugin": func(t *testing.T, c *rest.Config, name string, _ keyPair) string { //nolint:thelper // It cannot fail.
			c.ExecProvider = newScript(t, printToken(name)).config
			return "Bearer " + name
		},
		"plugin with certificate": func(t *testing.T, c *rest.Config, _ string, pair keyPair) string { //nolint:thelper // It cannot fail.
			c.ExecProvider = newScript(t, printStatus(`"clientCertificateData":%q,"clientKeyData":%q`, pair.cert, pair.key)).config
			return pair.identity()
		},
	}
	for from, before := range kinds {
		for to, after := range kinds {
			t.Run(from+" to "+to, func(t *testing.T) {
				t.Parallel()
				s := new(loginServer)
				first := &rest.Config{Host: s.listen(t).URL, TLSClientConfig: rest.TLSClientConfig{CAData: a.cert}}
				next := new(*first)
				s.set(a, before(t, first, "hunter1", a))
				var config atomic.Pointer[rest.Config]
				config.Store(first)
				client := connect(t, api.NewLogin(first, func() (*rest.Config, error) { return config.Load(), nil }, time.Minute))
				succeeds(t, client)

				s.set(a, after(t, next, "hunter2", b))
				changed := client.CredentialsChanged(fails(t, client, "unauthorized"))
				config.Store(next)
				awaitChange(t, changed)
				succeeds(t, client)
			})
		}
	}
}

func TestNewCertificateFilesAreUsedOnceTheyAreWhole(t *testing.T) {
	t.Parallel()
	a, b, s, dir := newKeyPair(t), newKeyPair(t), new(loginServer), t.TempDir()
	s.set(a, a.identity())
	server := s.listen(t)
	config := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{
		CAFile: writeFile(t, dir+"/ca", a.cert), CertFile: writeFile(t, dir+"/cert", a.cert), KeyFile: writeFile(t, dir+"/key", a.key),
	}}
	client := connect(t, api.NewLogin(config, nil, time.Minute))
	for _, half := range [][]byte{nil, b.cert[:100]} {
		writeFile(t, config.CAFile, half)
		client.Redial(0)
		succeeds(t, client)
	}

	s.set(b, a.identity())
	client.Redial(0)
	changed := client.CredentialsChanged(fails(t, client, "unknown authority", "not used", config.CAFile))
	writeFile(t, config.CAFile, b.cert)
	awaitChange(t, changed)
	writeFile(t, config.CertFile, b.cert)
	open, err := client.Do(t.Context(), api.Request{Path: "/api"})
	testkit.Must(t, err)

	s.set(b, b.identity())
	changed = client.CredentialsChanged(fails(t, client, "unauthorized", "does not match"))
	writeFile(t, config.KeyFile, b.key)
	awaitChange(t, changed)
	// Not even a request that asks for it gets the connection with the old certificate.
	resp, err := client.Do(t.Context(), api.Request{Path: "/api", Connection: open.Connection()})
	testkit.Must(t, err)
	resp.Close()
	open.Close()

	server.Close()
	client.Redial(0)
	if client.CredentialsChanged(fails(t, client, "refused")) != nil {
		t.Error("new credentials are expected to mend a refused connection")
	}
}

func TestAllFailedRequestsShareOnePoll(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusInternalServerError} {
		synctest.Test(t, func(t *testing.T) {
			first := &rest.Config{Host: "http://server.invalid", BearerToken: "hunter1", Transport: &loginServer{accepted: "Bearer hunter2", refusal: code}}
			var token atomic.Value
			var reloads atomic.Int32
			token.Store("hunter1")
			client := connect(t, api.NewLogin(first, func() (*rest.Config, error) {
				reloads.Add(1)
				return &rest.Config{Host: first.Host + "/", BearerToken: token.Load().(string)}, nil
			}, time.Minute))
			var changed <-chan struct{}
			for range 2000 {
				changed = client.CredentialsChanged(fails(t, client))
			}
			if code == http.StatusInternalServerError {
				testkit.Equal(t, changed == nil, true, "there is no channel")
				return
			}
			select {
			case <-changed:
				t.Fatal("nothing has changed")
			case <-time.After(time.Minute):
			}
			if n := reloads.Load(); n > 4*60+1 {
				t.Errorf("%d reloads in a minute", n)
			}
			token.Store("hunter2")
			awaitChange(t, changed)
			succeeds(t, client)

			before := reloads.Load()
			time.Sleep(time.Hour)
			testkit.Equal(t, reloads.Load(), before, "reloads while nothing waits")
		})
	}
}

func TestCredentialsForSomethingElseAreNotUsed(t *testing.T) {
	for why, change := range map[string]func(*rest.Config){
		"the server http://other.invalid":      func(c *rest.Config) { c.Host = "http://me:hunter3@other.invalid" },
		"the server http://server.invalid/k8s": func(c *rest.Config) { c.Host += "/k8s" },
		"names no server":                      func(c *rest.Config) { c.Host = "" },
		"tls-server-name":                      func(c *rest.Config) { c.ServerName = "other" },
		"proxy-url":                            func(c *rest.Config) { c.Proxy = http.ProxyURL(testkit.Value(api.ServerURL(c))) },
		"turns off the check":                  func(c *rest.Config) { c.Insecure = true },
		"impersonates":                         func(c *rest.Config) { c.Impersonate.UserName = "admin" },
		"no credentials":                       func(c *rest.Config) { c.BearerToken = "" },
		"not one line":                         func(c *rest.Config) { c.BearerToken += "\nhunter3" },
		"certificate authority":                func(c *rest.Config) { c.CAData = []byte("-----BEGIN") },
	} {
		t.Run(why, func(t *testing.T) {
			s := &loginServer{accepted: "Bearer hunter1"}
			first := &rest.Config{Host: "http://server.invalid", BearerToken: "hunter1", Transport: s}
			next := &rest.Config{Host: first.Host, BearerToken: "hunter2"}
			change(next)
			client := connect(t, api.NewLogin(first, func() (*rest.Config, error) { return next, nil }, time.Minute))
			succeeds(t, client)
			s.set(keyPair{}, "Bearer hunter2")
			_ = fails(t, client, "unauthorized", "not used", why)
		})
	}
}

func TestTokenFilesAsTheyAreSaved(t *testing.T) {
	for _, content := range []string{"ab", "ab\r\n", "\ufeffab\n", "\n\n ab \n\n", "\xff\xfea\x00b\x00\r\x00\n\x00", "\xfe\xff\x00a\x00b"} {
		file := writeFile(t, filepath.Join(t.TempDir(), "token"), []byte(content))
		// client-go's loader also puts the file's bytes into BearerToken.
		config := &rest.Config{Host: "http://server.invalid", BearerToken: content, BearerTokenFile: file, Transport: &loginServer{accepted: "Bearer ab"}}
		client := connect(t, api.NewLogin(config, nil, time.Minute))
		succeeds(t, client)
		for _, half := range []string{"", "\ufeff"} {
			writeFile(t, file, []byte(half))
			succeeds(t, client)
		}
	}
}
