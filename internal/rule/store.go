package rule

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
	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// State says where a rule saves its state: in Dir, in a Bucket on NATS, or nowhere.
type State struct {
	Dir, Bucket string
	NATS        NATSServers

	// BeforeCommit, if set, is called before each commit, and can fail it.
	BeforeCommit func() error
}

// Saved reports whether there is a state.
func (s *State) Saved() bool { return s.Dir != "" || s.Bucket != "" }

// StateFile is the file that holds the state in a directory.
func StateFile(dir string) string { return filepath.Join(dir, "state.db") }

// store is a worker's [steadywatch.Store]. It writes only during the term.
type store struct {
	*worker
	conn    *nats.Conn
	backend interface {
		steadywatch.Store
		state.Wiper
	}
}

// open does not wait for the network. release may be called during a commit.
func (s *store) open(ctx context.Context) (release func(), err error) {
	switch {
	case s.State.Bucket != "":
		s.conn = s.State.NATS.newConn()
		return func() { _ = s.conn.Close() }, nil // Each commit was made durable.
	case s.State.Dir == "":
		return func() {}, nil
	}
	var file *filestore.Store
	err = s.retryOpen(ctx, func() (retry bool, err error) {
		file, err = filestore.Open(s.State.Dir)
		// With an election, a frozen leader has the lock, and releases it when it runs again.
		return s.term != nil && errors.Is(err, filestore.ErrInUse), err
	})
	s.backend = file
	return func() { _ = file.Close() }, err // Each commit was made durable.
}

// Scan is the first call that the library makes, so it takes over a state on NATS.
func (s *store) Scan(ctx context.Context, prefix string, fn func(string, []byte) error) error {
	if s.backend == nil {
		opts := nats.StoreOptions{Logger: s.Log}
		if s.term != nil {
			opts.Lease = s.term
		}
		err := s.retryOpen(ctx, func() (retry bool, err error) {
			s.backend, err = nats.OpenStore(ctx, s.conn, s.State.Bucket, opts)
			return !errors.Is(err, nats.ErrUnusableState) && !errors.Is(err, nats.ErrClosed), err
		})
		if err != nil {
			return err
		}
	}
	return s.backend.Scan(ctx, prefix, fn)
}

func (s *store) retryOpen(ctx context.Context, open func() (retry bool, _ error)) error {
	reminder := rate.Sometimes{Interval: time.Minute}
	for attempt := 1; ; attempt++ {
		retry, err := open()
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil || !retry:
			return err
		}
		delay := backoff.Delay(attempt, 2*time.Second)
		reminder.Do(func() {
			s.Log.Warn("cannot open the state; retrying", "error", err, "attempt", attempt, "retry_in", delay.Round(time.Millisecond))
		})
		if backoff.Sleep(ctx, delay) != nil {
			return context.Cause(ctx)
		}
	}
}

// Commit ignores the time limit that the library sets for a stop. A sink's last
// attempt may have used all of that, a local write does not take long, and NATS
// has its own timeout.
func (s *store) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	return s.inTerm(func() error {
		if before := s.State.BeforeCommit; before != nil {
			if err := before(); err != nil {
				return err
			}
		}
		return s.backend.Commit(context.WithoutCancel(ctx), puts, deletes)
	})
}

// Wipe implements [state.Wiper].
func (s *store) Wipe(ctx context.Context) error {
	return s.inTerm(func() error { return s.backend.Wipe(ctx) })
}

// Repair saves again what NATS has lost.
func (s *store) Repair(ctx context.Context) error {
	return s.inTerm(func() error {
		if remote, ok := s.backend.(*nats.Store); ok {
			return remote.Repair(ctx)
		}
		return nil
	})
}

// check is for a standby, while another replica leads. A directory must be writable,
// and locked by the leader: any other would be out of date at the takeover.
func (s *State) check(ctx context.Context) error {
	if s.Bucket != "" {
		conn := s.NATS.newConn()
		defer conn.Close()
		return nats.CheckStore(ctx, conn, s.Bucket)
	}
	db, err := bolt.Open(StateFile(s.Dir), 0, &bolt.Options{
		ReadOnly: true, Timeout: time.Nanosecond,
		OpenFile: func(path string, _ int, _ fs.FileMode) (*os.File, error) { return os.OpenFile(path, os.O_RDWR, 0) },
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil
	case err == nil:
		_ = db.Close() // Nothing was written.
	case !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("open the state in %s: %w", s.Dir, err)
	}
	return fmt.Errorf("the leader does not have the state in %s open, so a takeover would miss deletions; "+
		"give all replicas one directory, on a volume with file locks, or use --state nats://HOST/BUCKET", s.Dir)
}
