package stream

import (
	"context"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// renewIfSilent interrupts a long watch that has gone too long without proof.
func (s *Stream) renewIfSilent(ctx context.Context, p watchPlan) {
	began := time.Now()
	for ctx.Err() == nil {
		if time.Since(began) > briefWatch {
			s.member.StillWatching()
		}
		proof, renewAfter := s.expectProof(p)
		switch silent, _ := s.report.silence(); {
		case silent < renewAfter && proof == byBookmarks && s.prover.outdated.Load():
			if s.waitToMove(ctx, renewAfter-silent) {
				s.watchdog.interruptWhenIdle()
				return
			}
		case silent < renewAfter:
			if proof == byBookmarks && !s.prover.bookmarked.Load() {
				s.member.AwaitsBookmark(began)
			}
			// The proof may change, with the stream's events and the number of quiet streams. The first
			// wait is shorter, since the monitor can act only once the watch is open.
			_ = backoff.Sleep(ctx, min(renewAfter-silent, max(p.quiet, briefWatch), decisionTime, time.Since(began)+decisionTime/2))
		case proof == byShortWatches || s.waitToDecide(ctx, p):
			s.watchdog.interruptWhenIdle()
			return
		}
	}
}

// decisionQueue holds the streams that want a brief watch, in place of a bookmark.
const decisionQueue api.Queue = "silence"

// waitToDecide waits until the budget allows a brief watch, and the long one after it. It returns
// false if there is proof before that.
func (s *Stream) waitToDecide(ctx context.Context, p watchPlan) bool {
	if s.prover.bookmarked.Load() && time.Since(s.prover.lastFree) > time.Hour {
		// Once bookmarks have begun, they do not stop. So this is a failure, and no cost of being idle.
		s.prover.lastFree = time.Now()
		return s.config.Client.Pace(ctx) == nil
	}
	ctx, cancel := s.report.untilProof(ctx)
	defer cancel()
	late := time.AfterFunc(decisionTime/2, func() {
		s.prover.late.Store(true)
		s.report.expect(p.latest)
	})
	defer late.Stop()
	return s.waitForTwoWatches(ctx, decisionQueue)
}

// waitForTwoWatches reports whether the budget has allowed a brief watch and the long one after it.
func (s *Stream) waitForTwoWatches(ctx context.Context, queue api.Queue) bool {
	budget := s.config.Client.Budget()
	if budget.Wait(ctx, queue) != nil {
		return false
	}
	budget.Spend()
	return true
}

// moveQueue holds the streams whose watch may be on an API server that lags.
const moveQueue api.Queue = "outdated"

// waitToMove reports whether the budget has allowed a brief watch and a long one, within limit.
//
// A balancer of requests may send the version reads to one API server and the watch to another.
// If that one lags, the only sign is a bookmark that is older than a read. But the cache of a
// healthy server is old too if nobody reads from it. So this is no failure, and only a reason to
// open the watch again.
func (s *Stream) waitToMove(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return s.waitForTwoWatches(ctx, moveQueue)
}
