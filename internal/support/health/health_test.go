package health_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch/internal/support/health"
)

var (
	live    = health.Stream{Name: "pods", State: "watching", Live: true, Synced: true}
	listing = health.Stream{Name: "nodes", State: "listing"}
	failing = health.Stream{Name: `jobs in "shop"`, State: "backing-off", Error: "forbidden"}
)

func handler(problems []string, streams ...health.Stream) http.Handler {
	return health.Handler(func() []string { return problems }, func() []health.Stream { return streams })
}

// expect checks the status code and the body of a GET.
func expect(t *testing.T, h http.Handler, path, want string) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	if diff := cmp.Diff(want+"\n", fmt.Sprint(w.Code, " ", w.Body)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", path, diff)
	}
	if got := w.Header().Get("Cache-Control"); got != "no-store" {
		t.Errorf("%s has Cache-Control %q", path, got)
	}
}

func TestProbes(t *testing.T) {
	const forbidden = `jobs in "shop" is not live: forbidden`
	stuck := []string{"stuck"}
	for name, tc := range map[string]struct {
		handler       http.Handler
		livez, readyz string
	}{
		"well":               {handler(nil, live), "200 ok", "200 ok"},
		"starting":           {handler(nil, live, listing), "200 ok", "503 nodes is not live: not caught up (listing)"},
		"outage":             {handler(nil, live, failing), "200 ok", "503 " + forbidden},
		"problem":            {handler(stuck, live), "503 stuck", "503 stuck"},
		"problem and outage": {handler(stuck, failing), "503 stuck", "503 stuck\n" + forbidden},
		"control character":  {handler([]string{"a\x1b[2J\nb\u009b"}), "503 a [2J b ", "503 a [2J b "},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, tc.handler, "/livez", tc.livez)
			expect(t, tc.handler, "/readyz", tc.readyz)
		})
	}
}

func TestAFailureIsListedFirst(t *testing.T) {
	h := handler(nil, append(slices.Repeat([]health.Stream{listing}, 499), failing)...)
	expect(t, h, "/readyz", "503 jobs in \"shop\" is not live: forbidden\n"+
		strings.Repeat("nodes is not live: not caught up (listing)\n", 19)+"and 480 more; see /statusz")
}

func TestALongReasonIsCutBetweenCharacters(t *testing.T) {
	expect(t, handler([]string{strings.Repeat("€", 1<<20)}), "/livez", "503 "+strings.Repeat("€", 682)+"…")
}

func TestLivezDoesNotReadTheStreams(t *testing.T) {
	h := health.Handler(func() []string { return nil }, func() []health.Stream {
		t.Error("it read them")
		return nil
	})
	expect(t, h, "/livez", "200 ok")
}

func TestStatusz(t *testing.T) {
	expect(t, handler(nil), "/statusz", "200 {\n  \"alive\": true,\n  \"ready\": true,\n  \"streams\": []\n}")

	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	expect(t, handler([]string{"stuck\u009b"}, health.Stream{
		Name: "n", Resource: "jobs.batch", Version: "v1", Namespace: "shop", State: "backing-off", Synced: true,
		Since: at, Error: "a->b\u009b2J", LastProof: at.Add(-time.Second), ResourceVersion: "7", Objects: 2,
	}), "/statusz", `200 {
  "alive": false,
  "ready": false,
  "problems": [
    "stuck "
  ],
  "streams": [
    {
      "name": "n",
      "resource": "jobs.batch",
      "version": "v1",
      "namespace": "shop",
      "state": "backing-off",
      "live": false,
      "synced": true,
      "since": "2030-01-02T03:04:05Z",
      "error": "a->b 2J",
      "lastProof": "2030-01-02T03:04:04Z",
      "resourceVersion": "7",
      "objects": 2
    }
  ]
}`)
}
