package leader

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// yields is how many attempts give another standby time. After a crash, that one may
// need 2.2 retry periods to see the last renewal, and as many to see the expiry.
const yields = 5

// PreferOthers returns a lock that, while unfit is true, leaves a free Lease to the other
// replicas for a few attempts. Then it takes it, since some work is better than none.
// unfit must be false for the leader.
func PreferOthers(lock resourcelock.Interface, unfit func() bool) resourcelock.Interface {
	return &yielding{Interface: lock, unfit: unfit}
}

type yielding struct {
	resourcelock.Interface
	unfit      func() bool
	transition int // the change of leader that yielded counts for
	yielded    int
}

func (y *yielding) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if record.LeaderTransitions != y.transition {
		y.transition, y.yielded = record.LeaderTransitions, 0
	}
	if y.yielded < yields && y.unfit() {
		y.yielded++
		return apierrors.NewConflict(schema.GroupResource{Resource: "leases"}, y.Describe(), errors.New("left to the other replicas"))
	}
	return y.Interface.Update(ctx, record)
}
