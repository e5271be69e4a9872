package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// claim returns a stream's saved state, adapted to the options of fresh, or builds
// it from the scopes that overlap it. Those lose their positions, because their
// objects will now change without them. found says whether there are saved objects
// to read, and bodies whether their bodies can be used.
func (b *Saved) claim(id ID, fresh Stream) (s Stream, found, bodies bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.opened[id] { // It has been deselected since, and its deletions may not be committed.
		return fresh, false, false
	}
	b.opened[id] = true
	s, own := b.streams[id]
	delete(b.streams, id)
	others := b.overlapping(id)
	bodies = fresh.Settings.Bodies
	switch {
	case own:
		bodies = bodies && s.holds(fresh)
		s.adapt(fresh)
		s.Settings.Selected = fresh.Settings.Selected
	case len(others) == 0:
		return fresh, false, false
	default:
		s = fresh
	}

	for _, otherID := range others {
		other := b.streams[otherID]
		bodies = bodies && (own || other.holds(fresh))
		other.adapt(fresh)
		if !other.Checkpoint.ResourceVersion.IsZero() {
			other.forget()
		}
		b.streams[otherID] = other
		b.journal.putStream(otherID, other)
		s.catchUp(other)
		if !own {
			s.inherit(other)
		}
	}
	return s, true, bodies
}

// overlapping returns the saved streams that share objects with id. Their order
// decides event IDs, which must be the same after a crash.
func (b *Saved) overlapping(id ID) []ID {
	others := slices.DeleteFunc(slices.Collect(maps.Keys(b.streams)), func(other ID) bool {
		return other.Resource != id.Resource || other.Namespace != "" && id.Namespace != ""
	})
	slices.SortFunc(others, func(x, y ID) int { return cmp.Compare(x.Namespace, y.Namespace) })
	return others
}

// holds reports whether all saved bodies are in the form that another stream reads.
func (s *Stream) holds(other Stream) bool {
	return s.Version == other.Version && s.Settings.Form == other.Settings.Form && !s.Checkpoint.Resync
}

// adapt makes state that was saved under other options fit those of target.
func (s *Stream) adapt(target Stream) {
	from, to, c := s.Settings, target.Settings, &s.Checkpoint
	if from.Labels != to.Labels || from.Fields != to.Fields {
		s.forget()
	}
	refiltered := from.Filter != to.Filter && to.Filter != ""
	c.FilterStale = c.FilterStale || refiltered && from.expression() != to.expression()
	c.Resync = !s.holds(target) || refiltered || c.FilterStale || to.Bodies && !from.Bodies
	to.Selected = from.Selected
	s.Version, s.Settings = target.Version, to
}

// forget requires a list. An edit that is made, undone and made again gives the
// same versions at the same position, so only a count keeps their IDs apart.
func (s *Stream) forget() {
	s.Checkpoint.Forget()
	s.Edits, s.AsOf = s.Edits+1, time.Time{}
	position, _, _ := strings.Cut(s.Checkpoint.Salt, "#")
	s.Checkpoint.Salt = fmt.Sprint(position, "#", s.Edits)
}

// catchUp takes over the counters and the first start of an overlapping scope.
func (s *Stream) catchUp(other Stream) {
	c := &s.Checkpoint
	s.Edits = max(s.Edits, other.Edits)
	c.Epoch, c.TrustedLists = max(c.Epoch, other.Checkpoint.Epoch), max(c.TrustedLists, other.Checkpoint.TrustedLists)
	if c.PendingList == stream.Initial || c.PendingList == stream.Late && other.Checkpoint.PendingList == stream.Inferred {
		c.PendingList = other.Checkpoint.PendingList // The first start was the other's.
	}
}

// inherit takes over the work that another scope still had to do on the same objects.
func (s *Stream) inherit(other Stream) {
	mine, theirs := &s.Checkpoint, other.Checkpoint
	mine.Salt = cmp.Or(mine.Salt, theirs.Salt)
	mine.TrustNextList = mine.TrustNextList || theirs.TrustNextList
	mine.Resync = mine.Resync || theirs.Resync
	mine.FilterStale = mine.FilterStale || theirs.FilterStale
}
