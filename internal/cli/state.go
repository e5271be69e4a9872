package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// savedState is --state, and the store that it names. It is handed to the library
// before it is opened, so that nothing is created or locked for a command that
// the library then refuses.
type savedState struct {
	dir string // or a URL, which may hold a password

	// For a state on NATS.
	address nats.Address
	bucket  string
	nats    *natsFlags
	log     *slog.Logger

	beforeCommit func() error // may be nil

	closableStore
}

type closableStore interface {
	steadywatch.Store
	state.Wiper
	io.Closer
}

func isURL(text string) bool { return strings.Contains(text, "://") }

func (s *savedState) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.dir, "state", "", "Save the position in this `directory`, or in nats://HOST/BUCKET, and resume from it after a restart; none saves nothing")
}

func (s *savedState) check(flags *pflag.FlagSet) (err error) {
	if s.dir == "none" {
		if _, err := os.Stat(stateFile(s.dir)); err == nil {
			return usagef("--state none saves nothing, but the directory none holds a state: write --state ./none to resume from it, or move it away")
		}
		s.dir = ""
		return nil
	}
	if !isURL(s.dir) {
		return refuseEmpty(flags, "state")
	}
	if s.address, s.bucket, err = nats.ParseAddress(s.dir); err != nil {
		return usagef("--state takes a directory, or NATS URLs and then /BUCKET: %w", err)
	}
	if err := nats.CheckName(s.bucket); err != nil {
		return usagef("--state: the BUCKET of nats://HOST/BUCKET %w", err)
	}
	return nil
}

func (s *savedState) option() steadywatch.Store {
	if s.dir == "" {
		return nil
	}
	return s
}

// open does not wait for the network. release may be called more than once, and
// while a commit is under way.
func (s *savedState) open(ctx context.Context, term *leader.Term) (release func(), err error) {
	switch {
	case s.dir == "":
		return func() {}, nil
	case s.bucket != "":
		s.closableStore = newRemoteState(s.nats.link(s.address), s.bucket, term, s.log)
	default:
		// With an election, the lock is a frozen leader's, who lets go on waking.
		locked := func(err error) bool { return term != nil && errors.Is(err, filestore.ErrInUse) }
		s.closableStore, err = openPatiently(ctx, s.log, locked, func() (*filestore.Store, error) { return filestore.Open(s.dir) })
		if err != nil {
			return nil, err
		}
	}
	store := s.closableStore
	return func() { _ = store.Close() }, nil // Each commit was made durable.
}

// openPatiently calls open again for as long as it fails with an error that may pass.
func openPatiently[S any](ctx context.Context, log *slog.Logger, mayPass func(error) bool, open func() (*S, error)) (*S, error) {
	reminder := rate.Sometimes{Interval: time.Minute}
	for attempt := 1; ; attempt++ {
		store, err := open()
		switch {
		case err == nil:
			return store, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case !mayPass(err):
			return nil, err
		}
		delay := backoff.Delay(attempt, 2*time.Second)
		reminder.Do(func() {
			log.Warn("cannot open the state; retrying", "error", err, "attempt", attempt, "retry_in", delay.Round(time.Millisecond))
		})
		if backoff.Sleep(ctx, delay) != nil {
			return nil, context.Cause(ctx)
		}
	}
}

// Commit outlasts the time that the library allows after a signal. A sink's last
// attempt may have used all of that, a local write does not take long, and NATS
// has a timeout of its own.
func (s *savedState) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	if s.beforeCommit != nil {
		if err := s.beforeCommit(); err != nil {
			return err
		}
	}
	return s.closableStore.Commit(context.WithoutCancel(ctx), puts, deletes)
}

// Wipe implements [state.Wiper].
func (s fencedStore) Wipe(ctx context.Context) error {
	return s.fenced(func() error { return state.Wipe(ctx, s.Store) })
}
