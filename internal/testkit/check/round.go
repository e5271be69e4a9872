package check

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Write is a change, with what a [Round] must know of it.
type Write struct {
	Change
	Ready        bool // the object meets the condition of When
	AfterRestore bool
	At           time.Time // for [Alerts]
}

// A Round judges what one stream has delivered in one round of a campaign. With no
// exception set, each write after Before must come once, in order, as itself.
type Round struct {
	Written []Write
	Before  int // as in [History]

	// Continued says that the client got the first Before writes in an earlier round.
	Continued bool

	// The client's options. Each needs Continued.
	KeepObjects, When bool

	// Parallel says that the events of different objects may pass each other.
	Parallel bool

	Exceptions
}

// Exceptions say what a client cannot be held to in a round.
type Exceptions struct {
	// Gap says that history was lost, so the net difference is enough.
	Gap bool

	// Hidden is as in [History].
	Hidden bool

	// NoInferredFlag says that the protocol has no mark for an inferred event. It counts
	// only with Gap.
	NoInferredFlag bool

	// Redelivered allows an inferred Modified at its object's last version. After a
	// restore, a body that the path had damaged is rightly delivered again.
	Redelivered bool

	// OldUnsaved allows one event of each object to lack its old body. A Secret's
	// is not saved, so a restart without history loses it.
	OldUnsaved bool

	// RestoredAt is when the server was restored, if it was. An object's first change
	// after that passes over the lost writes and their undoing, and need not be marked.
	RestoredAt time.Time

	// CommitDelay is how long before a crash an event may be, and still be uncommitted.
	CommitDelay time.Duration
}

// Judge checks Complete, Ordered, Once and Truthful. It returns how many events a
// crash has undone.
//
// After a crash a client goes on from its last commit, which nobody can see. So
// there must be some recent event after which the next run makes a valid history.
func (r Round) Judge(events []Event) (undone int, _ error) {
	crash := 1 + slices.IndexFunc(events, func(e Event) bool { return e.BeforeCrash })
	if r.Parallel {
		return r.judgeEachName(events, crash)
	}
	broken := r.whole(events)
	if broken == nil || crash == 0 {
		return 0, broken
	}
	killed, next := events[:crash], events[crash:]
	if err := errors.Join(r.valid(killed), r.sameIDs(killed, next)); err != nil {
		return 0, err
	}
	for commit := crash - 1; commit >= 0 && killed[crash-1].At.Sub(killed[commit].At) <= r.CommitDelay; commit-- {
		if r.whole(slices.Concat(killed[:commit], next)) == nil {
			return crash - commit, nil
		}
	}
	return 0, fmt.Errorf("no commit before the crash explains it: %w", broken)
}

// judgeEachName takes each name for a stream of its own. crash counts the events before it.
func (r Round) judgeEachName(events []Event, crash int) (undone int, err error) {
	rounds, own := map[string]Round{}, map[string][]Event{}
	for i, w := range r.Written {
		round := rounds[w.key()]
		if round.Written = append(round.Written, w); i < r.Before {
			round.Before++
		}
		rounds[w.key()] = round
	}
	for i, e := range events {
		later := slices.ContainsFunc(events[min(i+1, crash):crash], func(l Event) bool { return l.key() == e.key() })
		e.BeforeCrash = i < crash && !later && events[crash-1].At.Sub(e.At) <= r.CommitDelay
		own[e.key()], rounds[e.key()] = append(own[e.key()], e), rounds[e.key()]
	}
	for key, round := range rounds {
		r.Written, r.Before, r.Parallel = round.Written, round.Before, false
		n, broken := r.Judge(own[key])
		undone, err = undone+n, errors.Join(err, broken)
	}
	return undone, err
}

// sameIDs checks that a watched change which comes again has the ID that it had.
// A restore begins a new epoch of IDs.
func (r Round) sameIDs(killed, next []Event) error {
	for _, e := range next {
		for _, first := range killed {
			if e.Change == first.Change && !e.Inferred && !first.Inferred && e.ID != first.ID && r.RestoredAt.IsZero() {
				return broke(ErrOnce, "%v came as %s, and again as %s", e.Change, first.ID, e.ID)
			}
		}
	}
	return nil
}

// valid judges events that need not have caught up.
func (r Round) valid(events []Event) error {
	if r.When {
		return r.onlyEdges(events)
	}
	h := r.history(events)
	return errors.Join(Ordered(h), Once(h), Truthful(h), r.oldBodies(events))
}

