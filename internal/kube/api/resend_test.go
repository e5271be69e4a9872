package api_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// framedServer speaks HTTP/2 itself. It reads the first request whole and then calls fault. It
// answers the others with 200. bodies gets the length of each request's body.
func framedServer(t *testing.T, fault func(f *http2.Framer, stream uint32) error) (_ *rest.Config, bodies *testkit.List[int]) {
	t.Helper()
	bodies = new(testkit.List[int])
	serve := func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		f := http2.NewFramer(conn, conn)
		_, err := io.ReadFull(conn, make([]byte, len(http2.ClientPreface)))
		err = cmp.Or(err, f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30}), f.WriteWindowUpdate(0, 1<<30))
		for size := 0; err == nil; {
			var frame http2.Frame
			if frame, err = f.ReadFrame(); err != nil {
				return
			}
			if data, ok := frame.(*http2.DataFrame); ok {
				size += len(data.Data())
			}
			if last, ok := frame.(interface{ StreamEnded() bool }); !ok || !last.StreamEnded() {
				continue
			}
			bodies.Add(size)
			if size = 0; len(bodies.All()) == 1 {
				err = fault(f, frame.Header().StreamID)
				continue
			}
			var block bytes.Buffer
			err = cmp.Or(hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: ":status", Value: "200"}),
				f.WriteHeaders(http2.HeadersFrameParam{StreamID: frame.Header().StreamID, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true}))
		}
	}
	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{NextProtos: []string{"h2"}}
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": serve}
	server.StartTLS()
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, bodies
}

func forwarder(t *testing.T, config *rest.Config) func(method, path string, body io.Reader, header ...string) error {
	t.Helper()
	client, err := api.New(config, time.Minute)
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	return func(method, path string, body io.Reader, header ...string) error {
		req, err := http.NewRequestWithContext(t.Context(), method, path, body)
		testkit.Must(t, err)
		req.GetBody = nil // as in a server's request
		for _, name := range header {
			req.Header.Set(name, "1")
		}
		resp, err := client.Forward(req, 3)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
}

func reset(code http2.ErrCode) func(*http2.Framer, uint32) error {
	return func(f *http2.Framer, stream uint32) error { return f.WriteRSTStream(stream, code) }
}

const podPath = "/api/v1/namespaces/shop/pods/a"

func TestAWriteIsSentAgainOnlyIfTheServerHasNotSeenIt(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*http2.Framer, uint32) error
		again bool
	}{
		"GOAWAY before it":     {func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) }, true},
		"GOAWAY with an error": {func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeInternal, nil) }, true},
		"REFUSED_STREAM":       {reset(http2.ErrCodeRefusedStream), true},
		"GOAWAY after it":      {func(f *http2.Framer, s uint32) error { return cmp.Or(f.WriteGoAway(s, http2.ErrCodeNo, nil), io.EOF) }, false},
		"PROTOCOL_ERROR":       {reset(http2.ErrCodeProtocol), false},
		"INTERNAL_ERROR":       {reset(http2.ErrCodeInternal), false},
	} {
		for _, r := range []struct {
			method, path string
			size         int
		}{{http.MethodPut, podPath, 100_000}, {http.MethodDelete, podPath, 0}, {http.MethodGet, podPath + "/proxy/reload", 0}} {
			t.Run(name+"/"+r.method, func(t *testing.T) {
				config, bodies := framedServer(t, c.fault)
				err := forwarder(t, config)(r.method, r.path, strings.NewReader(strings.Repeat("x", r.size)))
				want := []int{r.size}
				if c.again {
					want = append(want, r.size)
				}
				testkit.Equal(t, fmt.Sprint(bodies.All()), fmt.Sprint(want), "bodies")
				testkit.Equal(t, err == nil, c.again, fmt.Sprint("success, with ", err))
			})
		}
	}
}

func TestAReadIsSentAgainAsWithoutAProxy(t *testing.T) {
	config, _ := framedServer(t, reset(http2.ErrCodeProtocol))
	testkit.Must(t, forwarder(t, config)(http.MethodGet, podPath+"/status", nil))
}

