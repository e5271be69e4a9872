package controlplane

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
)

// Revision is etcd's current revision: the resourceVersion of the last write.
func (c *ControlPlane) Revision() int64 { return c.etcd.server.Server.KV().Rev() }

// Compact discards etcd's history before its current revision. That expires
// older watches and continue tokens, unless the apiserver's watch cache can
// still serve them: see --watch-cache and --watch-cache-sizes.
func (c *ControlPlane) Compact(ctx context.Context) error { return c.CompactBefore(ctx, c.Revision()) }

// CompactBefore is [ControlPlane.Compact] that keeps the history from a revision on.
func (c *ControlPlane) CompactBefore(ctx context.Context, revision int64) error {
	request := &etcdserverpb.CompactionRequest{Revision: revision, Physical: true}
	if _, err := c.etcd.server.Server.Compact(ctx, request); err != nil {
		return fmt.Errorf("compact etcd: %w", err)
	}
	return nil
}

// Snapshot saves a backup as `etcdctl snapshot save` does, and returns its path.
// The file lasts until Close.
func (c *ControlPlane) Snapshot(ctx context.Context) (string, error) {
	path := filepath.Join(c.dir, "snapshot-"+rand.Text())
	client := clientv3.Config{Endpoints: []string{c.etcd.url()}, Logger: zap.NewNop()}
	if _, err := snapshot.NewV3(zap.NewNop()).Save(ctx, client, path); err != nil {
		return "", fmt.Errorf("save an etcd snapshot: %w", err)
	}
	return path, nil
}

// Restore stops both servers, does what `etcdutl snapshot restore` does, and
// starts them again on the same addresses.
//
// With a bump of 0 the revision goes back in time, and a watch from a later one
// is silent. Otherwise the revision jumps ahead by bump and all history is marked
// as compacted, as Kubernetes advises, and such a watch gets a 410.
func (c *ControlPlane) Restore(ctx context.Context, path string, bump uint64) error {
	c.apiserver.stop()
	if err := c.RestoreEtcd(ctx, path, bump); err != nil {
		return err
	}
	return c.apiserver.start(ctx)
}

// RestoreEtcd is [ControlPlane.Restore] under an apiserver that keeps running.
func (c *ControlPlane) RestoreEtcd(ctx context.Context, path string, bump uint64) error {
	c.etcd.stop()
	if err := os.RemoveAll(c.etcd.dir); err != nil {
		return err
	}
	err := snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath:   path,
		Name:           etcdName,
		OutputDataDir:  c.etcd.dir,
		PeerURLs:       []string{etcdPeerURL},
		InitialCluster: etcdCluster,
		RevisionBump:   bump,
		MarkCompacted:  bump > 0,
	})
	if err != nil {
		return fmt.Errorf("restore an etcd snapshot: %w", err)
	}
	return c.etcd.start(ctx)
}
