package command_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

func expectSaved(t *testing.T, bed *natsbed.Bed, bucket string, want values) {
	t.Helper()
	if diff := cmp.Diff(want, contents(t, openStore(t, bed.URL(), bucket))); diff != "" {
		t.Errorf("the state (-want +got):\n%.2000s", diff)
	}
}

func TestWhatTheStreamLosesIsSavedAgainFromMemory(t *testing.T) {
	t.Parallel()
	type loss = func(context.Context, jetstream.JetStream, jetstream.Stream) error
	remove := func(ctx context.Context, js jetstream.JetStream, s jetstream.Stream) error {
		return js.DeleteStream(ctx, s.CachedInfo().Config.Name)
	}
	losses := map[string]loss{
		"deleted": remove,
		"made-anew": func(ctx context.Context, js jetstream.JetStream, s jetstream.Stream) error {
			err := remove(ctx, js, s)
			return errors.Join(err, rig.Poll(ctx, func() error { _, err := js.CreateStream(ctx, s.CachedInfo().Config); return err }))
		},
		"purged": func(ctx context.Context, _ jetstream.JetStream, s jetstream.Stream) error { return s.Purge(ctx) },
		"purged-in-part": func(ctx context.Context, _ jetstream.JetStream, s jetstream.Stream) error {
			return s.Purge(ctx, jetstream.WithPurgeKeep(1))
		},
		"hole": func(ctx context.Context, _ jetstream.JetStream, s jetstream.Stream) error { return s.DeleteMsg(ctx, 2) },
		"last": func(ctx context.Context, _ jetstream.JetStream, s jetstream.Stream) error {
			return s.DeleteMsg(ctx, s.CachedInfo().State.LastSeq)
		},
		"written-to": func(ctx context.Context, js jetstream.JetStream, s jetstream.Stream) error {
			_, err := js.Publish(ctx, s.CachedInfo().Config.Subjects[0], []byte("hello"))
			return err
		},
	}
	for _, nodes := range []int{1, 3} {
		bed := natsbed.Start(t, nodes)
		js := bed.JetStream()
		for name, lose := range losses {
			for _, busy := range []bool{false, true} {
				bucket := fmt.Sprint(name, "-", nodes, "-", busy)
				t.Run(bucket, func(t *testing.T) {
					t.Parallel()
					store, want := openStore(t, bed.URL(), bucket), values{"a": make([]byte, 300<<10)}
					rig.Await(t, func() error { return store.Commit(t.Context(), want, nil) })
					rig.Await(t, func() error { return store.Commit(t.Context(), values{"b": {1}}, nil) })
					rig.Must(t, lose(t.Context(), js, streamOf(t, js, "STEADYWATCH_STATE_"+bucket)))
					if want["b"] = []byte{1}; busy {
						want["b"] = []byte{2}
						rig.Await(t, func() error { return store.Commit(t.Context(), values{"b": {2}}, nil) })
					}
					rig.Await(t, func() error { return store.Repair(t.Context()) })
					expectSaved(t, bed, bucket, want)
				})
			}
		}
	}
}

// A crash of the server can cost the last messages, since it acknowledges before it syncs.
func TestAPredecessorsMessageAtTheEndIsNoTakeover(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	rig.Must(t, openStore(t, bed.URL(), "job").Commit(t.Context(), values{"a": {1}}, nil))
	restore := bed.Nodes[0].Backup()
	store := openStore(t, bed.URL(), "job")
	rig.Must(t, store.Commit(t.Context(), values{"b": {1}}, nil))
	restore()
	rig.Await(t, func() error { return store.Commit(t.Context(), values{"c": {1}}, nil) })
	expectSaved(t, bed, "job", values{"a": {1}, "b": {1}, "c": {1}})
}

func TestAStreamPurgedAtRestIsAnEmptyState(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	old := openStore(t, bed.URL(), "job")
	rig.Must(t, old.Commit(t.Context(), values{"a": {1}}, nil))
	rig.Must(t, streamOf(t, bed.JetStream(), stateStream).Purge(t.Context()))
	expectSaved(t, bed, "job", values{})
	rig.Must(t, openStore(t, bed.URL(), "job").Commit(t.Context(), values{"b": {1}}, nil))
	expectSaved(t, bed, "job", values{"b": {1}})
}

