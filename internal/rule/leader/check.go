package leader

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Check returns why this replica could not take the Lease over, by doing so as a
// dry run. A standby otherwise only reads it. Check may be called during an election.
func (l *Lease) Check(ctx context.Context) error {
	leases := l.Client.Leases(l.LeaseMeta.Namespace)
	lease, err := leases.Get(ctx, l.LeaseMeta.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	lease.Spec.HolderIdentity = new(l.Identity())
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsConflict(err) { // with a renewal, which the server looks at only after the rights
		return nil
	}
	return err
}
