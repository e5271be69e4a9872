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

// Relay is what a stream needs, beyond a [Consumer], to stand in for another
// client's watch. It is called on the stream's goroutine, and hears nothing of
// audits.
type Relay interface {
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

// Assurance carries a stream's confidence over to the next one for the same
// client, which would otherwise begin with an audit. The zero value gives none.
type Assurance struct {
	at       time.Time // when the server last vouched for the ledger
	auditDue time.Time
}

// Assured returns the assurance that a list gives.
func Assured() Assurance { return Assurance{at: time.Now()} }

// Assurance is for after Run has returned.
func (s *Stream) Assurance() Assurance {
	status := s.report.snapshot()
	if s.auditor.owed != doubtNothing || s.auditor.repair || status.Err != nil || s.machine.state != Watching {
		return Assurance{}
	}
	if status.LastProof.IsZero() {
		return s.assurance
	}
	return Assurance{at: time.Now(), auditDue: s.auditor.due}
}

func (s *Stream) standIn(a Assurance) {
	if s.assurance = a; s.checkpoint.PendingList == Watched {
		s.auditor.synced = true
		s.report.synced() // Whether the client has caught up is its own affair.
	}
	switch away := time.Since(a.at); {
	case away < briefWatch:
		s.auditor.owed = doubtNothing
	case away < s.machine.timing.grace():
		// That is time enough for a restore, and a watch from the future is silent.
		s.auditor.owed = min(s.auditor.owed, doubtPosition)
	}
	if !a.auditDue.IsZero() {
		s.auditor.due = a.auditDue
	}
}

// AskFor sets the representation of all later requests. Only the relay may call it.
func (s *Stream) AskFor(media api.Media) { s.config.Media = []api.Media{media} }

// ErrGap ends a stream without a ledger where another would list.
var ErrGap = errors.New("the history is gone, and it is not known what the client has")

// Forgo gives up the bodies at once, and the ledger as soon as no list needs it.
// Only the consumer may call it.
func (s *Stream) Forgo() {
	s.config.KeepBodies, s.forgone = false, true
	s.ledger.DropBodies()
	s.shed()
}

// shed lets go of a ledger that was forgone, unless a list is under way.
func (s *Stream) shed() {
	if s.forgone && !s.blind && s.checkpoint.PendingList == Watched {
		s.auditor.stop()
		s.auditor.every = 0
		s.auditor.schedule(0)
		s.ledger.Clear()
		s.blind = true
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
	defer s.report.excuse()()
	return s.consumer.Deliver(ctx, s.prepare(e.Type, Watched, &e.Object, entry, ledger.Entry{}))
}
