package rig

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
)

// DefaultMaxSilence is the product's default, as its documentation promises it.
const DefaultMaxSilence = record.DefaultMaxSilence

// Client is a running program that follows a target: a [Follower], or a peer
// with an adapter.
type Client interface {
	// Delivered returns the changes that it has reported so far.
	Delivered() []check.Event

	// Timeline returns samples of its health.
	Timeline(...check.Outage) check.Timeline

	// Warnings returns what it has logged at that level or above.
	Warnings() []string

	// Block makes it stop accepting events until release.
	Block() (release func())
}

// StartClient starts a client that stops with the test.
type StartClient func(tb testing.TB, cfg *rest.Config, target Target, maxSilence time.Duration) Client

// Library is the [StartClient] of a [Follower] of T.
func Library[T any](tb testing.TB, cfg *rest.Config, target Target, maxSilence time.Duration) Client {
	tb.Helper()
	opts := Options[T](target)
	// To set the default would test other code. Without a watch cache, though, only a value that is set holds.
	if maxSilence != DefaultMaxSilence || target.Kind.Uncached {
		opts.MaxSilence = maxSilence
	}
	f := Follow(tb, cfg, opts)
	if target.Kind.Uncached && maxSilence >= check.BookmarkMaxSilence {
		f.Promise = check.LongestWatch + maxSilence
	}
	return f
}

// CatchUp waits until the client's events add up to what has been written, and
// returns both for closer checks. before is as in [check.History].
func CatchUp(tb testing.TB, c Client, w *Writer, before int) check.History {
	tb.Helper()
	history := check.History{Written: w.Written(), Before: before}
	awaitClient(tb, c, func() error {
		history.Delivered = c.Delivered()
		return check.NetDifference(history)
	})
	return history
}

// awaitLive waits for a sample after since that is live.
func awaitLive(tb testing.TB, c Client, since time.Time) {
	tb.Helper()
	awaitClient(tb, c, func() error {
		var last check.Sample
		if samples := c.Timeline().Samples; len(samples) > 0 {
			last = samples[len(samples)-1]
		}
		if !last.Live || last.At.Before(since) {
			return fmt.Errorf("not live: %+v", last)
		}
		return nil
	})
}

// awaitClient stops waiting for a client that has ended.
func awaitClient(tb testing.TB, c Client, holds func() error) {
	tb.Helper()
	Await(tb, func() error {
		if timeline := c.Timeline(); timeline.Ended {
			tb.Fatalf("%v: the client ended: %v", check.ErrPersistent, timeline.Err)
		}
		return holds()
	})
}
