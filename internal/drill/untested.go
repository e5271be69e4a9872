package drill

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// Untested is a part of the client that the verdicts do not cover.
type Untested struct {
	Cause   Cause  `json:"cause"`
	Watch   Watch  `json:"watch,omitzero"` // zero if no request got through
	Message string `json:"message"`
}

// A Cause says why something is untested. The values must not change.
type Cause string

// The causes.
const (
	NoRequest  Cause = "no-request"
	Handshake  Cause = "handshake"
	Token      Cause = "token"
	Unreadable Cause = "unreadable"
	Refused    Cause = "refused"
	Late       Cause = "late"
	NeverHit   Cause = "never-hit"
	OutOfTime  Cause = "out-of-time"
)

func untestedWatch(cause Cause, w Watch, why string) Untested {
	return Untested{cause, w, fmt.Sprintf("the watch of %v %s", w, why)}
}

// untestedClients returns the clients that did not get through to the proxy.
func (t *traffic) untestedClients() (all []Untested) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, err := range t.rejections {
		switch {
		case errors.Is(err, localtls.ErrWrongToken):
			all = append(all, Untested{Cause: Token, Message: err.Error()})
		case !t.asked || !errors.Is(err, localtls.ErrLeftEarly): // A client that works may open a connection too many.
			all = append(all, Untested{Cause: Handshake, Message: "a TLS handshake failed: " + err.Error()})
		}
	}
	if len(all) == 0 && !t.asked {
		return []Untested{{Cause: NoRequest, Message: "no request reached the proxy, so check that it reads KUBECONFIG, " +
			"and has no kubeconfig of its own and no in-cluster configuration"}}
	}
	return all
}

// untestedWatches returns the watches of the first run that the drills cannot judge.
func (b baseline) untestedWatches(v snapshot, o Options) (all []Untested) {
	last := map[Watch]faults.Request{}
	for _, r := range v.requests {
		if r.Verb == faults.VerbWatch && r.Status != 0 && !isProbe(r.Request) {
			last[watchOf(r.Request)] = r.Request
		}
	}
	for _, w := range slices.SortedFunc(maps.Keys(last), byName) {
		switch r := last[w]; {
		case !o.selects(w):
		case r.Opaque:
			all = append(all, untestedWatch(Unreadable, w, "is in an encoding that the drill cannot read; use JSON or protobuf"))
		case b.copies[w] == 0 && max(r.Status, r.ErrorCode) >= http.StatusBadRequest:
			all = append(all, untestedWatch(Refused, w, fmt.Sprint("got ", max(r.Status, r.ErrorCode), " with no fault")))
		}
	}
	return all
}

// lateWatches returns the lasting watches of a later run that the first did not have.
func (b baseline) lateWatches(v snapshot, o Options) (late []Watch) {
	for _, r := range v.requests {
		lasts := r.End.IsZero() && v.now.Sub(r.Start) >= settleTime && (r.Accepted() || r.Opaque)
		if w := watchOf(r.Request); r.Verb == faults.VerbWatch && lasts && !b.seen[w] && o.selects(w) {
			late = append(late, w)
		}
	}
	return late
}

// addUntried adds the watches that no drill has reached. A watch whose selector changes at each
// start is named once.
func (r *Report) addUntried(late []Watch) {
	add := func(cause Cause, w Watch, why string) {
		same := func(u Untested) bool { return u.Watch.Resource == w.Resource && u.Watch.Namespace == w.Namespace }
		if cause != Late || !slices.ContainsFunc(r.Untested, same) {
			r.Untested = append(r.Untested, untestedWatch(cause, w, why))
		}
	}
	tried := map[Watch]bool{}
	for _, result := range r.Results {
		for _, w := range result.Watches {
			tried[w.Watch] = tried[w.Watch] || w.Verdict != NotTried
		}
	}
	for _, w := range r.Watches {
		if !tried[w] && r.Passed+r.Failed > 0 {
			add(NeverHit, w, "was reached by no fault")
		}
	}
	for _, w := range late {
		add(Late, w, "was not open in the first run; name it with --resource")
	}
}
