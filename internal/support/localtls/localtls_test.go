package localtls

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestReloadedCredentialsAcceptTheSameClientAndNoOther(t *testing.T) {
	original, path := testkit.Value(New()), filepath.Join(t.TempDir(), secretsFile)
	if err := original.save(path); err != nil {
		t.Fatal(err)
	}
	reloaded := testkit.Value(load(path))
	server := httptest.NewUnstartedServer(reloaded.Require(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token was passed on")
		}
	}), func() {}))
	server.TLS = reloaded.TLSConfig()
	server.StartTLS()
	defer server.Close()

	for token, want := range map[string]int{original.token: 200, testkit.Value(New()).token: 401, "": 401} {
		cfg := original.Config(server.Listener.Addr().String())
		cfg.BearerToken = token
		response, err := testkit.Value(rest.HTTPClientFor(cfg)).Do(testkit.Value(http.NewRequestWithContext(t.Context(), http.MethodGet, cfg.Host, nil)))
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("got %d, want %d", response.StatusCode, want)
		}
	}
}

func TestLoadRefusesADamagedFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), secretsFile)
	if _, err := load(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	for content, want := range map[string]string{"": "no token", `{"token":""}`: "no token", `{"token":"s3cret"}`: "no usable certificate"} {
		if err := WriteSecret(path, []byte(content)); err != nil {
			t.Fatal(err)
		}
		if _, err := load(path); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v, want %q", content, err, want)
		}
	}
}

func TestWriteSecretDoesNotKeepALooseMode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	if err := errors.Join(os.WriteFile(path, nil, 0o644), WriteSecret(path, []byte("x"))); err != nil {
		t.Fatal(err)
	}
	if mode := testkit.Value(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the mode is %o", mode)
	}
}

func TestOnlyLoopbackIsAllowed(t *testing.T) {
	for address, want := range map[string]string{
		"localhost:0": "127.0.0.1:0", "127.0.0.1:8443": "127.0.0.1:8443", "[::1]:0": "[::1]:0",
		":0": "", "0.0.0.0:0": "", "[::]:0": "", "localhost.invalid:0": "", "127.0.0.1": "",
	} {
		if got, err := loopback(address); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v; want %q", address, got, err, want)
		}
	}
}
