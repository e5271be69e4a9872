package limits_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/steadywatch/steadywatch/test/rig"
)

// No real server goes past the limits, so here one is made up.

const (
	sizeLimit  = "limit of 64 MiB"
	depthLimit = "limit of 20000"

	// mostMemory allows for a buffer at the limit, the smaller ones that it grew from,
	// the proxy's copy, and a second try before the collector has run.
	mostMemory = 512 << 20

	configMapsPath = "/api/v1/namespaces/default/configmaps"
)

// A flood is an answer without end.
type flood struct {
	to           string // "list", "watch" or "discovery"
	code         int
	media        string
	start, again string
	gzipped      bool
	logged       string
}

var floods = map[string]flood{
	"a string in an event":  {to: "watch", start: `{"type":"ADDED","object":{"a":"`, again: "x", logged: sizeLimit},
	"white space":           {to: "watch", again: " ", logged: sizeLimit},
	"nesting":               {to: "watch", start: `{"type":"ADDED","object":`, again: `{"a":`, logged: depthLimit},
	"a length of gigabytes": {to: "watch", media: "application/vnd.kubernetes.protobuf", start: "\xff\xff\xff\xff", again: "x", logged: sizeLimit},
	"a gzip bomb in a list": {to: "list", start: `{"items":[{"a":"`, again: "x", gzipped: true, logged: sizeLimit},
	"discovery":             {to: "discovery", start: `{"kind":"`, again: "x", gzipped: true, logged: sizeLimit},
	"an error's body":       {to: "list", code: http.StatusInternalServerError, start: `{"message":"`, again: "x", logged: "limit of 64 KiB"},
}

func (f flood) send(w http.ResponseWriter) {
	start, again := []byte(f.start), bytes.Repeat([]byte(f.again), 1<<20)
	w.Header().Set("Content-Type", f.media)
	if f.gzipped {
		w.Header().Set("Content-Encoding", "gzip")
		start, again = gzipped(start), gzipped(again) // Members may follow each other.
	}
	w.WriteHeader(max(f.code, http.StatusOK))
	for _, err := w.Write(start); err == nil; {
		_, err = w.Write(again)
	}
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data) // A buffer takes all.
	_ = w.Close()
	return out.Bytes()
}

// flooder is a server with no objects, which answers one kind of request with a flood.
type flooder struct {
	flood
	mu   sync.Mutex
	sent []time.Time
}

func (f *flooder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind := "list"
	switch {
	case r.URL.Path == "/apis":
		kind = "discovery"
	case r.URL.Path != configMapsPath:
		http.NotFound(w, r)
		return
	case r.URL.Query().Has("sendInitialEvents"):
		w.WriteHeader(http.StatusUnprocessableEntity)
		return
	case r.URL.Query().Has("watch"):
		kind = "watch"
	}
	if kind != f.to {
		_, _ = io.WriteString(w, `{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"1"},"items":[]}`)
		return
	}
	f.mu.Lock()
	f.sent = append(f.sent, time.Now())
	f.mu.Unlock()
	f.send(w)
}

func (f flood) serve(t *testing.T) (*flooder, *rest.Config) {
	t.Helper()
	handler := &flooder{flood: f}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return handler, &rest.Config{Host: server.URL}
}

// check waits for the refusal. Where that costs the client next to nothing, only
// its backoff prevents a hot loop.
func (f *flooder) check(t *testing.T, p *rig.Process) {
	t.Helper()
	p.Await(p.Stderr, f.logged)
	if f.logged != sizeLimit || f.media != "" {
		const tries, leastWait = 4, 250 * time.Millisecond
		var took time.Duration
		rig.Await(t, func() error {
			f.mu.Lock()
			defer f.mu.Unlock()
			if len(f.sent) < tries {
				return fmt.Errorf("it gave up after %d tries", len(f.sent))
			}
			took = f.sent[tries-1].Sub(f.sent[0])
			return nil
		})
		if took < leastWait {
			t.Errorf("%d tries in %v", tries, took)
		}
	}
	peak := resident(t, p, "VmHWM")
	if t.Logf("peak memory: %d MiB", peak>>20); peak > mostMemory {
		t.Errorf("that is more than %d MiB", mostMemory>>20)
	}
}

func TestFollowRefusesAFlood(t *testing.T) {
	t.Parallel()
	for name, f := range floods {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			resource := "configmaps"
			if f.to == "discovery" {
				resource = "widgets"
			}
			server, config := f.serve(t)
			server.check(t, start(t, config, "follow", resource, "-n", "default"))
		})
	}
}

func TestTheProxyRefusesAFlood(t *testing.T) {
	t.Parallel()
	for name, f := range floods {
		if f.to == "discovery" || strings.TrimSpace(f.again) == "" {
			continue // It passes discovery on unread, and white space is left to the scanner.
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, config := f.serve(t)
			dir := t.TempDir()
			p := start(t, config, "proxy", "--dir", dir)
			p.Await(p.Stderr, "proxy is serving")
			proxyConfig, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "kubeconfig"))
			rig.Must(t, err)
			client, err := rest.HTTPClientFor(proxyConfig)
			rig.Must(t, err)
			url := proxyConfig.Host + configMapsPath
			if f.to == "watch" {
				url += "?watch=true&resourceVersion=1"
			}
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
			rig.Must(t, err)
			var asking sync.WaitGroup
			t.Cleanup(asking.Wait)
			asking.Go(func() {
				if response, err := client.Do(request); err == nil {
					defer response.Body.Close()
					if _, err := io.Copy(io.Discard, response.Body); err == nil {
						t.Errorf("the client got a whole answer: %s", response.Status)
					}
				}
			})
			server.check(t, p)
		})
	}
}
