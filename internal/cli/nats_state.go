package cli

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
)

// remoteState takes over the state on NATS when the library first reads it, so
// that --listen and signals work while NATS is away.
type remoteState struct {
	*nats.Conn
	bucket  string
	options nats.StoreOptions

	once  sync.Once
	store *nats.Store
	err   error
}

// newRemoteState takes a nil term if there is no election.
func newRemoteState(link *nats.Conn, bucket string, term *leader.Term, log *slog.Logger) *remoteState {
	r := &remoteState{Conn: link, bucket: bucket, options: nats.StoreOptions{Logger: log}}
	if term != nil {
		r.options.Lease = term
	}
	return r
}

func (r *remoteState) Scan(ctx context.Context, prefix string, fn func(string, []byte) error) error {
	if err := r.await(ctx); err != nil {
		return err
	}
	return r.store.Scan(ctx, prefix, fn)
}

func (r *remoteState) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	if err := r.await(ctx); err != nil {
		return err
	}
	return r.store.Commit(ctx, puts, deletes)
}

func (r *remoteState) Repair(ctx context.Context) error {
	if err := r.await(ctx); err != nil {
		return err
	}
	return r.store.Repair(ctx)
}

func (r *remoteState) Wipe(ctx context.Context) error {
	if err := r.await(ctx); err != nil {
		return err
	}
	return r.store.Wipe(ctx)
}

func (r *remoteState) await(ctx context.Context) error {
	r.once.Do(func() { r.store, r.err = r.open(ctx) })
	return r.err
}

func (r *remoteState) open(ctx context.Context) (*nats.Store, error) {
	mayPass := func(err error) bool {
		return !errors.Is(err, nats.ErrUnusableState) && !errors.Is(err, nats.ErrClosed)
	}
	return openPatiently(ctx, r.options.Logger, mayPass, func() (*nats.Store, error) {
		return nats.OpenStore(ctx, r.Conn, r.bucket, r.options)
	})
}

// Repair implements [dispatch.Repairer].
func (s *savedState) Repair(ctx context.Context) error { return mend(ctx, s.closableStore) }

// Repair implements [dispatch.Repairer].
func (s fencedStore) Repair(ctx context.Context) error {
	return s.fenced(func() error { return mend(ctx, s.Store) })
}

func mend(ctx context.Context, store steadywatch.Store) error {
	if mender, ok := store.(dispatch.Repairer); ok {
		return mender.Repair(ctx)
	}
	return nil
}
