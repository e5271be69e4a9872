package record

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// DefaultMaxSilence is the product's default, as its documentation promises it.
const DefaultMaxSilence = check.DefaultMaxSilence

// A Recording is what a Watcher of any type has done so far.
type Recording struct {
	Log          testkit.Log
	Acknowledged testkit.List[check.Event] // with Synced

	// Promise replaces the bound that [check.Promised] gives for this Watcher alone, as
	// where it shares its Cluster, or gets no bookmarks.
	Promise time.Duration

	maxSilence  time.Duration              // as the user set it
	streams     atomic.Int64               // the most that there have been
	samples     testkit.List[check.Sample] // of the worst stream
	liveSamples testkit.List[check.Sample] // of the worst stream that is live

	cancel  context.CancelFunc
	running sync.WaitGroup
	done    chan struct{}
	err     error // what Run returned, once done
	early   bool  // it returned before it was cancelled
}

// A Follower is a Watcher and its recording.
type Follower[T any] struct {
	*steadywatch.Watcher[T]
	Recording *Recording
	Events    testkit.List[steadywatch.Event[T]] // acknowledged
}

// NewFollower makes a Watcher that logs to its recording.
func NewFollower[T any](t testkit.TB, cfg *rest.Config, opts steadywatch.Options[T], level slog.Level) *Follower[T] {
	t.Helper()
	r := &Recording{maxSilence: opts.MaxSilence, done: make(chan struct{})}
	opts.Logger = slog.New(slog.NewTextHandler(&r.Log, &slog.HandlerOptions{Level: level}))
	w, err := steadywatch.New(cfg, opts)
	testkit.Must(t, err)
	return &Follower[T]{Watcher: w, Recording: r}
}

// Start runs the Watcher until Stop, and samples its health. handle may be nil.
func (f *Follower[T]) Start(ctx context.Context, sampleEvery time.Duration, handle func(context.Context, steadywatch.Event[T]) error) {
	r := f.Recording
	ctx, r.cancel = context.WithCancel(ctx)
	r.running.Go(func() {
		defer close(r.done)
		r.err = f.Run(ctx, func(ctx context.Context, e steadywatch.Event[T]) (err error) {
			if handle != nil {
				err = handle(ctx, e)
			}
			if err == nil {
				f.Events.Add(e)
				r.Acknowledged.Add(Event(e))
			}
			return err
		})
		r.early = ctx.Err() == nil
	})
	r.running.Go(func() {
		for tick := time.Tick(sampleEvery); ; {
			select {
			case <-r.done:
				return
			case <-tick:
			}
			// The time is read first, so that a delay here does not count against the Watcher.
			at, streams := time.Now(), f.Status()
			r.streams.Store(max(r.streams.Load(), int64(len(streams))))
			r.samples.Add(Sample(at, streams))
			if live := slices.DeleteFunc(streams, func(s steadywatch.Status) bool { return !s.Live }); len(live) > 0 {
				// Each stream has its own bound. So take the largest, and the one that ends first.
				first := slices.MinFunc(live, func(a, b steadywatch.Status) int {
					return a.LastProof.Add(a.MaxSilence).Compare(b.LastProof.Add(b.MaxSilence))
				})
				r.liveSamples.Add(Sample(at, live))
				r.liveSamples.Add(Sample(at, []steadywatch.Status{first}))
			}
		}
	})
}

// Stop cancels Run, and returns its error.
func (r *Recording) Stop() error {
	r.cancel()
	r.running.Wait()
	return r.err
}

// Ended reports whether Run has returned.
func (r *Recording) Ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Delivered returns the changes that the handler has acknowledged.
func (r *Recording) Delivered() []check.Event {
	return slices.DeleteFunc(r.Acknowledged.All(), func(e check.Event) bool { return e.Type == check.Type(steadywatch.Synced) })
}

// Timeline returns the health so far, beside the outages that the caller has caused.
func (r *Recording) Timeline(outages ...check.Outage) check.Timeline {
	timeline := check.Timeline{MaxSilence: r.promised(), Outages: outages, Samples: r.samples.All()}
	if r.Ended() {
		timeline.Ended, timeline.Err = r.early, r.err
	}
	return timeline
}

func (r *Recording) promised() time.Duration {
	return cmp.Or(r.Promise, check.Promised(r.maxSilence, int(r.streams.Load())))
}

// Loud checks the bound and the last proof of each stream that was called live.
func (r *Recording) Loud() error {
	return check.Loud(check.Timeline{MaxSilence: r.promised(), Samples: r.liveSamples.All()})
}

// Warnings returns the lines of the log at that level or above.
func (r *Recording) Warnings() []string { return r.Log.Lines("level=WARN", "level=ERROR") }
