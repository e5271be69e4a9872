package leader

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// releaseTimeout is how long a release may delay the exit.
const releaseTimeout = 2 * time.Second

// An observedLock wraps the lock that client-go uses. From the reads and writes that
// it sees, it begins, extends and ends terms, and reports errors.
type observedLock struct {
	resourcelock.Interface
	validFor time.Duration // how long one write extends the term
	log      *slog.Logger

	mu      sync.Mutex
	holder  string
	claimed bool // a write was sent, so the Lease may be this replica's
	term    *Term
	won     chan *Term

	// A read that works says nothing about the right to write.
	lastErr    error
	readFailed bool
	outage     outage.Tracker
}

// nextTerm must be called while no election is running.
func (l *observedLock) nextTerm() <-chan *Term {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.term, l.holder, l.won = nil, "", make(chan *Term, 1)
	return l.won
}

func (l *observedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		if !apierrors.IsNotFound(err) {
			l.noteError(ctx, err, true)
		}
		return nil, nil, err
	}
	l.noteHolder(record.HolderIdentity)
	// client-go counts the Lease's duration from the last change to raw, whose times
	// are whole seconds. It would start up to a second before the leader does.
	// See https://github.com/kubernetes/client-go/blob/v0.34.3/tools/leaderelection/leaderelection.go#L462
	return record, strconv.AppendInt(raw, record.RenewTime.UnixNano(), 10), nil
}

func (l *observedLock) noteHolder(holder string) {
	mine := holder == l.Identity()
	other := !mine && holder != ""
	if l.readFailed || other && holder != l.holder {
		l.clearError()
	}
	switch {
	case l.term != nil && !mine:
		l.term.end(errTaken)
	case other && holder != l.holder:
		l.log.Info("standing by", "identity", l.Identity(), "leader", holder)
	}
	l.holder = holder
}

func (l *observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.claim(ctx, record, l.Interface.Create)
}

func (l *observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.claim(ctx, record, l.Interface.Update)
}

func (l *observedLock) claim(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	sent := time.Now()
	err := write(ctx, record)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claimed = true
	if err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) { // Another was quicker.
			l.noteError(ctx, err, false)
		}
		return err
	}
	l.clearError()
	if l.holder = l.Identity(); l.term != nil {
		l.term.extend(sent)
	} else {
		l.term = newTerm(sent, l.validFor)
		l.won <- l.term
	}
	return nil
}

func (l *observedLock) noteError(ctx context.Context, err error, reading bool) {
	if ctx.Err() != nil {
		return
	}
	if l.outage.Fail(string(apierrors.ReasonForError(err)), err) {
		l.log.Warn("cannot use the Lease", "error", err, "hint", hint(err))
	}
	l.lastErr, l.readFailed = err, reading
}

func (l *observedLock) clearError() {
	if _, log := l.outage.End(); log {
		l.log.Info("the Lease can be used again")
	}
	l.lastErr, l.readFailed = nil, false
}

func hint(err error) string {
	switch {
	case apierrors.IsForbidden(err):
		return "this replica cannot lead until its user may get, create and update leases.coordination.k8s.io in the Lease's namespace"
	case apierrors.IsNotFound(err):
		return "check that the Lease's namespace exists"
	}
	return "this replica cannot lead until the server accepts its requests"
}

// release empties the Lease if it is this replica's, once no election is running.
// client-go's own release trusts the holder that it last saw, so a replica that
// has been frozen would empty its successor's.
func (l *observedLock) release(ctx context.Context) {
	if !l.claimed {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	for {
		record, _, err := l.Interface.Get(ctx)
		if apierrors.IsNotFound(err) || err == nil && record.HolderIdentity != l.Identity() {
			return
		}
		if err == nil {
			record.HolderIdentity, record.RenewTime = "", metav1.Now()
			err = l.Interface.Update(ctx, *record)
		}
		switch {
		case err == nil:
			l.log.Info("released the Lease")
			return
		case !apierrors.IsConflict(err): // as with a last renewal that was still on its way
			l.log.Warn("cannot release the Lease; it will expire", "error", err)
			return
		}
	}
}

func (l *observedLock) status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := Status{Lease: l.Describe(), Identity: l.Identity(), Holder: l.holder, Leading: l.term != nil && l.term.Check() == nil}
	if l.lastErr != nil {
		s.Error = l.lastErr.Error()
	}
	return s
}
