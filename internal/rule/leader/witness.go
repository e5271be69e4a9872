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
)

// releaseTime is how long a release may hold up the exit.
const releaseTime = 2 * time.Second

// A witness stands between client-go and the lock. From what passes, it begins,
// extends and ends terms, and reports trouble.
type witness struct {
	resourcelock.Interface
	tenure time.Duration // that one write earns
	log    *slog.Logger

	mu      sync.Mutex
	holder  string
	claimed bool // a write was sent, so the Lease may be this replica's
	term    *Term
	won     chan *Term

	// A read that works says nothing about the right to write.
	trouble    error
	readFailed bool
}

// nextTerm must be called while no election is running.
func (w *witness) nextTerm() <-chan *Term {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.term, w.holder, w.won = nil, "", make(chan *Term, 1)
	return w.won
}

func (w *witness) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := w.Interface.Get(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		if !apierrors.IsNotFound(err) {
			w.fail(ctx, err, true)
		}
		return nil, nil, err
	}
	w.see(record.HolderIdentity)
	// client-go counts the Lease's duration from the last change to raw, whose times
	// are whole seconds. It would start up to a second before the leader does.
	return record, strconv.AppendInt(raw, record.RenewTime.UnixNano(), 10), nil
}

func (w *witness) see(holder string) {
	mine := holder == w.Identity()
	other := !mine && holder != ""
	if w.readFailed || other && holder != w.holder {
		w.mend()
	}
	switch {
	case w.term != nil && !mine:
		w.term.end(errTaken)
	case other && holder != w.holder:
		w.log.Info("standing by", "identity", w.Identity(), "leader", holder)
	}
	w.holder = holder
}

func (w *witness) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return w.claim(ctx, record, w.Interface.Create)
}

func (w *witness) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return w.claim(ctx, record, w.Interface.Update)
}

func (w *witness) claim(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	sent := time.Now()
	err := write(ctx, record)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.claimed = true
	if err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) { // Another was quicker.
			w.fail(ctx, err, false)
		}
		return err
	}
	w.mend()
	if w.holder = w.Identity(); w.term != nil {
		w.term.extend(sent)
	} else {
		w.term = newTerm(sent, w.tenure)
		w.won <- w.term
	}
	return nil
}

func (w *witness) fail(ctx context.Context, err error, reading bool) {
	if ctx.Err() != nil {
		return
	}
	if w.trouble == nil || apierrors.ReasonForError(err) != apierrors.ReasonForError(w.trouble) {
		w.log.Warn("cannot use the Lease", "error", err, "hint", hint(err))
	}
	w.trouble, w.readFailed = err, reading
}

func (w *witness) mend() {
	if w.trouble != nil {
		w.log.Info("the Lease can be used again")
	}
	w.trouble, w.readFailed = nil, false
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
// client-go's own release goes by the holder that it last saw, so a replica that
// has been frozen would empty its successor's.
func (w *witness) release(ctx context.Context) {
	if !w.claimed {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTime)
	defer cancel()
	for {
		record, _, err := w.Interface.Get(ctx)
		if apierrors.IsNotFound(err) || err == nil && record.HolderIdentity != w.Identity() {
			return
		}
		if err == nil {
			record.HolderIdentity, record.RenewTime = "", metav1.Now()
			err = w.Interface.Update(ctx, *record)
		}
		switch {
		case err == nil:
			w.log.Info("released the Lease")
			return
		case !apierrors.IsConflict(err): // as with a last renewal that was still on its way
			w.log.Warn("cannot release the Lease; it will expire", "error", err)
			return
		}
	}
}

func (w *witness) status() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := Status{Lease: w.Describe(), Identity: w.Identity(), Holder: w.holder, Leading: w.term != nil && w.term.Check() == nil}
	if w.trouble != nil {
		s.Error = w.trouble.Error()
	}
	return s
}
