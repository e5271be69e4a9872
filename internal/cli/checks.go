package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// standbyChecks covers all that the work needs: the Lease, each resource, the
// state and the sink.
func (f *follow) standbyChecks(ctx context.Context, lease *leader.Lease) (_ []check, release func(), _ error) {
	queries := make([]discovery.Query, len(f.selection.resources))
	for i, spelling := range f.selection.resources {
		var err error
		if queries[i], err = discovery.Parse(spelling); err != nil {
			return nil, nil, err
		}
	}
	client, err := api.New(f.config, f.timing.maxSilence)
	if err != nil {
		return nil, nil, err
	}
	cache := discovery.NewCache(ctx, client, f.timing.maxSilence)

	checks := []check{{"Lease " + lease.Describe(), lease.Check}}
	for _, q := range queries {
		checks = append(checks, check{q.String(), f.newAccessCheck(client, cache, q).run})
	}
	if f.state.dir != "" {
		checks = append(checks, check{"the state", f.state.checkShared})
	}
	if f.delivery.sink != nil {
		checks = append(checks, check{"the sink", f.delivery.checkSink})
	}
	return checks, func() { cache.Close(); client.Close() }, nil
}

func (d *deliveryFlags) checkSink(ctx context.Context) error {
	if d.deadLetter != "" {
		if err := sink.CheckDeadLetter(d.deadLetter); err != nil {
			return fmt.Errorf("--dead-letter: %w", err)
		}
	}
	if d.nats.url != "" { // Only a new connection shows that the login still works.
		fresh := d.nats.newSink()
		defer fresh.Close()
		return fresh.Check(ctx)
	}
	if webhook, ok := d.sink.(*sink.Webhook); ok {
		return webhook.Check(ctx)
	}
	return nil
}

// checkShared is for a standby, while another replica leads.
func (s *savedState) checkShared(ctx context.Context) error {
	if s.bucket == "" {
		return checkInUse(s.dir)
	}
	link := s.nats.link(s.address)
	defer link.Close()
	return nats.CheckStore(ctx, link, s.bucket)
}

func stateFile(dir string) string { return filepath.Join(dir, "state.db") }

// checkInUse sees that the state in dir can be written, and that the leader holds
// its lock. Any other directory would be out of date at the takeover.
func checkInUse(dir string) error {
	db, err := bolt.Open(stateFile(dir), 0, &bolt.Options{
		ReadOnly: true, Timeout: time.Nanosecond,
		OpenFile: func(path string, _ int, _ fs.FileMode) (*os.File, error) { return os.OpenFile(path, os.O_RDWR, 0) },
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil
	case err == nil:
		_ = db.Close() // Nothing was written.
	case !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("open the state in %s: %w", dir, err)
	}
	return fmt.Errorf("the leader does not have the state in %s open, so a takeover would miss deletions; "+
		"give all replicas one directory, on a volume with file locks, or use --state nats://HOST/BUCKET", dir)
}
