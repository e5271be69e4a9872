package stream

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const never = time.Duration(math.MaxInt64)

// silence returns how long the stream has waited for proof, and how long ago it had an event.
func (r *reporter) silence() (silent, sinceEvent time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.quiet.IsZero() {
		return 0, 0
	}
	return time.Since(r.quiet), time.Since(r.lastEvent) // The zero time gives never.
}

// expect sets the longest silence that the stream allows. A shorter one holds from the next proof.
func (r *reporter) expect(bound time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nextBound, r.status.MaxSilence = bound, max(bound, r.status.MaxSilence)
}

// untilProof returns a context that ends at the next proof.
func (r *reporter) untilProof(ctx context.Context) (context.Context, context.CancelFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, r.onProof = context.WithCancel(ctx)
	return ctx, r.onProof
}

// pauseSilenceTimer stops the count of silence until the returned function is called.
func (r *reporter) pauseSilenceTimer() (resume func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.quietBeforePause, r.quiet = r.quiet, time.Time{}
	return r.resume
}

func (r *reporter) resumeSilenceTimer() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.quiet = time.Now()
	r.overdue = r.overdue || !r.quietBeforePause.IsZero() && r.quiet.Sub(r.quietBeforePause) > r.maxSilence
}

// addSilence gives the count what it had before a pause.
func (r *reporter) addSilence(silent time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.quiet = r.quiet.Add(-silent)
}

// consumerWasSlow reports whether, since it was last asked, one call of the consumer has
// taken longer than MaxSilence.
func (r *reporter) consumerWasSlow() (overdue bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	overdue, r.overdue = r.overdue, false
	return overdue
}

// startSilenceTimer reports the stream as not live once it has no proof within its bound, whatever
// it is waiting for. Deadlines usually act sooner, but they grow for a slow server, and the
// bound does not.
func (r *reporter) startSilenceTimer() (stop func()) {
	r.resumeSilenceTimer()
	ctx, cancel := context.WithCancel(context.Background())
	var timer sync.WaitGroup
	timer.Go(func() {
		for wait := r.maxSilence; backoff.Sleep(ctx, wait) == nil; {
			wait = r.checkSilence()
		}
	})
	return func() {
		cancel()
		timer.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.status.State, r.status.Live, r.status.Since = Stopped, false, time.Now()
	}
}

// checkSilence returns when to check again.
func (r *reporter) checkSilence() time.Duration {
	r.mu.Lock()
	quiet, bound, reported := r.quiet, r.status.MaxSilence, r.status.Err != nil
	r.mu.Unlock()
	if quiet.IsZero() || reported {
		return r.maxSilence
	}
	if left := bound - time.Since(quiet); left > 0 {
		return min(left, r.maxSilence)
	}
	r.stalled(bound)
	return r.maxSilence
}

func (r *reporter) stalled(silent time.Duration) {
	err := api.Errorf(api.Stalled, "%s: no sign of life from the server for %v", r.name, silent)
	if r.down(err.Cause, err) {
		r.logger.Warn("stream is not live", "stream", r.name, "error", err)
	}
}
