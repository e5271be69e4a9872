package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/time/rate"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/backoff"
	"github.com/steadywatch/steadywatch/internal/natsconn"
	"github.com/steadywatch/steadywatch/internal/natsstore"
)

// savedState is --state, and the store that it names. It is handed to the library
// before it is opened, so that nothing is created or locked for a command that
// the library then refuses.
type savedState struct {
	dir string // or a URL, which may hold a password

	// For a state on NATS.
	address natsconn.Address
	bucket  string
	nats    *natsFlags
	log     *slog.Logger

	closableStore
}

type closableStore interface {
	steadywatch.Store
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
	if s.address, s.bucket, err = natsconn.ParseAddress(s.dir); err != nil {
		return usagef("--state takes a directory, or NATS URLs and then /BUCKET: %w", err)
	}
	if err := natsconn.CheckName(s.bucket); err != nil {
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
func (s *savedState) open() (release func(), err error) {
	switch {
	case s.dir == "":
		return func() {}, nil
	case s.bucket != "":
		s.closableStore = &remoteState{Link: s.nats.link(s.address), bucket: s.bucket, log: s.log}
	default:
		if s.closableStore, err = filestore.Open(s.dir); err != nil {
			return nil, err
		}
	}
	store := s.closableStore
	return func() { _ = store.Close() }, nil // Each commit was made durable.
}

// Commit outlasts the time that the library allows after a signal. A sink's last
// attempt may have used all of that, a local write does not take long, and NATS
// has a timeout of its own.
func (s *savedState) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	return s.closableStore.Commit(context.WithoutCancel(ctx), puts, deletes)
}

// remoteState takes over the state on NATS when the library first reads it, so
// that --listen and signals work while NATS is away.
type remoteState struct {
	*natsconn.Link
	bucket string
	log    *slog.Logger

	once  sync.Once
	store *natsstore.Store
	err   error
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

func (r *remoteState) await(ctx context.Context) error {
	r.once.Do(func() { r.store, r.err = r.open(ctx) })
	return r.err
}

func (r *remoteState) open(ctx context.Context) (*natsstore.Store, error) {
	reminder := rate.Sometimes{Interval: time.Minute}
	for attempt := 1; ; attempt++ {
		store, err := natsstore.Open(ctx, r.Link, r.bucket)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil, errors.Is(err, natsstore.ErrRefused), errors.Is(err, natsconn.ErrClosed):
			return store, err
		}
		delay := backoff.Delay(attempt, 2*time.Second)
		reminder.Do(func() {
			r.log.Warn("cannot open the state; retrying", "error", err, "attempt", attempt, "retry_in", delay.Round(time.Millisecond))
		})
		if backoff.Sleep(ctx, delay) != nil {
			return nil, context.Cause(ctx)
		}
	}
}
