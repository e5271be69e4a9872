package command_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/test/rig"
)

func failsWith(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func link(tb testing.TB, url string) *nats.Conn {
	tb.Helper()
	address, _, err := nats.ParseAddress(url)
	rig.Must(tb, err)
	l := nats.NewConn(address)
	tb.Cleanup(func() { l.Close() })
	return l
}

func streamOf(t *testing.T, js jetstream.JetStream, name string) jetstream.Stream {
	t.Helper()
	stream, err := js.Stream(t.Context(), name)
	rig.Must(t, err)
	return stream
}

func awaitMessages(t *testing.T, js jetstream.JetStream, name string, count int) {
	t.Helper()
	rig.Await(t, func() error {
		if n := streamOf(t, js, name).CachedInfo().State.Msgs; n < uint64(count) {
			return fmt.Errorf("%d messages", n)
		}
		return nil
	})
}

func messages(t *testing.T, stream jetstream.Stream) (all []*jetstream.RawStreamMsg) {
	t.Helper()
	state := stream.CachedInfo().State
	for sequence := max(state.FirstSeq, 1); sequence <= state.LastSeq; sequence++ {
		m, err := stream.GetMsg(t.Context(), sequence)
		rig.Must(t, err)
		all = append(all, m)
	}
	return all
}
