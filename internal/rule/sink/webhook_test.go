package sink

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// webhookTo returns a sink whose URL has a secret wherever one can be.
func webhookTo(t *testing.T, server *httptest.Server) *Webhook {
	t.Helper()
	t.Cleanup(server.Close)
	u, err := ParseURL(strings.Replace(server.URL, "://", "://user:hunter2@", 1) + "/hunter2?key=hunter2")
	testkit.Must(t, err)
	return NewWebhook(WebhookOptions{URL: u, Timeout: time.Minute})
}

func TestWebhookFailuresAreClearAndShowNoSecret(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"404 Not Found":              func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.RequestURI, http.StatusNotFound) },
		"redirects are not followed": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/hunter2/", http.StatusFound) },
		"EOF":                        func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"timed out": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
		"malformed HTTP": func(w http.ResponseWriter, r *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "POST %s HTTP/1.1\r\n\r\n", r.RequestURI)
			conn.Close()
		},
	} {
		t.Run(want, func(t *testing.T) {
			w := webhookTo(t, httptest.NewServer(handler))
			if want == "timed out" {
				w.opts.Timeout = 50 * time.Millisecond
			}
			err := w.Deliver(t.Context(), event("a"))
			fails(t, err, want)
			testkit.Equal(t, strings.Contains(err.Error(), "hunter2"), false)
		})
	}
}

func TestWebhookSendsHeadersToAServerThatItTrusts(t *testing.T) {
	got := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		got <- strings.Join([]string{r.Host, r.RequestURI, password, r.Header.Get("Ce-Source"), r.Header.Get("Ce-Subject")}, " ")
	}))
	w, e := webhookTo(t, server), event("é 100%:\r\n")
	e.ID = "1"
	fails(t, w.Deliver(t.Context(), e), "unknown authority")

	w.opts.Roots, w.opts.Header = x509.NewCertPool(), http.Header{}
	w.opts.Roots.AddCert(server.Certificate())
	testkit.Must(t, AddHeaders(w.opts.Header, "host: shop.test\nce-source: /prod"))
	testkit.Must(t, NewWebhook(w.opts).Deliver(t.Context(), e))
	testkit.Equal(t, <-got, "shop.test /hunter2?key=hunter2 hunter2 /prod shop/%C3%A9%20100%25:%0D%0A")
}

func TestRetryAfterPausesEveryEventAndCostsNoAttempt(t *testing.T) {
	var requests atomic.Int32
	w := webhookTo(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(http.StatusTooManyRequests)
	})))
	s, path := withDeadLetter(t, w, 2)
	for _, name := range []string{"a", "b", "b", "a"} {
		asked, ok := errors.AsType[*dispatch.RetryAfterError](s.Deliver(t.Context(), event(name)))
		if !ok || asked.Delay < 9*time.Minute {
			t.Fatalf("got %v, want a pause of ten minutes", asked)
		}
	}
	testkit.Equal(t, requests.Load(), 1)
	testkit.Equal(t, testkit.Read(t, path), "")
}

func TestSecretsAndHeadersAsEditorsSaveThem(t *testing.T) {
	key, secret := strings.Repeat("abc", 8), "whsec_"+strings.Repeat("YWJj", 8)
	for _, content := range []string{
		secret, "\uFEFF" + secret + "\r\n", "# new\r\r " + secret[6:] + "\t\n\n",
		"\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00",
	} {
		path := filepath.Join(t.TempDir(), "secret")
		testkit.Must(t, os.WriteFile(path, []byte(content), 0o600))
		text, err := ReadText(path)
		testkit.Must(t, err)
		keys, err := ParseSecrets(text)
		testkit.Must(t, err)
		testkit.Equal(t, fmt.Sprintf("%s", keys), "["+key+"]")
	}
	for text, want := range map[string]string{"": "no secret", "\nhunter2!": "line 2 is not", "hunter22": "has 6 bytes"} {
		_, err := ParseSecrets(text)
		fails(t, err, want)
		testkit.Equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
	for text, want := range map[string]string{
		"": "no header", "A: b\nhunter2": "line 2: want a header", "Bearer hunter2: x": "want a header",
		"A: \n": "no value", "A: hunter2\u00a0x": "not printable", "ce-id: hunter2": "set by steadywatch",
	} {
		err := AddHeaders(http.Header{}, text)
		fails(t, err, want)
		testkit.Equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
}
