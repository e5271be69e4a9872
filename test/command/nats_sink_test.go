package command_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

func event(name string, version, size int) *output.Event {
	body := json.RawMessage(`"` + strings.Repeat("x", size) + `"`)
	return &output.Event{
		Type: steadywatch.Modified, ID: fmt.Sprintf("%x-%d", name, version), Object: &body,
		Resource: schema.GroupVersionResource{Group: "apps", Resource: "deployments"}, Namespace: "shop", Name: name,
	}
}

func newSink(tb testing.TB, url string) *nats.Sink {
	tb.Helper()
	return nats.NewSink(link(tb, url), "EVENTS", "sw")
}

func flush(tb testing.TB, s sink.Flusher, events ...*output.Event) error {
	tb.Helper()
	for _, e := range events {
		rig.Must(tb, s.Deliver(tb.Context(), e))
	}
	return s.Flush(tb.Context())
}

func expectIDs(t *testing.T, js jetstream.JetStream, events ...*output.Event) {
	t.Helper()
	var got, want []string
	for _, m := range messages(t, streamOf(t, js, "EVENTS")) {
		got = append(got, m.Header.Get(jetstream.MsgIDHeader))
	}
	for _, e := range events {
		want = append(want, e.ID)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the stream (-want +got):\n%s", diff)
	}
}

func TestNoNameAddsATokenOrAWildcard(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	var events []*output.Event
	for _, name := range []string{"web-0", "a.b", "*", ">", "_", "%2E", "a b\r\nPUB x 0", "żółw\xff"} {
		e := event(name, 1, 1)
		e.Namespace, events = "", append(events, e)
	}
	rig.Must(t, flush(t, newSink(t, bed.URL()), events...))
	js := bed.JetStream()
	expectIDs(t, js, events...)
	for i, m := range messages(t, streamOf(t, js, "EVENTS")) {
		token, ok := strings.CutPrefix(m.Subject, "sw.deployments%2Eapps._.")
		if name, _ := url.PathUnescape(token); !ok || strings.ContainsAny(token, ".*>_") || name != events[i].Name {
			t.Errorf("%q is on %q", events[i].Name, m.Subject)
		}
		if want := output.AppendJSON(nil, events[i]); !slices.Equal(m.Data, want) {
			t.Errorf("got %s, want %s", m.Data, want)
		}
	}
}

func TestNothingOvertakesSynced(t *testing.T) {
	t.Parallel()
	bed, synced := natsbed.Start(t, 1), event("", 1, 0)
	synced.Type = steadywatch.Synced
	events := []*output.Event{event("a", 1, 1), event("a", 2, 1), synced, event("b", 1, 1)}
	rig.Must(t, flush(t, newSink(t, bed.URL()), events...))
	expectIDs(t, bed.JetStream(), events...)
}

func TestARefusedEventIsNotOvertakenUntilItIsSetAside(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	js := bed.JetStream()
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"sw.*.shop.*"}, MaxMsgSize: 200})
	rig.Must(t, err)
	var aside []*output.Event
	s, err := sink.WithDeadLetter(newSink(t, bed.URL()), sink.DeadLetterOptions{
		Path: filepath.Join(t.TempDir(), "dead"), MaxAttempts: 2,
		SetAside: func(e *output.Event, _ error) { aside = append(aside, e) },
	})
	rig.Must(t, err)
	events := []*output.Event{event("a", 1, 1), event("a", 2, 200), event("a", 3, 1)}
	failsWith(t, flush(t, s.(sink.Flusher), events...), "shop.a: even without its body, the event is too large")
	expectIDs(t, js, events[0])
	rig.Must(t, flush(t, s.(sink.Flusher), events...))
	expectIDs(t, js, events[0], events[2])
	if !slices.Equal(aside, events[1:2]) {
		t.Errorf("%d events were set aside", len(aside))
	}
	if diff := cmp.Diff(stream.CachedInfo().Config, streamOf(t, js, "EVENTS").CachedInfo().Config); diff != "" {
		t.Errorf("the stream was changed:\n%s", diff)
	}
}