func TestAnOwnReadIsNotRepeatedOnEachIdleConnection(t *testing.T) {
	const idle = 6
	var requests atomic.Int32
	all := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		switch n := requests.Add(1); {
		case n == idle:
			close(all)
		case n > idle:
			panic(http.ErrAbortHandler)
		}
		<-all
	}))
	defer server.Close()
	client := testkit.Value(api.New(&rest.Config{Host: server.URL}, time.Minute))
	defer client.Close()
	read := func() error {
		return client.Get(t.Context(), api.Request{Path: podPath, HTTP1: true}, time.Minute, func(*api.Response) error { return nil })
	}
	results := make(chan error)
	for range idle {
		go func() { results <- read() }()
	}
	for range idle {
		testkit.Must(t, <-results)
	}
	testkit.Equal(t, api.CauseOf(read()), api.Unreachable)
	testkit.Equal(t, requests.Load()-idle, 2, "requests")
}

func TestALargeBodyIsSentButNotHeld(t *testing.T) {
	const size = 5 << 20
	config, bodies := framedServer(t, reset(http2.ErrCodeRefusedStream))
	forward := forwarder(t, config)
	testkit.Mentions(t, forward(http.MethodPut, podPath, bytes.NewReader(make([]byte, size))), "too large")
	testkit.Must(t, forward(http.MethodPut, podPath, bytes.NewReader(make([]byte, size))))
	testkit.Equal(t, fmt.Sprint(bodies.All()), fmt.Sprint([]int{size, size}), "bodies")
}

func TestABrokenHTTP1ConnectionRepeatsOnlyAPlainRead(t *testing.T) {
	for _, c := range []struct {
		method, path, body string
		header             []string
		requests           int32
	}{
		{http.MethodGet, podPath, "", nil, 2},
		{http.MethodGet, podPath + "/proxy", "", nil, 1},
		{http.MethodGet, "/apis/example.com/v1/machines/a/restart", "", nil, 1},
		{http.MethodPost, podPath, "", nil, 1},
		{http.MethodPost, podPath, "", []string{"Idempotency-Key"}, 1},
		{http.MethodPost, podPath, "{}", []string{"X-Idempotency-Key"}, 1},
	} {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			testkit.Equal(t, r.ContentLength < 0 && c.body == "", false, "no body has become a chunked one")
			if r.URL.Path != "/" && requests.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
		}))
		forward := forwarder(t, &rest.Config{Host: server.URL})
		testkit.Must(t, forward(http.MethodGet, "/", nil)) // It leaves a connection to be used again.
		err := forward(c.method, c.path, strings.NewReader(c.body), c.header...)
		server.Close()
		testkit.Equal(t, requests.Load(), c.requests, fmt.Sprint(c.method, " ", c.path, ", with ", err))
	}
}

func TestAWriteThatWasNeverSentIsTriedAgainAndStaysAStream(t *testing.T) {
	body, more := io.Pipe()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		first := make([]byte, 5)
		_, err := io.ReadFull(r.Body, first)
		more.Close() // Only now does the body end.
		testkit.Equal(t, fmt.Sprint(string(first), err), "first<nil>", "body")
	}))
	defer server.Close()
	var dials atomic.Int32
	forward := forwarder(t, &rest.Config{Host: server.URL, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if dials.Add(1) == 1 {
			return nil, errors.New("refused")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}})
	go fmt.Fprint(more, "first")
	testkit.Must(t, forward(http.MethodPost, podPath+"/proxy", body))
}

// The server passes the length on, and not every program in a Pod can read a chunked request.
func TestAWriteToAPodKeepsItsLength(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		testkit.Equal(t, fmt.Sprint(r.ContentLength), path.Base(r.URL.Path), "length")
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	forward := forwarder(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	for length, body := range map[string]io.Reader{"0": nil, "2": strings.NewReader("{}"), "-1": io.MultiReader()} {
		testkit.Must(t, forward(http.MethodPost, podPath+"/proxy/"+length, body))
	}
}