func (r Round) whole(events []Event) error {
	var complete error
	switch {
	case r.When:
		complete = r.allEdges(events)
	case r.Gap:
		complete = NetDifference(r.history(events))
	default:
		complete = EveryChange(r.history(events))
	}
	return errors.Join(complete, r.valid(events))
}

// history applies the exceptions to the events.
func (r Round) history(events []Event) History {
	h := History{Before: r.Before, Hidden: r.Hidden}
	afterRestore, versions := map[Change]bool{}, map[string]string{}
	for i, w := range r.Written {
		h.Written = append(h.Written, w.Change)
		afterRestore[untyped(w.Change)] = w.AfterRestore
		if r.Continued && i < r.Before {
			h.Delivered, versions[w.UID] = append(h.Delivered, Event{Change: w.Change, Initial: true}), w.ResourceVersion
		}
	}
	crossed := map[string]bool{}
	for _, e := range events {
		if r.Redelivered && e.Type == Modified && (e.Inferred || r.NoInferredFlag) && versions[e.UID] == e.ResourceVersion {
			continue
		}
		if afterRestore[untyped(e.Change)] && e.At.After(r.RestoredAt) && !crossed[e.UID] && (e.Type != Deleted || !e.Inferred) {
			crossed[e.UID], e.Inferred = true, true
		}
		e.Inferred = e.Inferred || r.NoInferredFlag && r.Gap
		h.Delivered, versions[e.UID] = append(h.Delivered, e), e.ResourceVersion
	}
	return h
}

func untyped(c Change) Change {
	c.Type = ""
	return c
}

// oldBodies checks that each change comes with the body that was delivered last.
func (r Round) oldBodies(events []Event) error {
	if !r.KeepObjects {
		return nil
	}
	last := map[string]string{}
	for _, w := range r.Written[:r.Before] {
		last[w.Name] = w.ResourceVersion
	}
	lacked := map[string]bool{}
	for _, e := range events {
		switch {
		case e.Type == Added, e.OldVersion == last[e.Name]:
		case r.OldUnsaved && e.OldVersion == "" && !lacked[e.Name]:
			lacked[e.Name] = true
		default:
			return broke(ErrTruthful, "%v has the old body %q, want %q", e.Change, e.OldVersion, last[e.Name])
		}
		last[e.Name] = e.ResourceVersion
	}
	return nil
}

// onlyEdges checks When: each event is a write that was ready, and its object had not
// been ready at some time since its event before.
func (r Round) onlyEdges(events []Event) error {
	fired := map[string]int{} // the last write that came, by UID
	for i, w := range r.Written[:r.Before] {
		if w.Ready {
			fired[w.UID] = i
		}
	}
events:
	for _, e := range events {
		from, wasReady := fired[e.UID]
		for i := from; i < len(r.Written); i++ {
			switch w := r.Written[i]; {
			case w.UID != e.UID:
			case !w.Ready:
				wasReady = false
			case !wasReady && w.ResourceVersion == e.ResourceVersion:
				fired[e.UID] = i
				continue events
			}
		}
		return broke(ErrOnce, "%v did not make its object ready", e.Change)
	}
	return nil
}

// allEdges is Complete for When. Across a gap only the net difference is required: an
// event for each object that is ready now, and was not at the start.
func (r Round) allEdges(events []Event) error {
	var edges []Change
	ready, readyAtStart := map[string]bool{}, map[string]bool{}
	for i, w := range r.Written {
		if i < r.Before {
			readyAtStart[w.UID] = w.Ready
		} else if w.Ready && !ready[w.UID] {
			edges = append(edges, w.Change)
		}
		ready[w.UID] = w.Ready
	}
	if !r.Gap {
		if !slices.EqualFunc(events, edges, func(e Event, edge Change) bool { return e.Change == edge && !e.Inferred }) {
			return broke(ErrComplete, "the Events are not the %d writes that made an object ready", len(edges))
		}
		return nil
	}
	for _, edge := range edges {
		if ready[edge.UID] && !readyAtStart[edge.UID] && !slices.ContainsFunc(events, func(e Event) bool { return e.UID == edge.UID }) {
			return broke(ErrComplete, "nothing came for %v", edge)
		}
	}
	return nil
}
