package faults_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

func TestRecordOfAWatch(t *testing.T) {
	forEachEncoding(t, func(b *fixture) {
		began := time.Now()
		b.watchThrough(faults.RepeatEvents())
		testkit.Equal(b.t, b.last(), faults.Request{
			ID: 2, Start: began, End: began.Add(10 * time.Second),
			Connection: 1, Protocol: map[bool]string{true: "HTTP/1.1", false: "HTTP/2.0"}[b.http1],
			Verb: faults.VerbWatch, Path: configMaps,
			Query:     url.Values{"watch": {"true"}, "timeoutSeconds": {"10"}, "resourceVersion": {"2"}},
			Resource:  schema.GroupVersionResource{Version: "v1", Resource: "configmaps"},
			Namespace: "shop", ResourceVersion: "2",
			Status: 200, Events: 4, LastResourceVersion: "4", NewestChange: "4", EndedBy: faults.ByServer,
			Faults: []string{"repeat-events"}, FaultAt: began.Add(2 * time.Second),
		})
		testkit.Equal(b.t, b.Requests()[0].LastResourceVersion, "2")
	})
}

// lateEnd is a server whose answers end a second after their last byte.
type lateEnd struct{ *server }

func (s lateEnd) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := s.server.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	end, w := io.Pipe()
	go func() {
		time.Sleep(time.Second)
		w.CloseWithError(r.Context().Err())
	}()
	response.Body = io.NopCloser(io.MultiReader(response.Body, end))
	return response, nil
}

func TestAClientThatDisconnectsAtAListsLastByteHasReceivedIt(t *testing.T) {
	withDefaults(t, func(b *fixture) {
		b.Proxy = start(b.t, &rest.Config{Host: b.server.config().Host, Transport: lateEnd{b.server}}, faults.Options{InMemory: true})
		b.client = clientFor(b.t, b.Config())
		b.ask(configMaps, func(body io.Reader) string {
			testkit.Must(b.t, json.NewDecoder(body).Decode(new(json.RawMessage)))
			return ""
		})
		time.Sleep(time.Minute)
		testkit.Equal(b.t, b.last().LastResourceVersion, "2")
	})
}

func TestHistoryIsBoundedAndObserveSeesAll(t *testing.T) {
	observed := make(chan faults.Request, 20)
	options := faults.Options{History: 2, Observe: func(r faults.Request) { observed <- r }}
	inBubble(t, options, runtime.ContentTypeJSON, func(b *fixture) {
		for range 10 {
			b.list("")
		}
		testkit.Equal(b.t, b.last().ID, 10)
		testkit.Equal(b.t, len(b.Requests()), 2)
		testkit.Equal(b.t, len(observed), 20)
	})
}

func TestWaitForAndClose(t *testing.T) {
	forEachEncoding(t, func(b *fixture) {
		time.AfterFunc(time.Minute, func() { b.watch("resourceVersion=1") })
		r, err := b.WaitFor(b.t.Context(), func(r faults.Request) bool { return r.LastResourceVersion == "2" })
		testkit.Must(b.t, err)
		testkit.Equal(b.t, r.End, time.Time{})
		b.Close()
		testkit.Equal(b.t, b.last().EndedBy, faults.ByClose)
		_, err = b.WaitFor(b.t.Context(), func(faults.Request) bool { return false })
		testkit.Equal(b.t, errors.Is(err, faults.ErrClosed), true)
	})
}
