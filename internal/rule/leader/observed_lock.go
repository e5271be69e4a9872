package leader

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// releaseTimeout is how long a release may delay the exit.
const releaseTimeout = 2 * time.Second

// An observedLock wraps the lock that the [elector] uses. From the reads and writes that
// it sees, it begins, extends and ends terms, and reports errors.
type observedLock struct {
	Lock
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

func (l *observedLock) Get(ctx context.Context) (Record, error) {
	record, err := l.Lock.Get(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		if !apierrors.IsNotFound(err) {
			l.noteError(ctx, err, true)
		}
		return Record{}, err
	}
	l.noteHolder(record.HolderIdentity)
	return record, nil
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

func (l *observedLock) Create(ctx context.Context, record Record) error {
	return l.claim(ctx, record, l.Lock.Create)
}

func (l *observedLock) Update(ctx context.Context, record Record) error {
	return l.claim(ctx, record, l.Lock.Update)
}

func (l *observedLock) claim(ctx context.Context, record Record, write func(context.Context, Record) error) error {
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
// It reads the holder again, or a replica that has been frozen would empty its successor's.
func (l *observedLock) release(ctx context.Context) {
	if !l.claimed {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	for {
		record, err := l.Lock.Get(ctx)
		if apierrors.IsNotFound(err) || err == nil && record.HolderIdentity != l.Identity() {
			return
		}
		if err == nil {
			record.HolderIdentity, record.RenewTime = "", time.Now()
			err = l.Lock.Update(ctx, record)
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
