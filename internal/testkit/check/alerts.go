package check

import (
	"maps"
	"slices"
	"time"
)

// Resolved is the type of the event that ends an alert.
const Resolved Type = "RESOLVED"

// Alerts judges a client with When, For and SendResolved in one round of a campaign. The round
// must have ended with a calm time, in which every timer has run out.
type Alerts struct {
	For     time.Duration
	Open    map[string]string // by key, the UID of each alert that earlier rounds have left firing
	Crashes []time.Time       // after each, what was delivered may come again

	// Blind says that a watch may have left out changes without a sign, so that a timer may fire in vain.
	Blind bool
}

// Judge checks that no alert fires whose condition has ended early, that each fires and resolves
// once, and that in the end just those fire whose condition holds. It returns these, for Open.
func (a Alerts) Judge(r Round, events []Event) (open map[string]string, _ error) {
	open = map[string]string{}
	maps.Copy(open, a.Open)
	reported := map[string]int{} // by UID, how many of all writes its events account for
	for i, w := range r.Written[:r.Before] {
		if r.Continued {
			reported[w.UID] = i + 1
		}
	}
	type half struct {
		key      string
		resolved bool
	}
	seen, ids := map[half]Event{}, map[string]bool{}
	for _, e := range events {
		h := half{e.AlertKey, e.Type == Resolved}
		var err error
		switch first, again := seen[h]; {
		case again && first.ID != e.ID:
			err = broke(ErrOnce, "%v came as %s, and again as %s", e.Change, first.ID, e.ID)
		case again && !slices.ContainsFunc(a.Crashes, func(at time.Time) bool { return !at.Before(first.At) && !at.After(e.At) }):
			err = broke(ErrOnce, "%v came again without a crash", e.Change)
		case again:
		case ids[e.ID]:
			err = broke(ErrOnce, "%v has the ID of another event", e.Change)
		case h.resolved && open[h.key] != e.UID:
			err = broke(ErrOrdered, "%v ends no alert that fires", e.Change)
		case h.resolved:
			reported[e.UID], err = r.resolved(e, reported[e.UID])
		case slices.Contains(slices.Collect(maps.Values(open)), e.UID):
			err = broke(ErrOrdered, "%v fires before its object's last alert is resolved", e.Change)
		default:
			reported[e.UID], err = a.fired(r, e, reported[e.UID])
		}
		if err != nil {
			return nil, err
		}
		if seen[h], ids[e.ID], open[h.key] = e, true, e.UID; h.resolved {
			delete(open, h.key)
		}
	}
	return open, r.firing(open, reported)
}

// next returns the index of an object's first write from an index on that fits, or the number of writes.
func (r Round) next(uid string, from int, fits func(Write) bool) int {
	for from < len(r.Written) && (r.Written[from].UID != uid || !fits(r.Written[from])) {
		from++
	}
	return from
}

func ready(w Write) bool   { return w.Ready }
func cleared(w Write) bool { return !w.Ready }

// fired judges the start of an alert, and returns how many writes that accounts for.
func (a Alerts) fired(r Round, e Event, from int) (int, error) {
	own := r.next(e.UID, from, func(w Write) bool { return w.Ready && w.ResourceVersion == e.ResourceVersion })
	if own == len(r.Written) {
		return 0, broke(ErrTruthful, "%v fires for no new write that meets the condition", e.Change)
	}
	began := r.next(e.UID, from, ready)
	for !r.Gap && r.next(e.UID, began, cleared) < own { // A gap may hide that the condition had ended.
		began = r.next(e.UID, r.next(e.UID, began, cleared), ready)
	}
	until := e.At
	if end := r.next(e.UID, own, cleared); end < len(r.Written) && r.Written[end].At.Before(until) && !a.Blind {
		until = r.Written[end].At
	}
	if held := until.Sub(r.Written[began].At); held < a.For {
		return 0, broke(ErrTruthful, "%v fires for a condition that has held for %v, not %v", e.Change, held, a.For)
	}
	return own + 1, nil
}

// resolved is fired for the end of an alert.
func (r Round) resolved(e Event, from int) (int, error) {
	own := r.next(e.UID, from, func(w Write) bool { return w.Type == Deleted || !w.Ready && w.ResourceVersion == e.ResourceVersion })
	if own == len(r.Written) || !r.Gap && own != r.next(e.UID, from, cleared) {
		return 0, broke(ErrTruthful, "%v is not the write that has ended the condition", e.Change)
	}
	return own + 1, nil
}

// firing compares the alerts that fire in the end with the objects.
func (r Round) firing(open map[string]string, reported map[string]int) error {
	due := map[string]Change{}
	for _, w := range r.Written {
		if due[w.UID] = w.Change; !w.Ready {
			delete(due, w.UID)
		}
	}
	for key, uid := range open {
		if _, holds := due[uid]; !holds || !r.Gap && r.next(uid, reported[uid], cleared) < len(r.Written) {
			return broke(ErrComplete, "the alert %s of %s was never resolved", key, uid)
		}
		delete(due, uid)
	}
	for _, w := range due {
		return broke(ErrComplete, "no alert fires for %v", w)
	}
	return nil
}
