package simtest_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// A quirk is one way in which a gateway, or an aggregated API, differs from kube-apiserver.
type quirk func(r *http.Request, next roundTrip) (*http.Response, error)

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// simulateQuirks puts the quirks between the fault proxy and the server. The first sees a request first.
func simulateQuirks(t *testing.T, name string, quirks []quirk, test scenario) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) { test(t, newCluster(t, faults.Options{}, quirks...)) })
	})
}

func withQuirks(server *simapi.Server, quirks []quirk) roundTrip {
	return func(r *http.Request) (*http.Response, error) {
		if len(quirks) == 0 || !strings.HasSuffix(r.URL.Path, "/pods") {
			return server.RoundTrip(r)
		}
		return quirks[0](r.Clone(r.Context()), withQuirks(server, quirks[1:]))
	}
}

func isWatch(r *http.Request) bool { return r.URL.Query().Has("watch") }
func isPage(r *http.Request) bool  { return !isWatch(r) }

func has(parameter string) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.URL.Query().Has(parameter) }
}

func editsQuery(edit func(url.Values)) quirk {
	return func(r *http.Request, next roundTrip) (*http.Response, error) {
		query := r.URL.Query()
		edit(query)
		r.URL.RawQuery = query.Encode()
		return next(r)
	}
}

func ignores(parameters ...string) quirk {
	return editsQuery(func(query url.Values) {
		for _, p := range parameters {
			query.Del(p)
		}
	})
}

func endsWatchesAfter(seconds int) quirk {
	return editsQuery(func(query url.Values) { query.Set("timeoutSeconds", strconv.Itoa(seconds)) })
}

var (
	ignoresTimeout   = ignores("timeoutSeconds")
	ignoresBookmarks = ignores("allowWatchBookmarks")
	ignoresStreaming = ignores("sendInitialEvents", "resourceVersionMatch")

	// startsAtPresent sends the existing objects only to a watch from "0". It must follow ignoresStreaming.
	startsAtPresent = editsQuery(func(query url.Values) {
		if query.Has("watch") && query.Get("resourceVersion") != "0" {
			query.Del("resourceVersion")
			query.Set("sendInitialEvents", "false")
			query.Set("resourceVersionMatch", "NotOlderThan")
		}
	})
)

func ignoresAccept(r *http.Request, next roundTrip) (*http.Response, error) {
	r.Header.Set("Accept", "application/json")
	return next(r)
}

// delaysWatches leaves time for changes between a watch and the request before it.
func delaysWatches(r *http.Request, next roundTrip) (*http.Response, error) {
	if isWatch(r) {
		time.Sleep(300 * time.Millisecond)
	}
	return next(r)
}

func holdsHeaders(r *http.Request, next roundTrip) (*http.Response, error) {
	resp, err := next(r)
	if err != nil {
		return nil, err
	}
	first := make([]byte, 1)
	n, _ := resp.Body.Read(first) // An error comes again.
	resp.Body = readCloser{io.MultiReader(bytes.NewReader(first[:n]), resp.Body), resp.Body}
	return resp, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// refusesWith answers the matching requests with a status, or never if that is zero.
func refusesWith(code int, matches func(*http.Request) bool) quirk {
	return func(r *http.Request, next roundTrip) (*http.Response, error) {
		if !matches(r) {
			return next(r)
		}
		if code == 0 {
			<-r.Context().Done()
			return nil, r.Context().Err()
		}
		body := `{"kind":"Status","apiVersion":"v1","status":"Failure","message":"not here","code":` + strconv.Itoa(code) + `}`
		return &http.Response{
			StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, ContentLength: -1,
			Body: io.NopCloser(strings.NewReader(body)), Request: r,
		}, nil
	}
}

// editsJSON edits each list, and each event. It must follow ignoresAccept.
func editsJSON(edit func(document map[string]any)) quirk {
	return func(r *http.Request, next roundTrip) (*http.Response, error) {
		resp, err := next(r)
		if err != nil || resp.StatusCode != http.StatusOK {
			return resp, err
		}
		in := resp.Body
		reader, writer := io.Pipe()
		go func() {
			defer in.Close()
			for decoder := json.NewDecoder(in); ; {
				var document map[string]any
				err := decoder.Decode(&document)
				if err == nil {
					edit(document)
					err = json.NewEncoder(writer).Encode(document)
				}
				if err != nil {
					writer.CloseWithError(err)
					return
				}
			}
		}()
		resp.Body = reader
		resp.Header.Del("Content-Length")
		return resp, nil
	}
}

// likeProjects serves Pods as OpenShift serves its projects.
var likeProjects = []quirk{
	ignoresAccept, ignoresStreaming, ignoresBookmarks, ignores("limit", "continue", "fieldSelector"), startsAtPresent,
	editsJSON(func(document map[string]any) {
		if _, isList := document["items"]; isList {
			document["metadata"] = struct{}{}
		} else if document["type"] == "DELETED" {
			object := document["object"].(map[string]any)
			was := object["metadata"].(map[string]any)
			object["metadata"] = map[string]any{"name": was["name"], "namespace": was["namespace"]}
		}
	}),
}
