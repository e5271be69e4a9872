package command_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/storetest"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

const (
	stateStream  = "STEADYWATCH_STATE_job"
	stateSubject = "steadywatch-state.job"
)

type values = map[string][]byte

// openStore retries, as the command does.
func openStore(t *testing.T, url, bucket string) (store *nats.Store) {
	t.Helper()
	l := link(t, url)
	rig.Await(t, func() (err error) {
		if store, err = nats.OpenStore(t.Context(), l, bucket, nats.StoreOptions{}); errors.Is(err, nats.ErrUnusableState) {
			t.Fatal(err)
		}
		return err
	})
	return store
}

func contents(t *testing.T, store *nats.Store) values {
	t.Helper()
	got := values{}
	rig.Must(t, store.Scan(t.Context(), "", func(key string, value []byte) error { got[key] = bytes.Clone(value); return nil }))
	return got
}

func TestStoreContract(t *testing.T) {
	t.Parallel()
	bed, buckets := natsbed.Start(t, 1), 0
	storetest.Run(t, func(t *testing.T) func() storetest.Store { //nolint:thelper // It is no helper.
		buckets++
		return func() storetest.Store { return openStore(t, bed.URL(), fmt.Sprint(buckets)) }
	})
}

// The messages are encoded as docs/reference/state-format.md says, and not by the code under test.
func TestLayout1Opens(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	js := bed.JetStream()
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: stateStream, Subjects: []string{stateSubject}, Discard: jetstream.DiscardNew})
	rig.Must(t, err)
	for _, m := range []struct {
		kind, part, parts byte
		edits             string
	}{
		{'C', 0, 0, ""},
		{'D', 0, 1, "\x03x\x011"},
		{'S', 0, 2, "\x03a\x011\x03"},
		{'S', 1, 2, "b\x011"},
		{'D', 0, 2, "\x03y"}, // given up
		{'C', 0, 0, ""},
		{'D', 0, 1, "\x03c\x012\x02b"},
	} {
		data := slices.Concat([]byte{1, m.kind}, make([]byte, 16), []byte{0, 0, 0, m.part, 0, 0, 0, m.parts}, []byte(m.edits))
		_, err := js.Publish(t.Context(), stateSubject, binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
		rig.Must(t, err)
	}
	want := values{"a": []byte("1"), "c": []byte("2")}
	expectSaved(t, bed, "job", want)
	rig.Must(t, stream.Purge(t.Context(), jetstream.WithPurgeSequence(3)))
	store := openStore(t, bed.URL(), "job")
	rig.Must(t, store.Repair(t.Context()))
	testkit.Equal(t, streamOf(t, js, stateStream).CachedInfo().State.FirstSeq, 3) // Nothing needed repair.
	expectSaved(t, bed, "job", want)
}

func TestTheLargestCommitIsWhole(t *testing.T) {
	t.Parallel()
	bed, all := natsbed.Start(t, 1), values{}
	for i := range 100_000 {
		all[strconv.Itoa(i)] = fmt.Appendf(nil, "%0336d", i)
	}
	rig.Must(t, openStore(t, bed.URL(), "job").Commit(t.Context(), all, nil))
	got := contents(t, openStore(t, bed.URL(), "job"))
	for key, want := range all {
		if !bytes.Equal(got[key], want) {
			t.Fatalf("%s is %q", key, got[key])
		}
	}
}

func TestCommitsFitTheStreamsMessageLimit(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	_, err := bed.JetStream().CreateStream(t.Context(), jetstream.StreamConfig{Name: stateStream, Subjects: []string{stateSubject}, MaxMsgSize: 8 << 10})
	rig.Must(t, err)
	rig.Must(t, openStore(t, bed.URL(), "job").Commit(t.Context(), values{"a": make([]byte, 100<<10)}, nil))
	if got := contents(t, openStore(t, bed.URL(), "job")); len(got["a"]) != 100<<10 {
		t.Errorf("got %d bytes", len(got["a"]))
	}
}

func TestTheLogStaysBounded(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	js, store := bed.JetStream(), openStore(t, bed.URL(), "job")
	rig.Must(t, store.Commit(t.Context(), values{"old": []byte("kept"), "gone": nil}, nil))
	for i := range 1200 {
		rig.Must(t, store.Commit(t.Context(), values{"n": []byte(strconv.Itoa(i))}, []string{"gone"}))
		if i%300 == 299 {
			if held := streamOf(t, js, stateStream).CachedInfo().State.Msgs; held > 520 {
				t.Fatalf("the log has %d messages", held)
			}
			store = openStore(t, bed.URL(), "job")
		}
	}
	if got := contents(t, store); len(got) != 2 || string(got["old"]) != "kept" || string(got["n"]) != "1199" {
		t.Errorf("got %q", got)
	}
}

