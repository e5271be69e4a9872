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

	// crossing is how long a request and an answer may pass each other on the way,
	// and how early a timer may be.
	crossing = 100 * time.Millisecond
)

// A caseFile is the traffic of one watch at one moment. Its methods read no clock
// and change nothing.
type caseFile struct {
	*trial
	view
	first int // the first request that was hit
}

// since returns the requests that followed the first hit.
func (c caseFile) since() []request { return c.requests[min(c.first+1, len(c.requests)):] }

// back returns when the last copy of the watch was opened again, if all hold.
func (c caseFile) back() (at time.Time, ok bool) {
	held := filter(c.requests, func(r request) bool {
		return holds(r.Request, c.reached, c.now) && (c.harmless || !c.wasHit(r))
	})
	if c.exited || len(held) < c.copies() {
		return time.Time{}, false
	}
	return held[c.copies()-1].Start, true
}

// flaw returns the first thing that the client has done wrong, the most telling first.
func (c caseFile) flaw(isBack bool) (flaw, bool) {
	if c.exited {
		return flawOf(Exited, c.status)
	}
	for _, check := range []func() (flaw, bool){c.tooSoon, c.spinning, c.wrongVersion, c.multiplied} {
		if f, found := check(); found {
			return f, true
		}
	}
	if isBack || len(c.passing) > 0 || c.now.Sub(c.calm) < c.patience || c.isOnItsWay() {
		return flaw{}, false
	}
	return c.absence()
}

// isOnItsWay reports whether a watch was opened in time, and has yet to show that it holds.
func (c caseFile) isOnItsWay() bool {
	return c.now.Sub(c.calm) < c.patience+steady && slices.ContainsFunc(c.since(), func(r request) bool {
		return r.Verb == faults.VerbWatch && r.End.IsZero() && c.now.Sub(r.Start) < steady
	})
}

// absence says how the client spent the time in which it should have come back.
func (c caseFile) absence() (flaw, bool) {
	if f, found := c.sameVersion(); found {
		return f, true
	}
	hit, last := c.requests[c.first], c.requests[len(c.requests)-1]
	switch idle := min(c.now.Sub(last.Start), c.patience); {
	case c.redial && last.ID != hit.ID && last.Connection == hit.Connection && last.Start.After(c.reached):
		return flawOf(SameConnection)
	case c.wasHit(last) && last.End.IsZero():
		return flawOf(Hung, c.patience)
	case idle >= c.patience/2:
		return flawOf(GaveUp, idle.Round(time.Second))
	}
	return flawOf(NeverBack, c.patience)
}

// sameVersion finds a client that is still asking for a version which it cannot have.
func (c caseFile) sameVersion() (flaw, bool) {
	refused := filter(c.since(), func(r request) bool {
		return namesVersion(r.Request) && (isExpired(r.Request) || r.Status == http.StatusGatewayTimeout)
	})
	if len(refused) < 2 {
		return flaw{}, false
	}
	last := refused[len(refused)-1]
	if slices.ContainsFunc(c.since(), func(r request) bool { return r.ID > last.ID && broughtState(r.Request) }) {
		return flaw{}, false
	}
	return flawOf(SameVersion, len(refused), last.ResourceVersion)
}

// spinning names a hot loop by its cause, if it has one.
func (c caseFile) spinning() (flaw, bool) {
	loop, found := c.hotLoop()
	if cause, known := c.sameVersion(); found && known {
		return cause, true
	}
	return loop, found
}

func (c caseFile) hotLoop() (flaw, bool) {
	starts := map[string][]time.Time{} // by path, since discovery has many
	for _, r := range c.since() {
		if r.IsContinuePage() && r.Status < http.StatusBadRequest {
			continue
		}
		limit := hotRequests * c.copies()
		if isShared(r.Request) {
			limit = hotRequests * c.seen.total()
		}
		starts[r.Path] = append(starts[r.Path], r.Start)
		if times := starts[r.Path]; len(times) > limit && r.Start.Sub(times[len(times)-1-limit]) <= hotWindow {
			return flawOf(HotLoop, limit, hotWindow)
		}
	}
	return flaw{}, false
}

func (c caseFile) tooSoon() (flaw, bool) {
	for i, told := range c.requests {
		if told.Status != http.StatusTooManyRequests || !c.wasHit(told) {
			continue
		}
		early := filter(c.requests[i+1:], func(r request) bool {
			return r.Path == told.Path && !r.Start.Before(told.FaultAt) && r.Start.Sub(told.FaultAt) < told.RetryAfter-crossing
		})
		// The other copies, or the other watches, have not been told yet.
		askers := c.copies()
		if isShared(told.Request) {
			askers = c.seen.total()
		}
		if len(early) >= askers {
			return flawOf(TooSoon, early[askers-1].Start.Sub(told.FaultAt).Round(time.Millisecond), told.RetryAfter)
		}
	}
	return flaw{}, false
}

func (c caseFile) multiplied() (flaw, bool) {
	open := filter(c.requests, func(r request) bool {
		return r.End.IsZero() && holds(r.Request, c.reached, c.now) && (!c.redial || !c.wasHit(r))
	})
	if len(open) <= c.copies() {
		return flaw{}, false
	}
	return flawOf(Multiplied, len(open), c.copies())
}
