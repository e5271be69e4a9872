package stream

import (
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

const (
	// triesBeforeChange is how often a request may fail in a row before the stream tries something
	// else.
	triesBeforeChange = 3

	// shortWatchesAfterCuts is how many watches stay short after the path was seen to cut
	// long ones.
	shortWatchesAfterCuts = 100
)

// requestStrategy is how a stream asks. Anything on the path may fail on one encoding, one
// HTTP version, long answers or long silences, so what keeps failing is varied.
// None of these changes loses history. The zero value is the cheapest.
type requestStrategy struct {
	// Encoding and HTTP version.
	variantIndex         int // which variant is in use
	failures             int // attempts in a row that have failed with it
	successesBeforeReset int // good watches before the first variant is tried again
	failedResets         int // times that going back to it has failed

	// Lists.
	paged       bool
	noStreaming bool // the server does not have streaming lists
	listTries   int  // since the list last got further

	// A path that cuts every connection at the same age.
	cutAt        time.Duration
	cuts         int
	shortWatches int
}

func (w *requestStrategy) variant(media []api.Media) (_ api.Media, http1 bool) {
	return media[w.variantIndex%len(media)], w.variantIndex/len(media)%2 == 1
}

// attemptFailed notes an attempt that failed. Too many in a row select the next variant.
func (w *requestStrategy) attemptFailed(o outcome) {
	switch cause := o.err.Cause; {
	case o.progress:
		w.failures = 0
	case o.err.Unsent:
		// No connection was made, so keep the variant. HTTP/1.1 would open one connection for each
		// stream to an overloaded server.
	case cause == api.Malformed, cause == api.Broken, cause == api.Closed, cause == api.Stalled,
		cause == api.Invalid && !o.streamed:
		if w.failures++; w.failures < triesBeforeChange {
			return
		}
		if w.variantIndex == 0 {
			w.successesBeforeReset = 1 << (2 * min(w.failedResets, 5))
			w.failedResets++
		}
		w.variantIndex, w.failures = w.variantIndex+1, 0
	}
}

func (w *requestStrategy) watchFailed(o outcome) {
	w.attemptFailed(o)
	age := o.ended.Sub(o.began)
	if o.err.Cause == api.Stalled || age < 2*briefWatch || age > o.timeout {
		return
	}
	if (age - w.cutAt).Abs() > age/10 {
		w.cuts = 0
	}
	if w.cutAt, w.cuts = age, w.cuts+1; w.cuts >= triesBeforeChange {
		w.shortWatches = shortWatchesAfterCuts
	}
}

// watched notes a watch that ended on time.
func (w *requestStrategy) watched(o outcome) {
	w.failures = 0
	if w.shortWatches > 0 {
		w.shortWatches--
	} else if o.timeout > w.cutAt {
		w.cuts = 0
	}
	if w.variantIndex == 0 {
		w.failedResets = 0
	} else if w.successesBeforeReset--; w.successesBeforeReset <= 0 {
		w.variantIndex = 0
	}
}

// limit shortens a watch so that it ends before the path cuts it.
func (w *requestStrategy) limit(timeout time.Duration) time.Duration {
	if w.shortWatches == 0 {
		return timeout
	}
	return min(timeout, max((w.cutAt*4/5).Truncate(time.Second), briefWatch))
}

// listFailed chooses between a streaming list and pages.
func (w *requestStrategy) listFailed(o outcome) {
	if w.listTries++; o.progress {
		w.listTries = 1
	}
	cause := o.err.Cause
	switch cause {
	case api.Throttled, api.Unauthorized, api.NotFound, api.Unsupported, api.Behind:
		return // The answer would be the same.
	case api.Unreachable:
		if w.listTries%triesBeforeChange != 0 {
			return
		}
	case api.Broken, api.Closed, api.Malformed, api.Stalled, api.Expired, api.Forbidden, api.Invalid, api.ServerError:
		w.attemptFailed(o)
	}
	switch {
	case o.streamed:
		// Pages can be resumed, so one failure is reason enough.
		w.paged, w.noStreaming = true, cause == api.Invalid && o.err.Explained != nil
	case cause == api.Forbidden:
		w.paged = false // The user may have the right to watch and not to list.
	case w.listTries%(2*triesBeforeChange) == 0 && !w.noStreaming:
		w.paged = false
	}
}

// listed forgets what only the last list needed.
func (w *requestStrategy) listed() { w.paged, w.listTries, w.failures = w.noStreaming, 0, 0 }
