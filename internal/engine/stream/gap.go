package stream

import (
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
)

// renewalTime is how soon after a watch a list must begin to count as its renewal. The
// position of a quiet resource without bookmarks expires while it is watched, so that is routine.
const renewalTime = 5 * time.Second

// checkGap reports a complete list that took the place of history. began is when it was asked for,
// and repair says that an audit or a failing watch has led to it.
//
// An object that comes and goes leaves no difference. So a list that differs in nothing is still a
// gap, unless a watch was working until just before it.
func (s *Stream) checkGap(version ledger.Version, began time.Time, repair bool) {
	c := &s.checkpoint
	switch differs := c.HasPendingList(); {
	case c.ResourceVersion.IsZero() && !c.TrustNextList: // There was no history to follow.
	case !differs && version == c.ResourceVersion && !c.Unversioned(): // Nothing has been written.
	case (!differs || s.machine.history.absent) && began.Sub(s.watchedUntil) < renewalTime:
	default:
		s.counters.Add(func(c *Counts) { c.Gaps++ })
		if !repair && !c.TrustNextList { // These have warnings of their own.
			s.report.logLimited(slog.LevelWarn, "gap in the history; events may have been lost", "from", c.ResourceVersion.String())
		}
	}
}
