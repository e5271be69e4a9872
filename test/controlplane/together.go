package controlplane

import (
	"context"
	"errors"
	"fmt"
	"path"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// DeleteTogether deletes objects from etcd in one revision, as the end of a lease
// does. They must be of the core group, or custom.
func (c *ControlPlane) DeleteTogether(ctx context.Context, resource schema.GroupVersionResource, namespace string, names ...string) error {
	var txn etcdserverpb.TxnRequest
	for _, name := range names {
		key := path.Join("/registry", resource.Group, resource.Resource, namespace, name)
		txn.Success = append(txn.Success, &etcdserverpb.RequestOp{
			Request: &etcdserverpb.RequestOp_RequestDeleteRange{RequestDeleteRange: &etcdserverpb.DeleteRangeRequest{Key: []byte(key)}},
		})
	}
	done, err := c.etcd.server.Server.Txn(ctx, &txn)
	if err != nil {
		return fmt.Errorf("delete from etcd: %w", err)
	}
	for i, r := range done.Responses {
		if r.GetResponseDeleteRange().Deleted != 1 {
			return fmt.Errorf("etcd has no %s called %s", resource.Resource, names[i])
		}
	}
	return nil
}

// ExpireEvents ends the time to live of all Events. It needs [Options.EventsEtcd].
func (c *ControlPlane) ExpireEvents(ctx context.Context) error {
	server := c.eventsEtcd.server.Server
	leases, err := server.LeaseLeases(ctx, &etcdserverpb.LeaseLeasesRequest{})
	for _, lease := range leases.GetLeases() {
		_, revokeErr := server.LeaseRevoke(ctx, &etcdserverpb.LeaseRevokeRequest{ID: lease.ID})
		err = errors.Join(err, revokeErr)
	}
	return err
}

// AdvanceEvents makes writes in the etcd of Events alone. It needs [Options.EventsEtcd].
func (c *ControlPlane) AdvanceEvents(ctx context.Context, revisions int) error {
	for range revisions {
		if _, err := c.eventsEtcd.server.Server.Put(ctx, &etcdserverpb.PutRequest{Key: []byte("elsewhere")}); err != nil {
			return fmt.Errorf("write to etcd: %w", err)
		}
	}
	return nil
}
