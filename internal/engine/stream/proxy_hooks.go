package stream

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// ProxyHooks is what a stream needs, beyond a [Consumer], to stand in for another
// client's watch. It is called on the stream's goroutine, and hears nothing of
// audits.
type ProxyHooks interface {
	// Answered is given each 200, before its body is read.
	Answered(*api.Response)

	// Typed is given the type of the objects, where no object may come to show it.
	Typed(metav1.TypeMeta)

	// Idle is called before the stream waits for the server. It reports whether
	// it had anything to do.
	Idle() bool

	// Failed is given each failure, and the verb of the request. An error ends
	// the stream.
	Failed(verb string, failure *api.Error) error
}

// AuditState carries a stream's confidence over to the next one for the same
// client, which would otherwise begin with an audit. The zero value gives none.
type AuditState struct {
	at       time.Time // when the server last vouched for the ledger
	auditDue time.Time
}

// JustListed returns the assurance that a list gives.
func JustListed() AuditState { return AuditState{at: time.Now()} }

// AuditState is for after Run has returned.
func (s *Stream) AuditState() AuditState {
	status := s.report.snapshot()
	if s.auditor.required != auditNone || s.auditor.repair || status.Err != nil || s.machine.state != Watching {
		return AuditState{}
	}
	if status.LastProof.IsZero() {
		return s.auditState
	}
	return AuditState{at: time.Now(), auditDue: s.auditor.due}
}

func (s *Stream) resumeForProxy(a AuditState) {
	if s.auditState = a; s.checkpoint.PendingList == Watched {
		s.auditor.synced = true
		s.report.synced() // Whether the client has caught up is its own affair.
	}
	switch away := time.Since(a.at); {
	case away < briefWatch:
		s.auditor.required = auditNone
	case away < s.machine.timing.grace():
		// That is time enough for a restore, and a watch from the future is silent.
		s.auditor.required = min(s.auditor.required, auditVersion)
	}
	if !a.auditDue.IsZero() {
		s.auditor.due = a.auditDue
	}
}

// AskFor sets the representation of all later requests. Only the relay may call it.
func (s *Stream) AskFor(media api.Media) { s.config.Media = []api.Media{media} }

// ErrGap ends a stream without a ledger where another would list.
var ErrGap = errors.New("the history is gone, and it is not known what the client has")

// DisableLedger gives up the bodies at once, and the ledger as soon as no list needs it.
// Only the consumer may call it.
func (s *Stream) DisableLedger() {
	s.config.KeepBodies, s.ledgerDisabled = false, true
	s.ledger.DropBodies()
	s.dropLedgerIfIdle()
}

// dropLedgerIfIdle lets go of a ledger that was forgone, unless a list is under way.
func (s *Stream) dropLedgerIfIdle() {
	if s.ledgerDisabled && !s.positionOnly && s.checkpoint.PendingList == Watched {
		s.auditor.stop()
		s.auditor.every = 0
		s.auditor.schedule(0)
		s.ledger.Clear()
		s.positionOnly = true
	}
}

// passEvent is applyEvent without a ledger: only the position and the events at it
// show a repeat.
func (s *Stream) passEvent(ctx context.Context, e *wire.Event, entry ledger.Entry, unseen bool, o *outcome) error {
	if !unseen {
		s.repeated(entry.Version, o)
		return nil
	}
	s.report.proved(true)
	s.checkpoint.sawEvent(entry.Version, e.Type == watch.Deleted)
	o.changes = true
	s.report.moved(s.checkpoint.ResourceVersion)
	defer s.report.pauseSilenceTimer()()
	return s.consumer.Deliver(ctx, s.prepare(e.Type, Watched, &e.Object, entry, ledger.Entry{}))
}
