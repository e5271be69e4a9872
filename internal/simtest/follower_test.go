package simtest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

const (
	maxSilence = record.DefaultMaxSilence

	// recovery is time enough for the longest backoff, a relist and an audit.
	recovery = 2 * time.Minute

	// longestListWait is for a list's next object, after five lists have stalled.
	longestListWait = 160 * time.Second

	sampleEvery = time.Second
)

type tb = testkit.TB

func holds(t tb, err error) {
	t.Helper()
	if err != nil {
		t.Errorf("%v", err)
	}
}

// pass lets time go by, and then waits until nothing more can happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// bubbleGoroutines counts those of simulations. Its caller must not be parallel.
// runtime.NumGoroutine would add dead ones while the collector frees their stacks.
func bubbleGoroutines() int {
	for size := 1 << 17; ; size *= 2 {
		stacks := make([]byte, size)
		if n := runtime.Stack(stacks, true); n < size {
			return bytes.Count(stacks[:n], []byte("synctest bubble"))
		}
	}
}

// within lets time go by until done, and fails if that takes longer than limit.
func within(t tb, limit time.Duration, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for synctest.Wait(); !done(); pass(min(100*time.Millisecond, time.Until(deadline))) {
		if !time.Now().Before(deadline) {
			t.Fatalf("not within %v: %s", limit, what)
		}
	}
}

// A run is a running Watcher of any type.
type run struct {
	*record.Recording
	c       *cluster
	watcher interface {
		Status() []steadywatch.Status
		Stats() []steadywatch.Stats
		Handler() http.Handler
	}

	// What the checkers compare with. The default is all Pods.
	resource  simapi.Resource
	selection simapi.Selection
	before    int

	expected    int  // events that expect has been shown
	slowHandler bool // proof of life may be old, since time in the handler is not silence
}

// A follower is a run that also keeps whole events.
type follower[T any] struct {
	*run
	*record.Follower[T]
}

type handler[T any] = func(context.Context, steadywatch.Event[T]) error

// follow starts a Watcher, of Pods unless opts says otherwise, and waits until it
// is live.
func follow[T any](c *cluster, opts steadywatch.Options[T]) *follower[T] {
	c.t.Helper()
	f := start(c, opts, nil)
	f.awaitSync(5 * time.Second)
	return f
}

// start starts a Watcher that stops with the test. handle may be nil.
func start[T any](c *cluster, opts steadywatch.Options[T], handle handler[T]) *follower[T] {
	c.t.Helper()
	f := prepare(c, opts)
	f.begin(handle)
	return f
}

func prepare[T any](c *cluster, opts steadywatch.Options[T]) *follower[T] {
	c.t.Helper()
	if opts.Resources == nil {
		opts.Resources = []string{"pods"}
	}
	f := record.NewFollower(c.t, c.config, opts, slog.LevelInfo)
	return &follower[T]{&run{Recording: f.Recording, c: c, watcher: f.Watcher, resource: simapi.Pods}, f}
}

func (f *follower[T]) begin(handle handler[T]) {
	f.Start(f.c.t.Context(), sampleEvery, handle)
	f.c.t.Cleanup(f.finish)
}

// last returns the latest event.
func (f *follower[T]) last() steadywatch.Event[T] {
	f.c.t.Helper()
	synctest.Wait()
	events := f.Events.All()
	if len(events) == 0 {
		f.c.t.Fatalf("no event was delivered")
	}
	return events[len(events)-1]
}

// finish makes every test a test of Loud.
func (r *run) finish() {
	err := r.Stop()
	if err == nil {
		r.c.t.Errorf("Run returned nil")
	}
	if !r.slowHandler {
		holds(r.c.t, r.Loud())
	}
	if r.c.t.Failed() {
		r.c.t.Logf("Run returned: %v\nlog:\n%s", err, tail(r.Log.Lines()))
	}
}

func tail(lines []string) string {
	return strings.Join(lines[max(0, len(lines)-20):], "")
}

// awaitEnd returns the error with which Run ends by itself.
func (r *run) awaitEnd() error {
	r.c.t.Helper()
	within(r.c.t, 5*time.Second, "Run ends", r.Ended)
	err := r.Stop()
	if errors.Is(err, context.Canceled) {
		r.c.t.Errorf("Run returned %v, but was not cancelled", err)
	}
	return err
}

// status returns that of the first stream.
func (r *run) status() steadywatch.Status {
	if all := r.watcher.Status(); len(all) > 0 {
		return all[0]
	}
	return steadywatch.Status{}
}

func (r *run) stats() steadywatch.Stats { return r.watcher.Stats()[0] }

func (r *run) live() bool {
	all := r.watcher.Status()
	return len(all) > 0 && !slices.ContainsFunc(all, func(s steadywatch.Status) bool { return !s.Live })
}

func (r *run) probe(path string) int {
	w := httptest.NewRecorder()
	r.watcher.Handler().ServeHTTP(w, httptest.NewRequestWithContext(r.c.t.Context(), http.MethodGet, path, nil))
	return w.Code
}

// of tells the checkers that the stream follows something other than all Pods.
func (r *run) of(resource simapi.Resource, selection simapi.Selection) {
	r.resource, r.selection = resource, selection
}

// awaitSync waits for the first list. Every change after it must be delivered.
func (r *run) awaitSync(limit time.Duration) {
	r.c.t.Helper()
	within(r.c.t, limit, "the stream is live", r.live)
	r.before = len(r.c.Written(r.resource, r.selection))
}

func (r *run) history() check.History {
	return check.History{Written: r.c.Written(r.resource, r.selection), Before: r.before, Delivered: r.Delivered()}
}

func (r *run) caughtUp() bool { return r.live() && check.NetDifference(r.history()) == nil }

// settles waits until the stream has caught up, allows time for a repeat, and
// then judges its history.
func (r *run) settles(limit time.Duration, judge func(check.History) error) {
	r.c.t.Helper()
	for deadline := time.Now().Add(limit); !r.caughtUp() && time.Now().Before(deadline); {
		pass(min(time.Second, time.Until(deadline)))
	}
	if !r.caughtUp() {
		r.c.t.Fatalf("not caught up within %v: %v\nstatus: %+v", limit, check.NetDifference(r.history()), r.status())
	}
	pass(maxSilence)
	holds(r.c.t, judge(r.history()))
}

// expect compares the events since its last call with lines such as
// "DELETED shop/a inferred".
func (r *run) expect(want ...string) {
	r.c.t.Helper()
	testkit.Equal(r.c.t, r.news(), want, "events")
}

// expectInAnyOrder is for events whose order is not promised.
func (r *run) expectInAnyOrder(want ...string) {
	r.c.t.Helper()
	testkit.Equal(r.c.t, slices.Sorted(slices.Values(r.news())), slices.Sorted(slices.Values(want)), "events")
}

func (r *run) news() []string {
	pass(100 * time.Millisecond)
	var lines []string
	for _, e := range r.Acknowledged.All()[r.expected:] {
		line := strings.TrimSpace(fmt.Sprint(e.Type, " ", strings.Trim(e.Namespace+"/"+e.Name, "/")))
		if e.Initial {
			line += " initial"
		}
		if e.Inferred {
			line += " inferred"
		}
		lines = append(lines, line)
	}
	r.expected += len(lines)
	return lines
}
