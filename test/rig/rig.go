// Package rig holds what the suites on a real control plane share: a [Writer]
// that records what it changes, a [Follower] that records what it is told, and
// the table of [Faults] to put between them. Package check judges the records.
package rig

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// Timeout bounds a wait for what must happen but has no promised time. It is
// long, because only a failing test spends it.
const Timeout = time.Minute

// Poll calls holds until it returns nil. When the context or [Timeout] ends
// first, the error includes the last error of holds.
func Poll(ctx context.Context, holds func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for {
		err := holds()
		if err == nil {
			return nil
		}
		if ended := Sleep(ctx, 50*time.Millisecond); ended != nil {
			return errors.Join(ended, err)
		}
	}
}

// Await fails the test unless holds returns nil within [Timeout].
func Await(tb testing.TB, holds func() error) {
	tb.Helper()
	Must(tb, Poll(tb.Context(), holds))
}

// Sleep lets real time pass, which a real server needs, unless ctx ends first.
var Sleep = backoff.Sleep

// A Limit lets as many goroutines work at a time as its capacity.
type Limit chan struct{}

// Acquire waits for a free place.
func (l Limit) Acquire() (release func()) {
	l <- struct{}{}
	return func() { <-l }
}

// bursts limits the set-ups and rounds of writes of all tests together. Dozens at
// once would make the server answer too late for the tests that measure time.
var bursts = make(Limit, 3)

// Must ends the test on an error.
var Must = testkit.Must
