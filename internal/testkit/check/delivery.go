package check

import (
	"maps"
	"slices"
)

// EveryChange is Complete where the server kept its history: each write after
// the first list is delivered as itself, and none is inferred.
func EveryChange(h History) error {
	seen := map[int]Event{}
	for i, m := range h.align() {
		if m.write >= 0 && !m.stale {
			seen[m.write] = h.Delivered[i]
		}
	}
	for i := h.Before; i < len(h.Written); i++ {
		switch e, ok := seen[i]; {
		case !ok:
			return broke(ErrComplete, "write %d, %v, was never delivered", i, h.Written[i])
		case !e.watched() || e.Type != h.Written[i].Type:
			return broke(ErrComplete, "write %d, %v, came from a list, as %s", i, h.Written[i], e.Type)
		}
	}
	return NetDifference(h)
}

// NetDifference is Complete where the server may have lost history: the events
// add up to what was written, and one that passes over a change is marked.
func NetDifference(h History) error {
	for i, m := range h.align() {
		if e := h.Delivered[i]; m.skipped && m.write >= h.Before && e.watched() && !h.Hidden {
			return broke(ErrComplete, "event %d, %v, passes over a change and is not marked Inferred", i, e)
		}
	}
	want, got := state{}, state{}
	for _, w := range h.Written {
		want.apply(w)
	}
	for _, e := range h.Delivered {
		got.apply(e.Change)
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		switch w, g := want[key], got[key]; {
		case g == Change{}:
			return broke(ErrComplete, "%s is missing after %v", key, w)
		case g.UID != w.UID || g.ResourceVersion != w.ResourceVersion:
			return broke(ErrComplete, "the last write is %v, but the last event is %v", w, g)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(got)) {
		if _, ok := want[key]; !ok {
			return broke(ErrComplete, "%s is gone, but its last event is %v", key, got[key])
		}
	}
	return nil
}

// state holds the last change to each object that exists.
type state map[string]Change

func (s state) apply(c Change) {
	if c.Type == Deleted {
		delete(s, c.key())
	} else {
		s[c.key()] = c
	}
}

// Ordered checks that each name goes Added, Modified…, Deleted under one UID at
// a time, that no object steps back, and that watched changes keep the server's
// order.
func Ordered(h History) error {
	live, latest := state{}, -1
	for i, m := range h.align() {
		e := h.Delivered[i]
		last, exists := live[e.key()]
		switch {
		case e.Type == Added && exists:
			return broke(ErrOrdered, "event %d, %v, follows %v with no deletion between", i, e, last)
		case e.Type != Added && (!exists || last.UID != e.UID):
			return broke(ErrOrdered, "event %d, %v, is for an object that was not added", i, e)
		case m.stale:
			return broke(ErrOrdered, "event %d, %v, steps back", i, e)
		}
		live.apply(e.Change)
		if e.watched() && m.write >= h.Before {
			// A replay brings an event that the path has dropped after the others of its version.
			if m.write < latest && (!h.Hidden || e.ResourceVersion != h.Written[latest].ResourceVersion) {
				return broke(ErrOrdered, "event %d, %v, comes after the later %v", i, e, h.Written[latest])
			}
			latest = max(latest, m.write)
		}
	}
	return nil
}

// Once checks that no change and no ID is delivered twice.
func Once(h History) error {
	writes, ids := map[int]int{}, map[string]int{}
	for i, m := range h.align() {
		e := h.Delivered[i]
		if first, ok := writes[m.write]; ok && m.write >= 0 {
			return broke(ErrOnce, "event %d, %v, repeats event %d", i, e, first)
		}
		if first, ok := ids[e.ID]; ok && e.ID != "" {
			return broke(ErrOnce, "event %d, %v, has the ID of event %d", i, e, first)
		}
		writes[m.write], ids[e.ID] = i, i
	}
	return nil
}

// Truthful checks that every event, and above all every deletion, reports
// something that was written.
func Truthful(h History) error {
	deleted := map[string]int{}
	for i, m := range h.align() {
		e := h.Delivered[i]
		if m.write < 0 || (m.stale && e.Type == Deleted && e.Inferred) {
			return broke(ErrTruthful, "event %d, %v, never happened", i, e)
		}
		// A false deletion would otherwise pass for the true one that came later.
		if at, ok := deleted[e.UID]; ok && m.stale && e.Type == Added {
			return broke(ErrTruthful, "event %d, %v, was delivered while the object existed", at, h.Delivered[at])
		}
		if e.Type == Deleted && e.Inferred {
			deleted[e.UID] = i
		}
	}
	return nil
}
