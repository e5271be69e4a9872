package stream

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Several events can have one resourceVersion: etcd deletes all keys of an expired
// lease in one revision, and kube-apiserver gives up to 1,000 Events the same lease.
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/etcd3/lease_manager.go
//
// A watch can end between two of them, and nothing marks the last. So after an event
// the next watch starts just before it, at [Checkpoint.Replay], and drops what comes
// again. A later version ends that, and so does a replay that brings nothing new.

// replay is what one watch has brought again.
type replay struct {
	of   ledger.Version // whose events it asked to have again, if any
	came bool           // and some did
}

// endReplay notes that no more events will come at the position.
func (s *Stream) endReplay(ctx context.Context) error {
	s.checkpoint.Replay = ledger.Version{}
	return s.advance(ctx)
}

// skipReplay goes on from the position, and leaves it to an audit to find events
// that had yet to come there.
func (s *Stream) skipReplay(ctx context.Context) error {
	s.resolveDoubt(doubtAll)
	s.deadlines.skippedReplay = cmp.Or(s.deadlines.skippedReplay, time.Now())
	return s.endReplay(ctx)
}

// replayedAll reports whether a watch that ended on time had no events in its last moments.
func (o watchOutcome) replayedAll() bool {
	return o.replay.came && !o.progress && time.Since(o.lastEvent) >= briefWatch/2
}

// lacksReplay reports whether a watch may have been closed before it brought anything. On a slow path
// that looks like an end on time. The audit that [Stream.checkReplay] requires for it ends the doubt.
// So do audits that keep failing, or no timer would ever fire.
func (s *Stream) lacksReplay(o *watchOutcome) bool {
	inDoubt := s.machine.history.audited != o.replay.of || s.auditIsPending() && s.auditor.failures < triesBeforeChange
	return o.replay.of.Ordered() && o.events == 0 && inDoubt
}

// refusesVersion reports whether the server will not watch from where it was asked
// to. It may still do so from one version later.
func refusesVersion(err error) bool {
	failure, ok := err.(*api.Error) //nolint:errorlint // A consumer's error may wrap one.
	return ok && failure.RetryAfter == 0 &&
		(failure.Cause == api.Expired || failure.Cause == api.Invalid && strings.Contains(strings.ToLower(failure.Error()), "version"))
}
