package leader

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// skippedAttempts is how many attempts give another standby time. After a crash, that one may
// need 2.2 retry periods to see the last renewal, and as many to see the expiry.
const skippedAttempts = 5

// PreferOthers returns a lock that, while unready is true, leaves a free Lease to the other
// replicas for a few attempts. Then it takes it, since some work is better than none.
// unready must be false for the leader.
func PreferOthers(lock Lock, unready func() bool) Lock {
	return &preferOthersLock{Lock: lock, unready: unready}
}

type preferOthersLock struct {
	Lock
	unready    func() bool
	transition int32 // the change of leader that skipped counts for
	skipped    int
}

func (l *preferOthersLock) Update(ctx context.Context, record Record) error {
	if record.Transitions != l.transition {
		l.transition, l.skipped = record.Transitions, 0
	}
	if l.skipped < skippedAttempts && l.unready() {
		l.skipped++
		return apierrors.NewConflict(schema.GroupResource{Resource: "leases"}, l.Describe(), errors.New("left to the other replicas"))
	}
	return l.Lock.Update(ctx, record)
}