func TestPrefixesShareAStreamThatTakesThem(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	a, b := event("a", 1, 1), event("b", 1, 1)
	rig.Must(t, flush(t, nats.NewSink(link(t, bed.URL()), "EVENTS", "fleet.a"), a))
	rig.Must(t, flush(t, nats.NewSink(link(t, bed.URL()), "EVENTS", "fleet.b"), b))
	failsWith(t, flush(t, newSink(t, bed.URL()), event("c", 1, 1)), "does not take this subject, only [fleet.>]")
	expectIDs(t, bed.JetStream(), a, b)
}

func TestOutagesLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	node, s := bed.Nodes[0], newSink(t, bed.URL())
	events := []*output.Event{event("a", 1, 1), event("a", 2, 1), event("a", 3, 1), event("a", 4, 1)}
	for i := range 2 { // at the start, and later
		node.Stop()
		failsWith(t, flush(t, s, events[i]), node.URL())
		node.Start()
		rig.Await(t, func() error { return flush(t, s, events[i]) })
	}
	node.LoseReplies(true)
	failsWith(t, flush(t, s, events[2:]...), "no answer in 5s")
	node.LoseReplies(false)
	js := bed.JetStream()
	expectIDs(t, js, events[:3]...)
	rig.Await(t, func() error { return flush(t, s, events[2:]...) })
	expectIDs(t, js, events...)
}

func TestCloseEndsAFlushAndAllPublishing(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	s, first := newSink(t, bed.URL()), event("a", 0, 1)
	rig.Must(t, flush(t, s, first))
	for i := range 100_000 {
		rig.Must(t, s.Deliver(t.Context(), event("a", i+1, 1)))
	}
	ended, js := make(chan error, 1), bed.JetStream()
	go func() { ended <- s.Flush(t.Context()) }()
	stored := func() uint64 { return streamOf(t, js, "EVENTS").CachedInfo().State.Msgs }
	awaitMessages(t, js, "EVENTS", 2)
	rig.Must(t, s.Close())
	atClose := stored()
	failsWith(t, <-ended, "closed for good")
	failsWith(t, flush(t, s, event("b", 1, 1)), "closed for good")
	if n := stored(); n > atClose+1 { // One may have been on the wire.
		t.Errorf("%d messages at Close, and now %d", atClose, n)
	}
}

func TestALeaderThatThawsSendsNothingMore(t *testing.T) {
	t.Parallel()
	bed, first := natsbed.Start(t, 1), event("a", 1, 1)
	var term atomic.Pointer[error]
	term.Store(new(error))
	s := newSink(t, bed.URL())
	s.Fence(func() error { return *term.Load() })
	rig.Must(t, flush(t, s, first))
	term.Store(&errLeaseLost)
	failsWith(t, flush(t, s, event("a", 2, 1), event("b", 1, 1)), bed.URL())
	expectIDs(t, bed.JetStream(), first)
}

func TestCredentialsInTheURLWorkAndStayOutOfErrors(t *testing.T) {
	t.Parallel()
	for user, require := range map[string]func(*server.Options){
		"ann:s3cret%2F": func(o *server.Options) { o.Username, o.Password = "ann", "s3cret/" },
		"s3cret":        func(o *server.Options) { o.Authorization = "s3cret" },
	} {
		address := natsbed.Start(t, 1, require).URL()
		rig.Must(t, flush(t, newSink(t, strings.Replace(address, "//", "//"+user+"@", 1)), event("a", 1, 1)))
		err := flush(t, newSink(t, strings.Replace(address, "//", "//"+user+"x@", 1)), event("a", 1, 1))
		if failsWith(t, err, "Authorization Violation"); strings.Contains(err.Error(), "s3cret") {
			t.Error(err)
		}
	}
}
