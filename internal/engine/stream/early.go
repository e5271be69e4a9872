package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// An early request is one that the reading goroutine makes ahead of the stream.
const (
	// earlyWatch is how long such a watch lasts.
	earlyWatch = 5 * time.Minute

	// earlySilence is how long a watch that is read ahead may be silent. A shorter time would
	// end a quiet one before its bookmark, and so its position would expire.
	earlySilence = bookmarkSilence - decisionTime

	// earlyRelistEvery keeps a server with no history from being asked for one list after another.
	earlyRelistEvery = time.Minute

	// They wait for the budget when failures last, and to replace a silent watch.
	earlyRetryQueue   api.Queue = "read ahead"
	earlyRenewalQueue api.Queue = "silence ahead"
)

// forReadingAhead returns a copy of s for the reading goroutine.
func (s *source) forReadingAhead() *source {
	return &source{client: s.client, selection: s.selection, limits: s.limits, streams: s.streams, pace: s.pace}
}

// readOn makes the requests that follow a place, until it is stopped or only the stream can decide
// what to do.
func (a *readAhead) readOn(ctx context.Context, from *source, at place) {
	var relisted time.Time
	for failures := 0; ; {
		cause := api.CauseOf(at.failure)
		switch {
		case cause == api.Expired && !at.position.Replay.IsZero():
			at.position.Replay, failures = ledger.Version{}, 0 // The stream will also skip the replay.
		case cause == api.Expired && !at.listing && time.Since(relisted) > earlyRelistEvery:
			at, failures, relisted = place{listing: true, relist: true, pageSize: fullPage}, 0, time.Now()
		case cause == api.Expired, cause == api.Behind, cause == api.NotFound, cause == api.Invalid, cause == api.Unsupported:
			return
		}
		request, ok := at.request(from)
		if !ok || a.waitForTurn(ctx, from.client, failures) != nil {
			return
		}
		r := &response{ahead: a, request: request, early: true, resumes: at.watched, buffered: true}
		next, more := a.readEarly(ctx, from, r, at)
		if !more {
			return
		}

		moved := next.position != at.position || next.token != at.token
		endedWell := errors.Is(next.failure, errInterrupted) || next.failure == nil && time.Since(r.began) > earlyWatch/10
		if at = next; moved || endedWell {
			if failures > triesBeforeChange {
				from.client.Budget().Release(earlyRetryQueue)
			}
			failures = 0
		} else if failures++; failures > 1 && api.CauseOf(at.failure) == cause {
			a.dequeue(r) // It would tell the stream nothing new.
		}
	}
}

// readEarly makes the request of r, which follows a place, and reads the answer into the queue. It
// returns the next place, and whether to read on from there.
func (a *readAhead) readEarly(ctx context.Context, from *source, r *response, at place) (next place, more bool) {
	from.watchdog, from.limits.timeout = new(watchdog), 0
	if !at.listing {
		from.limits.timeout = earlyWatch
		defer renewAhead(ctx, from.client, from.watchdog)()
	}
	r.body, r.end = from.open(ctx, r.request)
	if r.began = from.began; ctx.Err() != nil {
		if r.body != nil {
			r.body.close()
		}
		return at, false
	}
	at.failure = r.end
	if a.enqueue(r); r.body == nil {
		return at, true
	}
	next, more = r.readRest(at.preview(r))
	from.pace.answered(r.request, next.failure)
	return next, more
}

// waitForTurn returns when the next request may be made, and there is room for its response.
func (a *readAhead) waitForTurn(ctx context.Context, client *api.Client, failures int) error {
	a.mu.Lock()
	for ctx.Err() == nil && !a.hasRoom(responseOverhead+progressBytes) {
		a.changed.Wait()
	}
	a.mu.Unlock()
	switch {
	case failures > triesBeforeChange:
		return client.Budget().Wait(ctx, earlyRetryQueue)
	case failures > 0:
		return errors.Join(backoff.Sleep(ctx, backoff.Delay(failures+3, time.Minute)), client.Pace(ctx))
	}
	return client.Pace(ctx)
}

// renewAhead interrupts the watch under d once it has been silent for [earlySilence], until stop is
// called. The stream would notice a stall only after its backlog, when the history may be gone.
func renewAhead(ctx context.Context, client *api.Client, d *watchdog) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	left := func() time.Duration { return earlySilence - d.silence() }
	var timer sync.WaitGroup
	timer.Go(func() {
		for backoff.Sleep(ctx, left()) == nil {
			if left() <= 0 && client.Budget().Wait(ctx, earlyRenewalQueue) == nil && left() <= 0 {
				d.interruptWhenIdle()
				return
			}
		}
	})
	return func() {
		cancel()
		timer.Wait()
	}
}
