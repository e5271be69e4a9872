package stream

import (
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// watchesAfterCuts is how many watches stay below the age at which the path was seen to cut them.
const watchesAfterCuts = 100

// path is what a stream has learned of the way to the server. Anything on it may fail on one
// encoding, one HTTP version, long answers or long silences, so what keeps failing is varied.
// None of these changes loses history. The zero value is the cheapest.
type path struct {
	// Encoding and HTTP version.
	variantIndex         int // which variant is in use
	failures             int // attempts in a row that have failed with it
	successesBeforeReset int // good watches before the first variant is tried again
	failedResets         int // times that going back to it has failed

	noStreaming bool // the server does not have streaming lists

	lateness    time.Duration // of the last watch that ended by itself
	closedAfter time.Duration // the age of the last young watch that was closed with nothing in it

	// A path that cuts every connection at the same age.
	cutAt          time.Duration
	cuts           int
	limitedWatches int
}

func (p *path) variant(media []api.Media) (_ api.Media, http1 bool) {
	return media[p.variantIndex%len(media)], p.variantIndex/len(media)%2 == 1
}

// attemptFailed notes an attempt that the path may have spoiled. Too many in a row select the next variant.
func (p *path) attemptFailed(o outcome) {
	switch cause := o.err.Cause; {
	case o.progress:
		p.failures = 0
	case o.err.Unsent:
		// No connection was made, so keep the variant. HTTP/1.1 would open one connection for each
		// stream to an overloaded server.
	case cause == api.Malformed, cause == api.Broken, cause == api.Closed, cause == api.Stalled, cause == api.Invalid:
		if p.failures++; p.failures < triesBeforeChange {
			return
		}
		if p.variantIndex == 0 {
			p.successesBeforeReset = 1 << (2 * min(p.failedResets, 5))
			p.failedResets++
		}
		p.variantIndex, p.failures = p.variantIndex+1, 0
	}
}

func (p *path) watchFailed(o watchOutcome) {
	p.attemptFailed(o.outcome)
	age := o.lasted()
	if o.err.Cause == api.Stalled || age < 2*briefWatch || age > o.timeout {
		return
	}
	if (age - p.cutAt).Abs() > age/10 {
		p.cutAt, p.cuts = age, 0
	}
	if p.cutAt, p.cuts = min(p.cutAt, age), p.cuts+1; p.cuts >= triesBeforeChange {
		p.limitedWatches = watchesAfterCuts
	}
}

// watched notes a watch that ended on time.
func (p *path) watched(o watchOutcome, t timing) {
	p.failures = 0
	p.lateness = min(max(o.lasted()-o.busy-o.timeout, 0), time.Duration(t))
	if o.overdue {
		p.lateness = 0
	}
	if p.limitedWatches > 0 {
		p.limitedWatches--
	} else if o.timeout > p.cutAt {
		p.cuts = 0
	}
	if o.timeout >= p.limit(t.settle()) {
		p.closedAfter = 0
	}
	if p.variantIndex == 0 {
		p.failedResets = 0
	} else if p.successesBeforeReset--; p.successesBeforeReset <= 0 {
		p.variantIndex = 0
	}
}

// limit shortens a watch so that it ends just before the path cuts it. Any more would make more
// requests than an informer does.
func (p *path) limit(timeout time.Duration) time.Duration {
	if p.limitedWatches == 0 {
		return timeout
	}
	margin := max(p.cutAt/30, briefWatch/2) + min(p.lateness, p.cutAt/5)
	return min(timeout, max((p.cutAt-margin).Truncate(time.Second), briefWatch))
}

// endedOnTime reports whether a watch ended because its timeout said so. A gateway
// that delays an empty answer ends every watch at the same age,
// whatever was asked.
func (p *path) endedOnTime(o watchOutcome, lasted time.Duration) bool {
	late := lasted - o.timeout
	// The path may have stopped being slow since its lateness was measured.
	off := min((late - p.lateness).Abs(), max(late.Abs(), briefWatch/2))
	sameAgeAsLastClose := !o.progress && p.closedAfter > 0 && (lasted-p.closedAfter).Abs() < off
	return lasted >= o.timeout*9/10 && !sameAgeAsLastClose
}
