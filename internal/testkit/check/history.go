package check

import (
	"errors"
	"fmt"
	"path"
	"time"
)

// Type says what happened to an object, named as in a watch.
type Type string

// The types of change.
const (
	Added    Type = "ADDED"
	Modified Type = "MODIFIED"
	Deleted  Type = "DELETED"
)

// Change is one change to one object, as seen through the stream's selection:
// an object that stops matching is Deleted.
type Change struct {
	Type                 Type
	Namespace, Name, UID string
	// ResourceVersion is opaque. A written deletion may leave it empty, since a
	// real server does not always tell the writer.
	ResourceVersion string
}

func (c Change) key() string { return path.Join(c.Namespace, c.Name) }

func (c Change) String() string {
	return fmt.Sprintf("%s %s (uid %s, version %s)", c.Type, c.key(), c.UID, c.ResourceVersion)
}

// Event is a change that the handler acknowledged.
type Event struct {
	Change
	ID                string // may be empty
	Initial, Inferred bool

	// Only a [Round] and [Alerts] read these.
	At          time.Time
	AlertKey    string
	OldVersion  string // of the previous body, if that came too
	BeforeCrash bool   // it is the stream's last event before its process was killed
}

func (e Event) watched() bool { return !e.Initial && !e.Inferred }

// History is the record of one stream, taken once it has caught up.
type History struct {
	// Written is every change since the selection was empty, in the server's
	// order. A rollback is written as the changes that undo what was lost.
	Written []Change

	// Before counts the writes that may precede the end of the first list, which
	// delivers only their sum.
	Before int

	// Hidden says that changes may have been kept from the watch without a sign, as
	// by a restore. It cannot then mark an event that passes over one.
	Hidden bool

	// Delivered leaves out Synced events and attempts that failed.
	Delivered []Event
}

// Lossless runs all checkers of a history in which the server lost nothing.
func Lossless(h History) error {
	return errors.Join(EveryChange(h), Ordered(h), Once(h), Truthful(h))
}

// Converged runs all checkers of a history that may have gaps.
func Converged(h History) error {
	return errors.Join(NetDifference(h), Ordered(h), Once(h), Truthful(h))
}

// A match ties a delivered event to the write that it reports.
type match struct {
	write   int  // index into Written, or -1
	stale   bool // the write is no later than one already delivered for the object
	skipped bool // earlier writes to the object were passed over
}

// align matches each delivered event with the earliest write that fits and is
// later than the object's last match and, if it can be, the last watched change.
// Versions alone would not do: they are opaque, and a rollback makes them recur.
func (h History) align() []match {
	writes := map[string][]int{}
	for i, w := range h.Written {
		writes[w.UID] = append(writes[w.UID], i)
	}
	next, watched := map[string]int{}, -1
	matches := make([]match, len(h.Delivered))
	for i, e := range h.Delivered {
		m := match{write: -1}
		from := next[e.UID]
		for n, w := range writes[e.UID] {
			if !e.reports(h.Written[w]) {
				continue
			}
			if m.write >= 0 && !m.stale && w < watched {
				continue
			}
			m = match{write: w, stale: n < from}
			if !m.stale {
				// An object may come and go unseen, so what precedes its arrival
				// does not count.
				m.skipped = n > from && (e.Type != Added || h.Written[w].Type != Added)
				next[e.UID] = n + 1
				if !e.watched() || w > watched {
					break
				}
			}
		}
		if e.watched() {
			watched = max(watched, m.write)
		}
		matches[i] = m
	}
	return matches
}

func (e Event) reports(w Change) bool {
	if e.key() != w.key() || (e.Type == Deleted) != (w.Type == Deleted) {
		return false
	}
	if e.Type == Deleted && (e.Inferred || w.ResourceVersion == "") {
		return true
	}
	return e.ResourceVersion == w.ResourceVersion
}
