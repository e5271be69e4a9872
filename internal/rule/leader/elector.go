package leader

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// JitterFactor is how many retry periods a standby may add to its pause.
const JitterFactor = 1.2

// A Record is what a Lease says about the election.
type Record struct {
	HolderIdentity         string // empty if the Lease is free
	LeaseDuration          time.Duration
	AcquireTime, RenewTime time.Time
	Transitions            int32
}

// A Lock stores the [Record]. Its errors are those of the API server.
type Lock interface {
	Get(context.Context) (Record, error)
	Create(context.Context, Record) error

	// Update fails with a conflict if another has written since this Lock's last call.
	Update(context.Context, Record) error

	Identity() string // of this replica
	Describe() string // the Lease
}

// An elector takes the Lease when it is free or has expired, and then renews it. It follows the rules of
// client-go's elector, so the two can share a Lease:
// https://github.com/kubernetes/client-go/blob/v0.34.3/tools/leaderelection/leaderelection.go#L420
//
// That package is not used, since it imports every Kubernetes API. Their code would be a third of the
// executable, and every command would initialize them.
type elector struct {
	lock   Lock
	timing Timing

	// The clocks of two replicas may differ. So a Lease expires when it has not changed for its
	// duration, by this replica's clock.
	seen      Record
	changedAt time.Time
}

// run returns when ctx ends.
func (e *elector) run(ctx context.Context) {
	for won := false; ; {
		pause := e.timing.RetryPeriod
		if won = e.try(ctx) || won; !won {
			pause = wait.Jitter(pause, JitterFactor)
		}
		if backoff.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// try reports whether it has taken or renewed the Lease.
func (e *elector) try(ctx context.Context) bool {
	if e.holds() && e.write(ctx, e.lock.Update, e.seen) {
		return true // The leader need not read first.
	}
	record, err := e.lock.Get(ctx)
	if err != nil {
		return apierrors.IsNotFound(err) && e.write(ctx, e.lock.Create, Record{AcquireTime: time.Now()})
	}
	if record != e.seen {
		e.seen, e.changedAt = record, time.Now()
	}
	switch {
	case e.holds():
		return e.write(ctx, e.lock.Update, record)
	case record.HolderIdentity != "" && time.Since(e.changedAt) < record.LeaseDuration:
		return false
	}
	return e.write(ctx, e.lock.Update, Record{AcquireTime: time.Now(), Transitions: record.Transitions + 1})
}

func (e *elector) holds() bool { return e.seen.HolderIdentity == e.lock.Identity() }

// write stores the record as this replica's, renewed now.
func (e *elector) write(ctx context.Context, store func(context.Context, Record) error, r Record) bool {
	r.HolderIdentity, r.LeaseDuration, r.RenewTime = e.lock.Identity(), e.timing.LeaseDuration, time.Now()
	if store(ctx, r) != nil {
		return false
	}
	e.seen = r
	return true
}
