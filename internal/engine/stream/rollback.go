package stream

import (
	"log/slog"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/monitor"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// After a restore of etcd, a watch from the position gets no error. It is silent until new writes
// pass the position, and skips those. So a failure leaves a doubt, and these settle it:
//
//   - The monitor reads the server's version. Behind the position three times, it is a rollback.
//   - If new writes have passed the position, an audit finds differences, and the stream lists.
//   - A list that contradicts the past is refused three times, since it may come from a lagging
//     replica. Then it is trusted.

// doubt says what a failure may have hidden.
type doubt int

const (
	noDoubt      doubt = iota
	doubtVersion       // the server may be behind the position: a version read tells
	doubtAll           // anything may differ: only an audit tells
)

func doubtAfter(cause api.Cause) doubt {
	switch cause {
	case api.Unreachable, api.Stalled, api.ServerError, api.NotFound, api.Behind:
		return doubtAll
	case api.Broken, api.Closed, api.Malformed, api.Throttled, api.Unauthorized, api.Forbidden, api.Unsupported, api.Invalid:
		return doubtVersion
	case api.Expired: // A list follows.
	}
	return noDoubt
}

// afterAbsence raises a doubt if there was time for a restore, and for new writes to hide it.
func (d doubt) afterAbsence(absent time.Duration, t timing) doubt {
	if d == doubtVersion && absent > t.grace() {
		return doubtAll
	}
	return d
}

// resolveDoubt asks for the checks that a doubt requires.
func (s *Stream) resolveDoubt(d doubt) {
	if d == doubtAll && !s.positionOnly {
		s.auditor.require()
	}
	// Once the stream has caught up, the audit may have to wait for the budget.
	if d == doubtVersion || d == doubtAll && s.auditor.synced {
		s.member.Ask()
	}
}

func behind(server, client ledger.Version) *api.Error {
	return api.Errorf(api.Behind, "the server is at resourceVersion %v, and was at %v before", server, client)
}

// monitorFoundRollback changes to a list, unless the stream has found the rollback too.
func (s *Stream) monitorFoundRollback(r *monitor.Rollback) {
	if r.Stream.Epoch != s.checkpoint.Epoch {
		return
	}
	s.rolledBack(behind(ledger.Numbered(r.Version), ledger.Numbered(r.Stream.Position)))
	s.machine.leaveWatch(new(listing))
}

// checkListVersion fails for a list that is older than the position, until it is trusted.
func (s *Stream) checkListVersion(version ledger.Version) error {
	if !version.Before(s.checkpoint.ResourceVersion) {
		return nil
	}
	evidence := behind(version, s.checkpoint.ResourceVersion)
	if !s.checkpoint.TrustNextList {
		return evidence
	}
	s.rolledBack(evidence)
	return nil
}

// checkListedChange fails if a changed object does not fit what the server sent before, so that
// one response alone cannot make the stream deliver an old state. Once the list is trusted,
// it only notes a rollback.
func (s *Stream) checkListedChange(previous, entry ledger.Entry) error {
	position := s.checkpoint.complete()
	var evidence error
	certain := entry.Version.Ordered() && entry.Version.AtMost(previous.Version)
	if certain || position.Ordered() && entry.Version.AtMost(position) && !s.machine.history.absent {
		// Unless it is certain, the server may only have left out an event.
		evidence = api.Errorf(api.Behind, "%s has a state at resourceVersion %v that the server did not report", wire.Shorten(s.key), entry.Version)
	}
	if !s.checkpoint.TrustNextList {
		return evidence
	}
	if certain && !position.IsZero() {
		s.rolledBack(evidence)
	}
	return nil
}

// alteration is what a list knows of objects whose content differs at the same
// version. After a rollback that is a change; otherwise it is not, since new
// defaults alter every body. Only the rest of the list can tell which, and until
// then the ledger must keep the old checksum.
type alteration int

const (
	alteredNone alteration = iota
	alteredSeen
	alteredHarmless
)

// contradicted completes the step after a list that one of the checks above has failed.
func (l *listing) contradicted(st step) step {
	l.timesBehind++
	st.quiet, st.trustList = true, l.timesBehind >= monitor.Confirmations
	if l.timesBehind <= monitor.Confirmations {
		st.delay, st.queue = monitor.RecheckDelay(l.timesBehind), "" // The server is answering, however long it was away.
	}
	return st
}

// trustList accepts what the next list says, although the last one failed with contradiction.
func (s *Stream) trustList(l *listing, contradiction error) {
	if l.resume == nil { // Otherwise an audit has logged it already.
		s.report.logLimited(slog.LevelWarn, "list contradicts the past; the server may have been restored", "error", contradiction)
	}
	s.checkpoint.trustNextList()
	l.pager.restart()
}

// rolledBack accepts that the server has gone back in time. Its version numbers
// will be used again, so event IDs need a new epoch.
func (s *Stream) rolledBack(evidence error) {
	s.report.logLimited(slog.LevelWarn, "server went back in time; listing what differs", "error", evidence)
	s.counters.Add(func(c *Counts) { c.Rollbacks++ })
	s.checkpoint.trustNextList()
	s.checkpoint.Forget()
	s.checkpoint.Epoch++
	s.member.SawRestore()
	// That explains what an audit has found, so the watch has not lost events.
	s.auditor.repairs = 0
	s.report.setFault(missingEvents, nil)
}
