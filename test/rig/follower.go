package rig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
)

const sampleEvery = 50 * time.Millisecond

// Follower runs a Watcher for the length of a test. Its log is printed if the test fails.
type Follower[T any] struct {
	*record.Follower[T]
	*record.Recording

	handler sync.Mutex // held to block the handler
}

// Follow starts a Follower. It does not wait for anything.
func Follow[T any](tb testing.TB, cfg *rest.Config, opts steadywatch.Options[T]) *Follower[T] {
	tb.Helper()
	recorded := record.NewFollower(tb, cfg, opts, slog.LevelDebug)
	f := &Follower[T]{Follower: recorded, Recording: recorded.Recording}
	f.Start(tb.Context(), sampleEvery, func(context.Context, steadywatch.Event[T]) error {
		f.handler.Lock()
		defer f.handler.Unlock()
		return nil
	})
	tb.Cleanup(func() {
		if err := f.Stop(); tb.Failed() {
			tb.Logf("Run returned %v, after this log:\n%s", err, &f.Log)
		}
	})
	return f
}

// Block makes the handler hang until release, which may be called again.
func (f *Follower[T]) Block() (release func()) {
	f.handler.Lock()
	return sync.OnceFunc(f.handler.Unlock)
}

// AwaitLive waits until every stream has caught up and is live.
func (f *Follower[T]) AwaitLive(tb testing.TB) {
	tb.Helper()
	awaitLive(tb, f, time.Now())
}

// AwaitEvents waits for at least n events, and returns all that there are.
func (f *Follower[T]) AwaitEvents(tb testing.TB, n int) []steadywatch.Event[T] {
	tb.Helper()
	awaitClient(tb, f, func() error {
		if got := len(f.Events.All()); got < n {
			return fmt.Errorf("got %d events, want %d: %v", got, n, f.Delivered())
		}
		return nil
	})
	return f.Events.All()
}

// AwaitEnd waits for Run to return by itself, and returns its error.
func (f *Follower[T]) AwaitEnd(tb testing.TB) error {
	tb.Helper()
	Await(tb, func() error {
		if !f.Timeline().Ended {
			return errors.New("the watcher is still running")
		}
		return nil
	})
	return f.Timeline().Err
}
