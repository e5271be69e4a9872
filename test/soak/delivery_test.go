package soak

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
)

// uncommitted is how far a crash may set a subject back. A commit takes a tenth of
// a second on an idle machine, and the rest is for a busy disk.
const uncommitted = 3 * time.Second

// A hearing judges what one stream has delivered in one round.
type hearing struct {
	truth
	harm       harm
	restoredAt time.Time     // zero if there was no restore
	lag        time.Duration // the worst delay in scheduling
	keep, when bool
	unmarked   bool // the protocol has no mark for an inferred event
	unsaved    bool // a restart without history may cost each object one old body
}

// judge returns how many events a crash has made void.
//
// After a crash a subject goes on from its last commit, which nobody can see. So
// there must be some recent event after which the next run makes a sound history.
func (h hearing) judge(events []event) (void int, _ error) {
	crash := 1 + slices.IndexFunc(events, func(e event) bool { return e.lastWords })
	verdict := h.whole(events)
	if verdict == nil || crash == 0 {
		return 0, verdict
	}
	killed, next := events[:crash], events[crash:]
	if err := errors.Join(h.sound(killed), h.sameIDs(killed, next)); err != nil {
		return 0, err
	}
	for commit := crash - 1; commit >= 0 && killed[crash-1].at.Sub(killed[commit].at) <= uncommitted+h.lag; commit-- {
		if h.whole(slices.Concat(killed[:commit], next)) == nil {
			return crash - commit, nil
		}
	}
	return 0, fmt.Errorf("no commit before the crash explains it: %w", verdict)
}

// sameIDs checks that a watched change which comes again has the ID that it had.
// A restore begins a new epoch of IDs.
func (h hearing) sameIDs(killed, next []event) error {
	for _, e := range next {
		for _, first := range killed {
			if e.Change == first.Change && !e.Inferred && !first.Inferred && e.ID != first.ID && h.restoredAt.IsZero() {
				return fmt.Errorf("%w: %v came as %s, and again as %s", check.ErrOnce, e.Change, first.ID, e.ID)
			}
		}
	}
	return nil
}

// sound judges events that need not have caught up.
func (h hearing) sound(events []event) error {
	if h.when {
		return h.armed(events)
	}
	history := h.history(events)
	return errors.Join(check.Ordered(history), check.Once(history), check.Truthful(history), h.oldBodies(events))
}

func (h hearing) whole(events []event) error {
	var complete error
	switch {
	case h.when:
		complete = h.allEdges(events)
	case h.harm == harmless:
		complete = check.EveryChange(h.history(events))
	default:
		complete = check.NetDifference(h.history(events))
	}
	return errors.Join(complete, h.sound(events))
}

// history puts what existed at the round's start before both sides.
func (h hearing) history(events []event) check.History {
	history := check.History{Before: h.before, Hidden: h.harm == withheld}
	restored := map[check.Change]bool{}
	for i, w := range h.writes {
		history.Written = append(history.Written, w.Change)
		if i < h.before {
			history.Delivered = append(history.Delivered, check.Event{Change: w.Change, Initial: true})
		}
		restored[untyped(w.Change)] = w.restored
	}
	crossed := map[string]bool{}
	for _, e := range events {
		// An object's first change after a restore passes over the lost writes and
		// their undoing, which a subject that was away has never seen.
		if restored[untyped(e.Change)] && e.at.After(h.restoredAt) && !crossed[e.UID] && (e.Type != check.Deleted || !e.Inferred) {
			crossed[e.UID], e.Inferred = true, true
		}
		e.Inferred = e.Inferred || h.unmarked
		history.Delivered = append(history.Delivered, e.Event)
	}
	return history
}

func untyped(c check.Change) check.Change {
	c.Type = ""
	return c
}

// oldBodies checks that each change comes with the body that was delivered last.
func (h hearing) oldBodies(events []event) error {
	if !h.keep {
		return nil
	}
	last := map[string]string{}
	for _, w := range h.writes[:h.before] {
		last[w.Name] = w.ResourceVersion
	}
	lacked := map[string]bool{}
	for _, e := range events {
		switch {
		case e.Type == check.Added, e.old == last[e.Name]:
		case h.unsaved && e.old == "" && !lacked[e.Name]:
			lacked[e.Name] = true
		default:
			return fmt.Errorf("%w: %v has the old body %q, want %q", check.ErrTruthful, e.Change, e.old, last[e.Name])
		}
		last[e.Name] = e.ResourceVersion
	}
	return nil
}

// armed checks When: each event is a write that was ready, and its object had not
// been ready at some time since its event before.
func (h hearing) armed(events []event) error {
	fired := map[string]int{} // the last write that came, by UID
	for i, w := range h.writes[:h.before] {
		if w.ready {
			fired[w.UID] = i
		}
	}
events:
	for _, e := range events {
		from, spent := fired[e.UID]
		for i := from; i < len(h.writes); i++ {
			switch w := h.writes[i]; {
			case w.UID != e.UID:
			case !w.ready:
				spent = false
			case !spent && w.ResourceVersion == e.ResourceVersion:
				fired[e.UID] = i
				continue events
			}
		}
		return fmt.Errorf("%w: %v did not make its object ready", check.ErrOnce, e.Change)
	}
	return nil
}

// allEdges is Complete for When. Across a gap only the net difference is owed: an
// event for each object that is ready now, and was not at the start.
func (h hearing) allEdges(events []event) error {
	var edges []check.Change
	ready, readyAtStart := map[string]bool{}, map[string]bool{}
	for i, w := range h.writes {
		if i < h.before {
			readyAtStart[w.UID] = w.ready
		} else if w.ready && !ready[w.UID] {
			edges = append(edges, w.Change)
		}
		ready[w.UID] = w.ready
	}
	if h.harm == harmless {
		if !slices.EqualFunc(events, edges, func(e event, edge check.Change) bool { return e.Change == edge && !e.Inferred }) {
			return fmt.Errorf("%w: the events are not the %d writes that made an object ready", check.ErrComplete, len(edges))
		}
		return nil
	}
	for _, edge := range edges {
		if ready[edge.UID] && !readyAtStart[edge.UID] && !slices.ContainsFunc(events, func(e event) bool { return e.UID == edge.UID }) {
			return fmt.Errorf("%w: nothing came for %v", check.ErrComplete, edge)
		}
	}
	return nil
}
