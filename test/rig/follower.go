package rig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

const sampleEvery = 50 * time.Millisecond

// Follower runs a Watcher for the length of a test, and records its events, its
// status and its log. The log is printed if the test fails.
type Follower[T any] struct {
	*steadywatch.Watcher[T]

	// Stop cancels Run and waits for it.
	Stop func()

	log     Log
	handler sync.Mutex // held to block the handler

	mu       sync.Mutex
	events   []steadywatch.Event[T]
	timeline check.Timeline
}

// Follow starts a Follower. It does not wait for anything.
func Follow[T any](tb testing.TB, cfg *rest.Config, opts steadywatch.Options[T]) *Follower[T] {
	tb.Helper()
	f := &Follower[T]{timeline: check.Timeline{MaxSilence: opts.MaxSilence}}
	if opts.MaxSilence == 0 {
		f.timeline.MaxSilence = DefaultMaxSilence
	}
	opts.Logger = slog.New(slog.NewTextHandler(&f.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	f.Watcher, err = steadywatch.New(cfg, opts)
	Must(tb, err)

	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	running.Go(func() { f.run(ctx) })
	running.Go(func() {
		for Sleep(ctx, sampleEvery) == nil {
			f.sample()
		}
	})
	f.Stop = func() {
		cancel()
		running.Wait()
	}
	tb.Cleanup(func() {
		f.Stop()
		if tb.Failed() {
			tb.Logf("the follower's log:\n%s", &f.log)
		}
	})
	return f
}

func (f *Follower[T]) run(ctx context.Context) {
	err := f.Run(ctx, func(_ context.Context, e steadywatch.Event[T]) error {
		f.handler.Lock()
		defer f.handler.Unlock()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, e)
		return nil
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timeline.Ended, f.timeline.Err = ctx.Err() == nil, err
}

// sample records the worst of the streams. The time is read first, so that a
// delay in this goroutine is not blamed on the Watcher.
func (f *Follower[T]) sample() {
	s := check.Sample{At: time.Now()}
	for i, stream := range f.Status() {
		s.Live = stream.Live && (i == 0 || s.Live)
		if i == 0 || stream.LastProof.Before(s.LastProof) {
			s.LastProof = stream.LastProof
		}
		if stream.Err != nil {
			s.Cause = stream.Err.Error()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timeline.Samples = append(f.timeline.Samples, s)
}

// Block makes the handler hang until release, which may be called again.
func (f *Follower[T]) Block() (release func()) {
	f.handler.Lock()
	return sync.OnceFunc(f.handler.Unlock)
}

// Events returns all events so far.
func (f *Follower[T]) Events() []steadywatch.Event[T] {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.events)
}

// Delivered returns the changes so far, for the checkers.
func (f *Follower[T]) Delivered() []check.Event {
	var delivered []check.Event
	for _, e := range f.Events() {
		if e.Type == steadywatch.Synced {
			continue
		}
		delivered = append(delivered, check.Event{
			Change: check.Change{Type: check.Type(e.Type), Namespace: e.Namespace, Name: e.Name, UID: string(e.UID), ResourceVersion: e.ResourceVersion},
			ID:     e.ID, Initial: e.Initial, Inferred: e.Inferred,
		})
	}
	return delivered
}

// Timeline returns the health so far, without outages, which it cannot know.
func (f *Follower[T]) Timeline() check.Timeline {
	f.mu.Lock()
	defer f.mu.Unlock()
	timeline := f.timeline
	timeline.Samples = slices.Clone(timeline.Samples)
	return timeline
}

// Warnings returns the lines of the log at that level or above.
func (f *Follower[T]) Warnings() []string { return f.log.Lines("level=WARN", "level=ERROR") }

// AwaitLive waits until every stream has caught up and is live.
func (f *Follower[T]) AwaitLive(tb testing.TB) {
	tb.Helper()
	awaitLive(tb, f, time.Now())
}

// AwaitEvents waits for at least n events, and returns all that there are.
func (f *Follower[T]) AwaitEvents(tb testing.TB, n int) []steadywatch.Event[T] {
	tb.Helper()
	awaitClient(tb, f, func() error {
		if got := len(f.Events()); got < n {
			return fmt.Errorf("got %d events, want %d: %v", got, n, f.Delivered())
		}
		return nil
	})
	return f.Events()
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
