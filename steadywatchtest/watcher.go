package steadywatchtest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	// patience is long enough for a Watcher to find a stalled watch, at the default MaxSilence.
	patience = time.Minute

	// blockedAfter is when Start takes a call of the handler for one that waits for the test.
	blockedAfter = 100 * time.Millisecond
)

// Start runs w in the background, until stop is called or the test ends. stop waits for
// Run, and so for Flush and the Store: call it before you close the Store, or start w again.
//
// Start returns when each stream has caught up or is failing, or the handler blocks. So
// what was put before is Initial, and what is put after is a change.
//
// If Run ends for any other reason, the test fails. To test such an end, call Run yourself.
func Start[T any](tb testing.TB, w *steadywatch.Watcher[T], handler func(context.Context, steadywatch.Event[T]) error) (stop func()) {
	tb.Helper()
	if w == nil || handler == nil {
		tb.Fatalf("steadywatchtest: Start: the Watcher or the handler is nil")
	}
	ctx, cancel := context.WithCancel(tb.Context())
	var running sync.WaitGroup
	var ended atomic.Bool
	var called atomic.Pointer[time.Time] // nil between calls
	timed := func(ctx context.Context, e steadywatch.Event[T]) error {
		called.Store(new(time.Now()))
		defer called.Store(nil)
		return handler(ctx, e)
	}
	running.Go(func() {
		defer ended.Store(true)
		if err := w.Run(ctx, timed); ctx.Err() == nil || !errors.Is(err, context.Canceled) {
			tb.Errorf("steadywatchtest: Run returned: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	tb.Cleanup(stop)
	poll(func() bool {
		since := called.Load()
		return ended.Load() || since != nil && time.Since(*since) > blockedAfter || !slices.ContainsFunc(w.Status(), starting)
	})
	return stop
}

// starting is true for a stopped stream, since that is of an earlier Run.
func starting(s steadywatch.Status) bool {
	return s.State == steadywatch.Stopped || !s.Synced && s.Err == nil
}

// Watcher is a *[steadywatch.Watcher] of any type.
type Watcher interface {
	Status() []steadywatch.Status
	Stats() []steadywatch.Stats
}

// Wait returns once a running Watcher has caught up: its handler has returned nil for every
// change made before the call, and Get and List show them. So an event that has not come
// by then was filtered out. Flush and the Store may be behind.
//
// The test fails, with the cause, if Run has failed or after one minute, as when the
// handler keeps failing. Inside a synctest bubble, Wait moves the clock. It cannot know
// of events that a fault has dropped. The handler must not call it.
func (s *Server) Wait(w Watcher) {
	s.tb.Helper()
	selector, ok := namespaceSelector(w)
	if !ok {
		s.tb.Fatalf("steadywatchtest: Wait: the %T is nil, or is not a *steadywatch.Watcher", w)
	}
	if s.inGap.Load() {
		s.tb.Fatalf("steadywatchtest: Wait: no Watcher can catch up inside a Gap")
	}
	// A stream reaches a bookmark only after the handler has taken all before it. But a list may
	// reach the first one, and then Synced is still to come.
	for range 2 {
		revision := s.api.Bookmark()
		var streams []steadywatch.Status
		var late error
		poll(func() bool {
			streams = w.Status()
			if late = behind(streams, revision); late == nil && selector != "" {
				late = s.checkNamespaces(selector, w.Stats(), streams)
			}
			return late == nil || failure(streams) != nil
		})
		if err := failure(streams); err != nil {
			s.tb.Fatalf("steadywatchtest: Wait: Run has returned: %v", err)
		}
		if late != nil {
			s.tb.Fatalf("steadywatchtest: Wait: the Watcher has not caught up in %v:\n%v", patience, late)
		}
	}
}

// failure returns the error with which the last Run has ended, unless it was cancelled.
func failure(streams []steadywatch.Status) error {
	i := slices.IndexFunc(streams, func(s steadywatch.Status) bool { return s.State == steadywatch.Stopped })
	if i < 0 || errors.Is(streams[i].Err, context.Canceled) {
		return nil
	}
	return streams[i].Err
}

// behind describes the streams that have not reached a revision.
func behind(streams []steadywatch.Status, revision int64) error {
	var all []error
	for _, s := range streams {
		position, _ := strconv.ParseInt(s.ResourceVersion, 10, 64) // A stream with none is at 0.
		switch {
		case s.State == steadywatch.Stopped:
			all = append(all, fmt.Errorf("%s is stopped: is Run running?", s.Name))
		case s.Synced && position >= revision:
		case s.Err != nil:
			all = append(all, fmt.Errorf("%s is %s: %w", s.Name, s.State, s.Err))
		default:
			all = append(all, fmt.Errorf("%s is %s: is the handler blocked, or is this another server's Watcher?", s.Name, s.State))
		}
	}
	return errors.Join(all...)
}

// namespaceSelector reads the option, which a Watcher does not export.
func namespaceSelector(w Watcher) (selector string, ok bool) {
	v := reflect.ValueOf(w)
	for _, field := range []string{"opts", "NamespaceSelector"} {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
			return "", false
		}
		v = v.FieldByName(field)
	}
	return v.String(), v.IsValid()
}

// checkNamespaces fails unless each resource has a stream in just the selected namespaces.
// Those start and stop a moment after the stream of namespaces has moved on.
func (s *Server) checkNamespaces(selector string, resources []steadywatch.Stats, streams []steadywatch.Status) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	selected := s.api.Keys(simapi.Namespaces, simapi.Selection{Labels: selector})
	for _, r := range s.served {
		name := r.GVR().GroupResource()
		if r.ClusterScoped || !slices.ContainsFunc(resources, func(s steadywatch.Stats) bool { return s.Resource == name }) {
			continue
		}
		var followed []string
		for _, stream := range streams {
			if stream.Resource == r.GVR() {
				followed = append(followed, stream.Namespace)
			}
		}
		if slices.Sort(followed); !slices.Equal(followed, selected) {
			return fmt.Errorf("%s are followed in %q, not in %q", name, followed, selected)
		}
	}
	return nil
}

// poll returns when done does, or its patience ends. A Watcher has no signal for its progress.
func poll(done func() bool) {
	deadline := time.Now().Add(patience)
	for pause := 20 * time.Microsecond; !done() && time.Now().Before(deadline); pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
	}
}
