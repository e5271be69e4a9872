package simtest_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// prebuilt answers a streaming list with its objects, a watch with its changes and
// then a 410, and so on for ever. It allocates nothing for an event.
type prebuilt struct{ list, changes []byte }

const (
	prebuiltObjects = 20_000
	prebuiltSize    = 1000 // of a body, about
)

func newPrebuilt(changes bool) prebuilt {
	var c prebuilt
	frame := func(b []byte, typ string, object, version int) []byte {
		return fmt.Appendf(b, `{"type":%q,"object":{"kind":"Pod","apiVersion":"v1","metadata":{"name":"orders-6d8f7c9b54-%07d","namespace":"shop",`+
			`"uid":"b81e4d07-2c93-4a6f-8e15-%012d","resourceVersion":"%d"},"spec":{"hostname":%q}}}`+"\n", typ, object, object, version, strings.Repeat("x", prebuiltSize-200))
	}
	for i := range prebuiltObjects {
		if c.list = frame(c.list, "ADDED", i, 1+i); changes {
			c.changes = frame(c.changes, "MODIFIED", i, prebuiltObjects+1+i)
		}
	}
	c.list = fmt.Appendf(c.list, `{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"%d","annotations":{"k8s.io/initial-events-end":"true"}}}}`, prebuiltObjects)
	c.changes = append(c.changes, `{"type":"ERROR","object":{"kind":"Status","code":410}}`...)
	return c
}

func (c prebuilt) RoundTrip(r *http.Request) (*http.Response, error) {
	body := c.changes
	if r.URL.Query().Has("sendInitialEvents") {
		body = c.list
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

// spend returns the allocations made and the bytes kept by the nth event.
func spend[T any](t *testing.T, server prebuilt, opts steadywatch.Options[T], events int) (allocations, kept float64) {
	t.Helper()
	var before, after runtime.MemStats
	// In real time, a busy machine would make the handler slow, and the stream would read ahead.
	synctest.Test(t, func(t *testing.T) {
		opts.Resources, opts.SendSynced, opts.Logger = []string{"pods"}, true, slog.New(slog.DiscardHandler)
		w, err := steadywatch.New(&rest.Config{Host: "https://prebuilt.invalid", Transport: server}, opts)
		holds(t, err)
		runtime.GC()
		runtime.ReadMemStats(&before)
		enough := errors.New("enough")
		err = w.Run(t.Context(), func(context.Context, steadywatch.Event[T]) error {
			if events--; events > 0 {
				return nil
			}
			runtime.GC()
			runtime.ReadMemStats(&after)
			return steadywatch.Abort(enough)
		})
		if !errors.Is(err, enough) {
			t.Fatal(err)
		}
	})
	return float64(after.Mallocs - before.Mallocs), float64(after.HeapAlloc) - float64(before.HeapAlloc)
}

func TestARawEventTakesAtMostFiveAllocationsAndLeaves120BytesAtScale(t *testing.T) {
	allocations, kept := spend(t, newPrebuilt(true), steadywatch.Options[json.RawMessage]{}, 2*prebuiltObjects)
	if each := allocations / (2 * prebuiltObjects); each > 5 {
		t.Errorf("%.2f allocations an event", each)
	}
	if each := kept / prebuiltObjects; each > 120 {
		t.Errorf("%.0f bytes kept for each object", each)
	}
}

func TestKeptObjectsTakeLittleMoreThanTheirEncodingAtScale(t *testing.T) {
	_, kept := spend(t, newPrebuilt(true), steadywatch.Options[json.RawMessage]{KeepObjects: true}, 2*prebuiltObjects)
	if each := kept / prebuiltObjects; each < prebuiltSize*0.9 || each > prebuiltSize+200 {
		t.Errorf("%.0f bytes kept for each object of %d", each, prebuiltSize)
	}
}

var decodings atomic.Int64

type counted struct{}

func (*counted) UnmarshalJSON([]byte) error { decodings.Add(1); return nil }

func TestARelistDecodesNoUnchangedBodyAtScale(t *testing.T) {
	decodings.Store(0)
	// The objects, and a Synced for each of two lists.
	spend(t, newPrebuilt(false), steadywatch.Options[counted]{}, prebuiltObjects+2)
	testkit.Equal(t, decodings.Load(), prebuiltObjects, "bodies decoded")
}

func TestARelistNeedsNoMemoryForItsObjectsAtScale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newPrebuilt(false)
		w, err := steadywatch.New(&rest.Config{Host: "https://prebuilt.invalid", Transport: server},
			steadywatch.Options[json.RawMessage]{Resources: []string{"pods"}, SkipExisting: true, SendSynced: true, Logger: slog.New(slog.DiscardHandler)})
		holds(t, err)
		var allocated []uint64 // by the end of each list
		err = w.Run(t.Context(), func(context.Context, steadywatch.Event[json.RawMessage]) error {
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			if allocated = append(allocated, m.TotalAlloc); len(allocated) < 2 {
				return nil
			}
			return steadywatch.Abort(errSink)
		})
		if !errors.Is(err, errSink) {
			t.Fatal(err)
		}
		if spent := allocated[1] - allocated[0]; spent > uint64(len(server.list)/20) {
			t.Errorf("%d bytes were allocated to read %d again", spent, len(server.list))
		}
	})
}