// The predecessor never pauses, and its commits have several parts, so the claim
// lands within commits, snapshots and purges.
func TestOpeningTakesOver(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			bed := natsbed.Start(t, nodes)
			store, n := openStore(t, bed.URL(), "job"), 0
			for range 5 {
				old, ended, began := store, make(chan error, 1), make(chan struct{})
				go func() {
					for first := true; ; first = false {
						mark := []byte(strconv.Itoa(n + 1))
						err := old.Commit(t.Context(), values{"a": mark, "padding": make([]byte, 300<<10), "z": mark}, nil)
						if first {
							close(began)
						}
						if err == nil {
							n++
						} else if errors.Is(err, steadywatch.ErrSuperseded) || t.Context().Err() != nil {
							ended <- err
							return
						}
					}
				}()
				<-began
				store = openStore(t, bed.URL(), "job")
				failsWith(t, <-ended, "taken over")
				failsWith(t, old.Commit(t.Context(), values{"a": nil}, nil), "taken over")
				if got, want := contents(t, store), strconv.Itoa(n); string(got["a"]) != want || string(got["z"]) != want {
					t.Fatalf("got commits %s and %s, and the last to succeed was %s", got["a"], got["z"], want)
				}
				rig.Must(t, store.Commit(t.Context(), nil, nil))
			}
		})
	}
}

func TestACommitWhoseAcknowledgementWasLostCanBeRepeated(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"whole": 1, "halfway": 600 << 10} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed, puts := natsbed.Start(t, 1), values{"a": make([]byte, size)}
			store := openStore(t, bed.URL(), "job")
			bed.Nodes[0].LoseReplies(true)
			failsWith(t, store.Commit(t.Context(), puts, nil), "no answer in 5s")
			bed.Nodes[0].LoseReplies(false)
			rig.Await(t, func() error { return store.Commit(t.Context(), puts, nil) })
			if got := contents(t, openStore(t, bed.URL(), "job")); len(got["a"]) != size {
				t.Errorf("got %d bytes", len(got["a"]))
			}
		})
	}
}

func TestUnusableStateIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	add := func(data []byte) func(jetstream.JetStream, jetstream.Stream) error {
		return func(js jetstream.JetStream, _ jetstream.Stream) error {
			_, err := js.Publish(t.Context(), stateSubject, data)
			return err
		}
	}
	configure := func(edit func(*jetstream.StreamConfig)) func(jetstream.JetStream, jetstream.Stream) error {
		return func(js jetstream.JetStream, s jetstream.Stream) error {
			config := s.CachedInfo().Config
			edit(&config)
			_, err := js.UpdateStream(t.Context(), config)
			return err
		}
	}
	for want, damage := range map[string]func(jetstream.JetStream, jetstream.Stream) error{
		"has layout 2":         add(binary.BigEndian.AppendUint32([]byte{2}, crc32.ChecksumIEEE([]byte{2}))),
		"wrong checksum":       add([]byte("something else")),
		"message 2 is missing": func(_ jetstream.JetStream, s jetstream.Stream) error { return s.DeleteMsg(t.Context(), 2) },
		"message 3 is missing": func(_ jetstream.JetStream, s jetstream.Stream) error { return s.DeleteMsg(t.Context(), 3) },
		"damaged (message 2": func(_ jetstream.JetStream, s jetstream.Stream) error {
			return s.Purge(t.Context(), jetstream.WithPurgeKeep(1))
		},
		"would discard": configure(func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 1000 }),
		"max_msg_size":  configure(func(c *jetstream.StreamConfig) { c.MaxMsgSize = 300 }),
		"subject_transform": configure(func(c *jetstream.StreamConfig) {
			c.SubjectTransform = &jetstream.SubjectTransformConfig{Source: stateSubject, Destination: "elsewhere"}
		}),
	} {
		t.Run(want, func(t *testing.T) {
			bed := natsbed.Start(t, 1)
			js, store := bed.JetStream(), openStore(t, bed.URL(), "job")
			rig.Must(t, store.Commit(t.Context(), values{"a": nil}, nil))
			rig.Must(t, store.Commit(t.Context(), values{"b": nil}, nil))
			rig.Must(t, damage(js, streamOf(t, js, stateStream)))
			before := streamOf(t, js, stateStream).CachedInfo().State.LastSeq
			_, err := nats.OpenStore(t.Context(), link(t, bed.URL()), "job", nats.StoreOptions{})
			if failsWith(t, err, want); !errors.Is(err, nats.ErrUnusableState) {
				t.Error("it would be retried")
			}
			if streamOf(t, js, stateStream).CachedInfo().State.LastSeq != before {
				t.Error("it was written to")
			}
		})
	}
}

func TestTheStateOutlivesItsLeadingNode(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 3)
	store := openStore(t, bed.URL(), "job")
	rig.Await(t, func() error { return store.Commit(t.Context(), values{"before": nil}, nil) })
	bed.Leader(stateStream).Stop()
	rig.Await(t, func() error { return store.Commit(t.Context(), values{"after": nil}, nil) })
	if got := contents(t, openStore(t, bed.URL(), "job")); len(got) != 2 {
		t.Errorf("got %q", got)
	}
}
