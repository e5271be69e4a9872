package monitor

import (
	"context"
	"slices"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// An API server that has lost its link to etcd still opens watches, sends bookmarks, and ends
// the watches on time. Only its reads fail. If etcd itself is away, nothing changes, and the
// watches are right to stay. So they are moved only if another API server can read.

// cannotRead reports whether a version read has failed in a way that another backend might not.
func cannotRead(err error) bool {
	cause := api.CauseOf(err)
	return cause == api.Stalled || cause == api.ServerError && api.RetryAfter(err) == 0
}

// compareBackends follows a read that has failed on the connection of the watches. That has
// retired the connection, so the next read uses another. The third uses the first again, since
// the whole server may just have recovered.
func (c *check) compareBackends(ctx context.Context, failure error) (uint64, finding, error) {
	c.monitor.mu.Lock()
	watches := len(c.target.members)
	c.monitor.mu.Unlock()
	hadProof := func(s snapshot) bool { return c.began.Sub(s.LastProof) <= s.MaxSilence }
	if watches == 0 || !slices.ContainsFunc(c.members, hadProof) {
		return 0, healthy, failure // They have failed too.
	}
	if _, _, err := readVersion(ctx, c.selection, c.form, c.read); err != nil {
		return 0, healthy, failure
	}
	if _, _, err := readVersion(ctx, c.selection, c.form, c.readHere); cannotRead(err) {
		c.target.connection.Failed(api.Stalled)
		return 0, cutOff, nil
	}
	return 0, healthy, failure
}
