package faults_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	configMaps = "/api/v1/namespaces/shop/configmaps"
	// clientTimeout is how long the client waits: longer than a watch, shorter than client-go's first ping.
	clientTimeout = 20 * time.Second
)

// A fixture is a server, a proxy and a client in simulated time.
type fixture struct {
	*faults.Proxy
	t      *testing.T
	server *server
	client *http.Client
	info   runtime.SerializerInfo
	http1  bool
	path   string // of lists and watches

	webSocket bool // for watches
}

func inBubble(t *testing.T, options faults.Options, mediaType string, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := &fixture{t: t, server: newServer(), http1: options.HTTP1, path: configMaps}
		options.InMemory = true
		b.Proxy = start(t, b.server.config(), options)
		b.client = clientFor(t, b.Config())
		b.info, _ = runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), mediaType)
		test(b)
	})
}

// forEachEncoding runs a test over both protocols and both encodings.
func forEachEncoding(t *testing.T, test func(*fixture)) {
	t.Helper()
	for protocol, http1 := range map[string]bool{"http1": true, "http2": false} {
		for encoding, mediaType := range map[string]string{"json": runtime.ContentTypeJSON, "protobuf": runtime.ContentTypeProtobuf} {
			t.Run(protocol+"-"+encoding, func(t *testing.T) { inBubble(t, faults.Options{HTTP1: http1}, mediaType, test) })
		}
	}
}

// forEachKindOfWatch adds WebSockets to [forEachEncoding].
func forEachKindOfWatch(t *testing.T, test func(*fixture)) {
	t.Helper()
	forEachEncoding(t, test)
	for encoding, mediaType := range map[string]string{"json": runtime.ContentTypeJSON, "protobuf": runtime.ContentTypeProtobuf} {
		t.Run("websocket-"+encoding, func(t *testing.T) {
			inBubble(t, faults.Options{HTTP1: true}, mediaType, func(b *fixture) { b.webSocket = true; test(b) })
		})
	}
}

func withDefaults(t *testing.T, test func(*fixture)) {
	t.Helper()
	inBubble(t, faults.Options{}, runtime.ContentTypeJSON, test)
}

func start(t *testing.T, upstream *rest.Config, options faults.Options) *faults.Proxy {
	t.Helper()
	proxy, err := faults.Start(upstream, options)
	testkit.Must(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

func clientFor(t *testing.T, cfg *rest.Config) *http.Client {
	t.Helper()
	client, err := rest.HTTPClientFor(cfg)
	testkit.Must(t, err)
	return client
}

// ask makes a request, and describes the answer with read if it is a 200.
func (b *fixture) ask(path string, read func(io.Reader) string) string {
	ctx, cancel := context.WithTimeout(b.t.Context(), clientTimeout)
	defer cancel()
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, b.Config().Host+path, nil)
	r.Header.Set("Accept", b.info.MediaType)
	if b.webSocket && r.URL.Query().Has("watch") {
		wsclient.Handshake(r.Header)
	}
	response, err := b.client.Do(r)
	if err != nil {
		return "no answer: " + outcome(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return read(response.Body)
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		// Closing the socket at the deadline would race with the proxy's answer to that.
		messages, sink := io.Pipe()
		defer func() { _ = messages.Close() }()
		defer context.AfterFunc(ctx, func() { sink.CloseWithError(ctx.Err()) })()
		go func() {
			_, err := io.Copy(sink, &wsclient.Plain{Body: response.Body})
			sink.CloseWithError(err)
		}()
		return read(messages)
	}
	body, _ := io.ReadAll(response.Body)
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil {
		return fmt.Sprintf("%d %q", response.StatusCode, body)
	}
	return fmt.Sprint(response.StatusCode, " ", status.Reason)
}

func outcome(err error) string {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "silence"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	case errors.Is(err, syscall.ECONNRESET):
		return "reset"
	}
	return "aborted"
}

func (b *fixture) list(query string) string {
	return b.ask(b.path+"?"+query, func(r io.Reader) string {
		body, err := io.ReadAll(r)
		if err != nil {
			return fmt.Sprint(len(body), " bytes, ", outcome(err))
		}
		var list corev1.ConfigMapList
		if _, _, err := b.info.Serializer.Decode(body, nil, &list); err != nil || len(body) == 0 {
			return "undecodable"
		}
		return fmt.Sprintf("%d items at %s", len(list.Items), list.ResourceVersion)
	})
}

// watch runs a watch of ten seconds through client-go's decoder, and tells what it brought and when.
func (b *fixture) watch(query string) string {
	began := time.Now()
	return b.ask(b.path+"?watch=true&timeoutSeconds=10&"+query, func(r io.Reader) string {
		body := &errorRecorder{Reader: r}
		stream := b.info.StreamSerializer
		decoder := restwatch.NewDecoder(streaming.NewDecoder(stream.NewFrameReader(io.NopCloser(body)), stream), b.info.Serializer)
		var transcript []string
		tell := func(what ...any) string {
			transcript = append(transcript, fmt.Sprint(what...)+" @"+time.Since(began).String())
			return strings.Join(transcript, ", ")
		}
		for {
			kind, object, err := decoder.Decode()
			switch object := object.(type) {
			case *corev1.ConfigMap:
				tell(kind, " ", object.ResourceVersion)
				continue
			case *metav1.Status:
				tell(kind, " ", object.Code)
				continue
			}
			switch {
			case body.err != nil:
				return tell(outcome(body.err))
			case errors.Is(err, io.EOF):
				return tell("end")
			}
			return tell("undecodable")
		}
	})
}

// watchThrough injects a fault one second into a watch, and creates an object at two and at three.
func (b *fixture) watchThrough(fault faults.Fault, rules ...faults.Rule) (string, *faults.Injection) {
	transcript := make(chan string, 1)
	b.list("")
	go func() { transcript <- b.watch("resourceVersion=2") }()
	time.Sleep(time.Second)
	in := b.Inject(fault, rules...)
	for range 2 {
		time.Sleep(time.Second)
		b.server.create()
	}
	return <-transcript, in
}

// last returns the record of the latest request, once the proxy has dealt with it.
func (b *fixture) last() faults.Request {
	synctest.Wait()
	requests := b.Requests()
	return requests[len(requests)-1]
}

// errorRecorder tells a broken response from one that does not decode.
type errorRecorder struct {
	io.Reader
	err error
}

func (k *errorRecorder) Read(p []byte) (int, error) {
	n, err := k.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		k.err = err
	}
	return n, err
}