func TestALossDoesNotBringBackAFormerWriter(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, jetstream.JetStream, func()){
		"purged after the takeover": func(t *testing.T, js jetstream.JetStream, takeOver func()) { //nolint:thelper // It is no helper.
			takeOver()
			rig.Must(t, streamOf(t, js, stateStream).Purge(t.Context()))
		},
		"deleted, and as long again": func(t *testing.T, js jetstream.JetStream, takeOver func()) { //nolint:thelper // It is no helper.
			rig.Must(t, js.DeleteStream(t.Context(), stateStream))
			takeOver()
			rig.Must(t, rig.Sleep(t.Context(), time.Second)) // The former writer stops trusting its number.
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := natsbed.Start(t, 1)
			former := openStore(t, bed.URL(), "job")
			rig.Must(t, former.Commit(t.Context(), values{"a": {1}}, nil))
			var present *nats.Store
			lose(t, bed.JetStream(), func() {
				present = openStore(t, bed.URL(), "job")
				rig.Must(t, present.Commit(t.Context(), values{"a": {2}}, nil))
			})
			failsWith(t, former.Commit(t.Context(), values{"stale": {1}}, nil), "taken over")
			failsWith(t, former.Repair(t.Context()), "taken over")
			rig.Must(t, present.Repair(t.Context()))
			expectSaved(t, bed, "job", values{"a": {2}})
		})
	}
}

// A lease passes this many more checks.
type lease struct{ checks int }

var errLeaseLost = errors.New("the Lease is lost")

func (l *lease) Confirm(context.Context) error { return l.Check() }

func (l *lease) Check() error {
	if l.checks--; l.checks < 0 {
		return errLeaseLost
	}
	return nil
}

func TestOnlyTheHolderOfTheLeaseSavesTheStateAgain(t *testing.T) {
	t.Parallel()
	bed := natsbed.Start(t, 1)
	open := func(l *lease, value byte) *nats.Store {
		store, err := nats.OpenStore(t.Context(), link(t, bed.URL()), "job", nats.StoreOptions{Lease: l})
		rig.Must(t, err)
		rig.Must(t, store.Commit(t.Context(), values{"a": {value}}, nil))
		return store
	}
	// The first has one check left: it froze just after it, and resumes to find the state empty.
	former, present := open(&lease{3}, 1), open(&lease{100}, 2)
	rig.Must(t, bed.JetStream().DeleteStream(t.Context(), stateStream))
	if err := former.Repair(t.Context()); !errors.Is(err, errLeaseLost) {
		t.Errorf("got %v", err)
	}
	testkit.Equal(t, streamOf(t, bed.JetStream(), stateStream).CachedInfo().State.Msgs, 1)
	rig.Must(t, present.Commit(t.Context(), values{"b": {2}}, nil))
	expectSaved(t, bed, "job", values{"a": {2}, "b": {2}})

	// One that commits is another job, and the two must not replace each other for ever.
	open(&lease{100}, 3)
	if err := present.Repair(t.Context()); !errors.Is(err, steadywatch.ErrSuperseded) {
		t.Errorf("got %v", err)
	}
}

func TestAnIdleLeaderKeepsItsStateOrIsNotReady(t *testing.T) {
	t.Parallel()
	bed, namespace := natsbed.Start(t, 1), namespaceWith(t, "a")
	js := bed.JetStream()
	follow := func(flags ...string) *rig.Process {
		return rig.Command(t, executable, append([]string{
			"follow", "configmaps", "--kubeconfig", cluster.Kubeconfig(), "-n", namespace, "-o", "json",
			"--state", bed.URL() + "/job", "--leader-elect", namespace + "/follow", "--listen", "127.0.0.1:0",
		}, flags...)...).Start()
	}
	p := follow()
	awaitReadyz := func(want int, text string) {
		rig.Await(t, func() error {
			if code, body := p.Get("/readyz"); code != want || !strings.Contains(body, text) {
				return fmt.Errorf("/readyz is %d: %s", code, body)
			}
			return nil
		})
	}
	p.Await(p.Stdout, "ADDED")
	awaitReadyz(http.StatusOK, "ok")

	openStore(t, bed.URL(), "job") // All that a replica does that resumes while it opens the state.
	p.Await(p.Stderr, "taking it back")

	config := streamOf(t, js, stateStream).CachedInfo().Config
	config.MaxAge = time.Hour
	_, err := js.UpdateStream(t.Context(), config)
	rig.Must(t, err)
	awaitReadyz(http.StatusServiceUnavailable, "would discard")
	rig.Must(t, js.DeleteStream(t.Context(), stateStream))
	awaitReadyz(http.StatusOK, "ok")

	rig.Must(t, streamOf(t, js, stateStream).Purge(t.Context()))
	p.Signal(syscall.SIGTERM).Exits(0)
	remove(t, namespace, "a")
	p = follow("--exit-after=1", "--timeout=1m").Exits(0)
	p.Await(p.Stdout, "DELETED")
}
