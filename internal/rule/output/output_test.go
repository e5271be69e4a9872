package output

import (
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
)

var (
	pods        = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	nodes       = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	deployments = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
)

func body(s string) *json.RawMessage { return new(json.RawMessage(s)) }

// sampleEvents has one event of each shape.
var sampleEvents = []Event{
	{
		Type: steadywatch.Added, ID: "1", Resource: pods, Namespace: "shop", Name: "web", Initial: true,
		Object: body(`{"kind":"Pod","status":{"phase":"Pending"}}`),
	},
	{Type: steadywatch.Synced, ID: "2", Resource: pods, Namespace: "shop", ResourceVersion: "7"},
	{
		Type: steadywatch.Modified, ID: "3", Resource: deployments, Namespace: "shop", Name: "api", Inferred: true,
		Object: body(`{"kind":"Deployment"}`), Old: body(`{"old":1}`),
	},
	{
		Type: steadywatch.Deleted, ID: "4", Resource: nodes, Name: "n\x1b[2J",
		Object: body(`{"kind":"Node"}`), Err: errors.New("bad \"field\"\n\xff"),
	},
}

// writes records each call of Write.
type writes []string

func (w *writes) Write(p []byte) (int, error) {
	*w = append(*w, string(p))
	return len(p), nil
}

func printAll(t *testing.T, format string, opts Options, events ...Event) writes {
	t.Helper()
	var got writes
	p, err := New(format, &got, opts)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range events {
		if err := p.Print(&e); err != nil {
			t.Fatal(err)
		}
	}
	return got
}

func TestJSON(t *testing.T) {
	want := writes{
		`{"type":"ADDED","id":"1","resource":"pods","initial":true,"inferred":false,"object":{"kind":"Pod","status":{"phase":"Pending"}}}` + "\n",
		`{"type":"SYNCED","id":"2","resource":"pods","initial":false,"inferred":false,"namespace":"shop","resourceVersion":"7"}` + "\n",
		`{"type":"MODIFIED","id":"3","resource":"deployments.apps","initial":false,"inferred":true,"object":{"kind":"Deployment"},"oldObject":{"old":1}}` + "\n",
		`{"type":"DELETED","id":"4","resource":"nodes","initial":false,"inferred":false,"error":"bad \"field\"\n` + "\uFFFD" + `","object":{"kind":"Node"}}` + "\n",
	}
	if diff := cmp.Diff(want, printAll(t, "json", Options{}, sampleEvents...)); diff != "" {
		t.Error(diff)
	}
}

func TestJSONReusesItsBuffer(t *testing.T) {
	p := newJSONLines(io.Discard, Options{})
	if n := testing.AllocsPerRun(100, func() { _ = p.Print(&sampleEvents[0]) }); n != 0 {
		t.Errorf("%v allocations for an event, want none", n)
	}
}

func TestName(t *testing.T) {
	var log strings.Builder
	got := printAll(t, "name", Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, sampleEvents...)
	if diff := cmp.Diff(writes{"pod/web\n", "deployment.apps/api\n", `node/n\x1b[2J` + "\n"}, got); diff != "" {
		t.Error(diff)
	}
	for _, want := range []string{`"caught up" resource=pods namespace=shop`, "does not decode"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %s:\n%s", want, &log)
		}
	}
}

func TestTable(t *testing.T) {
	long := sampleEvents[0]
	long.Name = strings.Repeat("é", 32)
	for name, tc := range map[string]struct {
		opts   Options
		events []Event
		want   string
	}{
		"every column": {Options{SeveralResources: true, SeveralNamespaces: true}, sampleEvents, `
TIME      EVENT                RESOURCE          NAMESPACE        NAME                            STATUS
hh:mm:ss  ADDED (initial)      pods              shop             web                             Pending
hh:mm:ss  SYNCED               pods              shop             -
hh:mm:ss  MODIFIED (inferred)  deployments.apps  shop             api
hh:mm:ss  DELETED              nodes             -                n\x1b[2J                        error: bad "field"\n\xff
`},
		"a column grows and stays so": {Options{}, []Event{sampleEvents[0], long, sampleEvents[0]}, `
TIME      EVENT                NAME                            STATUS
hh:mm:ss  ADDED (initial)      web                             Pending
hh:mm:ss  ADDED (initial)      éééééééééééééééééééééééééééééééé  Pending
hh:mm:ss  ADDED (initial)      web                               Pending
`},
		"no namespace for a cluster-scoped resource": {Options{SeveralNamespaces: true}, sampleEvents[3:], `
TIME      EVENT                NAME                            STATUS
hh:mm:ss  DELETED              n\x1b[2J                        error: bad "field"\n\xff
`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := printAll(t, "table", tc.opts, tc.events...)
				if len(got) != len(tc.events) {
					t.Errorf("%d writes for %d events", len(got), len(tc.events))
				}
				want := strings.ReplaceAll(tc.want[1:], "hh:mm:ss", time.Now().Format(time.TimeOnly))
				if diff := cmp.Diff(want, strings.Join(got, "")); diff != "" {
					t.Error(diff)
				}
			})
		})
	}
}

func TestSummary(t *testing.T) {
	const (
		ready    = `"conditions":[{"type":"Initialized","status":"True"},{"type":"Ready","status":"True"}]`
		notReady = `"conditions":[{"type":"Initialized","status":"True"},{"type":"Ready","status":"False"}]`
		leaving  = `{"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z"},`
	)
	for _, tc := range []struct {
		body    string
		deleted bool
		want    string
	}{
		{body: `{"kind":"Secret","data":{"phase":"aHVudGVyMg=="}}`, want: ""},
		{body: `{"status":{"phase":"Running",` + ready + `}}`, want: "Running, Ready"},
		{body: `{"status":{"phase":"Running",` + notReady + `}}`, want: "Running, NotReady"},
		{body: `{"status":{"phase":"Succeeded",` + notReady + `}}`, want: "Succeeded"},
		{body: `{"status":{"phase":"Ready",` + ready + `}}`, want: "Ready"},
		{body: `{"status":{"phase":"Running",` + notReady + `,"containerStatuses":[{},{"state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}}`, want: "Running, CrashLoopBackOff"},
		{body: `{"status":{"conditions":[{"type":"Failed","status":"False"},{"type":"Complete","status":"True"}]}}`, want: "Complete"},
		{body: `{"status":{"conditions":[{"type":"Issued","status":"True"},{"type":"Stale","status":"False"}]}}`, want: "Issued"},
		{body: leaving + `"status":{"phase":"Running"}}`, want: "Terminating, Running"},
		{body: leaving + `"status":{"phase":"Terminating"}}`, want: "Terminating"},
		{body: leaving + `"status":{"phase":"Running"}}`, deleted: true, want: "Running"},
		{body: `{"status":"fine"}`, want: ""},
		{body: `{"status":{"phase":"` + strings.Repeat("é", 500) + `"}}`, want: strings.Repeat("é", 59) + "…"},
	} {
		if got := summarize([]byte(tc.body), tc.deleted); got != tc.want {
			t.Errorf("summarize(%s, %v) = %q, want %q", tc.body, tc.deleted, got, tc.want)
		}
	}
}
