package drill

import (
	"net/http"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/faults"
)

const (
	// More than hotRequests in hotWindow, for one watch, is a hot loop.
	hotRequests = 20
	hotWindow   = 2 * time.Second

	// timingMargin is how long a request and an answer may both be in transit,
	// and how early a timer may be.
	timingMargin = 100 * time.Millisecond
)

// A watchTraffic is the traffic of one watch at one moment. Its methods read no clock
// and change nothing.
type watchTraffic struct {
	*watchCheck
	snapshot
	first int // the first request that was hit
}

// since returns the requests that followed the first hit.
func (w watchTraffic) since() []request { return w.requests[min(w.first+1, len(w.requests)):] }

// recoveredAt returns when the last copy of the watch was opened again, if all are stable.
func (w watchTraffic) recoveredAt() (at time.Time, ok bool) {
	stable := filter(w.requests, func(r request) bool {
		return isStable(r.Request, w.firstHitAt, w.now) && (w.mayContinue || !w.wasHit(r))
	})
	if w.exited || len(stable) < w.copies() {
		return time.Time{}, false
	}
	return stable[w.copies()-1].Start, true
}

// failure returns the first thing that the client has done wrong, the most specific first.
func (w watchTraffic) failure(recovered bool) (failure, bool) {
	if w.exited {
		return failureOf(Exited, w.status)
	}
	for _, check := range []func() (failure, bool){w.tooSoon, w.hotLoopOrCause, w.wrongVersion, w.multiplied} {
		if f, found := check(); found {
			return f, true
		}
	}
	if recovered || len(w.temporary) > 0 || w.now.Sub(w.waitingSince) < w.patience || w.isRecovering() {
		return failure{}, false
	}
	return w.whyNotRecovered()
}

// isRecovering reports whether a watch was opened in time, and is too new to be stable.
func (w watchTraffic) isRecovering() bool {
	return w.now.Sub(w.waitingSince) < w.patience+stableAfter && slices.ContainsFunc(w.since(), func(r request) bool {
		return r.Verb == faults.VerbWatch && r.End.IsZero() && w.now.Sub(r.Start) < stableAfter
	})
}

// whyNotRecovered says how the client spent the time in which it should have come back.
func (w watchTraffic) whyNotRecovered() (failure, bool) {
	if f, found := w.sameVersion(); found {
		return f, true
	}
	hit, last := w.requests[w.first], w.requests[len(w.requests)-1]
	switch idle := min(w.now.Sub(last.Start), w.patience); {
	case w.redial && last.ID != hit.ID && last.Connection == hit.Connection && last.Start.After(w.firstHitAt):
		return failureOf(SameConnection)
	case w.wasHit(last) && last.End.IsZero():
		return failureOf(Hung, w.patience)
	case idle >= w.patience/2:
		return failureOf(GaveUp, idle.Round(time.Second))
	}
	return failureOf(NeverBack, w.patience)
}

// sameVersion finds a client that is still asking for a version which it cannot have.
func (w watchTraffic) sameVersion() (failure, bool) {
	refused := filter(w.since(), func(r request) bool {
		return namesVersion(r.Request) && (isExpired(r.Request) || r.Status == http.StatusGatewayTimeout)
	})
	if len(refused) < 2 {
		return failure{}, false
	}
	last := refused[len(refused)-1]
	if slices.ContainsFunc(w.since(), func(r request) bool { return r.ID > last.ID && broughtState(r.Request) }) {
		return failure{}, false
	}
	return failureOf(SameVersion, len(refused), last.ResourceVersion)
}

// hotLoopOrCause names a hot loop by its cause, if it has one.
func (w watchTraffic) hotLoopOrCause() (failure, bool) {
	loop, found := w.hotLoop()
	if cause, known := w.sameVersion(); found && known {
		return cause, true
	}
	return loop, found
}

func (w watchTraffic) hotLoop() (failure, bool) {
	starts := map[string][]time.Time{} // by path, since discovery has many
	for _, r := range w.since() {
		if r.IsContinuePage() && r.Status < http.StatusBadRequest {
			continue
		}
		limit := hotRequests * w.copies()
		if isShared(r.Request) {
			limit = hotRequests * w.base.total()
		}
		starts[r.Path] = append(starts[r.Path], r.Start)
		if times := starts[r.Path]; len(times) > limit && r.Start.Sub(times[len(times)-1-limit]) <= hotWindow {
			return failureOf(HotLoop, limit, hotWindow)
		}
	}
	return failure{}, false
}

func (w watchTraffic) tooSoon() (failure, bool) {
	for i, throttled := range w.requests {
		if throttled.Status != http.StatusTooManyRequests || !w.wasHit(throttled) {
			continue
		}
		early := filter(w.requests[i+1:], func(r request) bool {
			return r.Path == throttled.Path && !r.Start.Before(throttled.FaultAt) && r.Start.Sub(throttled.FaultAt) < throttled.RetryAfter-timingMargin
		})
		// The other copies, or the other watches, have not been told yet.
		senders := w.copies()
		if isShared(throttled.Request) {
			senders = w.base.total()
		}
		if len(early) >= senders {
			return failureOf(TooSoon, early[senders-1].Start.Sub(throttled.FaultAt).Round(time.Millisecond), throttled.RetryAfter)
		}
	}
	return failure{}, false
}

func (w watchTraffic) multiplied() (failure, bool) {
	open := filter(w.requests, func(r request) bool {
		return r.End.IsZero() && isStable(r.Request, w.firstHitAt, w.now) && (!w.redial || !w.wasHit(r))
	})
	if len(open) <= w.copies() {
		return failure{}, false
	}
	return failureOf(Multiplied, len(open), w.copies())
}
