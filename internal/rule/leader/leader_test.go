package leader

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var timing = Timing{LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: time.Second}

// server holds one Lease.
type server struct {
	mu      sync.Mutex
	record  Record
	version int
}

func (s *server) holder() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record.HolderIdentity
}

// A replica is a candidate, its view of the server, and work that takes stopDelay to end.
type replica struct {
	*server
	name    string
	seen    int
	cut     atomic.Bool
	working atomic.Bool
	stop    context.CancelFunc
}

func (r *replica) Identity() string { return r.name }
func (*replica) Describe() string   { return "shop/lease" }

func (r *replica) Get(context.Context) (Record, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cut.Load() {
		return Record{}, errors.New("unreachable")
	}
	r.seen = r.version
	return r.record, nil
}

func (r *replica) Create(ctx context.Context, record Record) error {
	return r.Update(ctx, record)
}

func (r *replica) Update(_ context.Context, record Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.cut.Load():
		return errors.New("unreachable")
	case r.seen != r.version:
		return apierrors.NewConflict(schema.GroupResource{}, "lease", errors.New("stale"))
	}
	r.version++
	r.record, r.seen = record, r.version
	return nil
}

func (s *server) start(t *testing.T, name string, stopDelay time.Duration) *replica {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	r := &replica{server: s, name: name, stop: stop}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		err := New(r, timing, slog.New(slog.DiscardHandler)).Run(ctx, func(ctx context.Context, _ *Term) error {
			r.working.Store(true)
			defer r.working.Store(false)
			<-ctx.Done()
			time.Sleep(stopDelay)
			return ctx.Err()
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s ended with %v", name, err)
		}
	})
	synctest.Wait()
	return r
}

func expectAfter(t *testing.T, d time.Duration, want string, replicas ...*replica) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var names []string
	for _, r := range replicas {
		if r.working.Load() {
			names = append(names, r.name)
		}
	}
	if got := strings.Join(names, ""); got != want {
		t.Fatalf("working: %q, want %q", got, want)
	}
}

func TestLeaderThatCannotRenewStopsFirstAndStandsByAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(server)
		a, b := s.start(t, "a", 0), s.start(t, "b", 0)
		expectAfter(t, time.Minute, "a", a, b)
		a.cut.Store(true)
		expectAfter(t, timing.RenewDeadline, "", a, b)
		expectAfter(t, 10*time.Second, "b", a, b)
		a.cut.Store(false)
		expectAfter(t, time.Minute, "b", a, b)
		b.stop()
		expectAfter(t, 3*time.Second, "a", a, b)
	})
}

func TestLeaseIsKeptUntilTheWorkHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(server)
		a, b := s.start(t, "a", time.Minute), s.start(t, "b", 0)
		a.stop()
		expectAfter(t, time.Minute-time.Second, "a", a, b)
		expectAfter(t, 4*time.Second, "b", a, b)
	})
}

func TestTakenLeaseEndsTheTermAndIsNotReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(server)
		a := s.start(t, "a", 0)
		s.mu.Lock()
		s.record.HolderIdentity, s.version = "other", s.version+1
		s.mu.Unlock()
		expectAfter(t, timing.RetryPeriod, "", a)
		a.stop()
		synctest.Wait()
		if got := s.holder(); got != "other" {
			t.Errorf("the holder is %q", got)
		}
	})
}

func TestALeaseExpiresByItsOwnDurationAndByTheReadersClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{record: Record{HolderIdentity: "other", LeaseDuration: time.Minute, RenewTime: time.Now().Add(-time.Hour), Transitions: 7}}
		a := s.start(t, "a", 0)
		expectAfter(t, time.Minute-time.Millisecond, "", a)
		expectAfter(t, 3*timing.RetryPeriod, "a", a)
		expectAfter(t, time.Minute, "a", a)
		s.mu.Lock()
		defer s.mu.Unlock()
		if r := s.record; r.Transitions != 8 || r.LeaseDuration != timing.LeaseDuration || time.Since(r.AcquireTime) < time.Minute || time.Since(r.RenewTime) > timing.RetryPeriod {
			t.Errorf("the record is %+v at %v", r, time.Now())
		}
	})
}

func TestTermEndsByTheClockAndStaysEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term := newTerm(time.Now(), time.Second)
		term.timer.Stop() // as in a frozen process
		time.Sleep(time.Second)
		term.extend(time.Now())
		if err := term.Check(); !errors.Is(err, errExpired) {
			t.Errorf("got %v", err)
		}
	})
}

func TestOnlyALaterRenewalConfirmsATerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		term := newTerm(began, 10*time.Second)
		time.Sleep(time.Second)
		time.AfterFunc(time.Second, func() { term.extend(began.Add(time.Millisecond)) }) // It was on its way.
		time.AfterFunc(2*time.Second, func() { term.extend(time.Now()) })
		if err := term.Confirm(t.Context()); err != nil || time.Since(began) != 3*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		time.AfterFunc(time.Second, func() { term.end(errTaken) })
		if err := term.Confirm(t.Context()); !errors.Is(err, errTaken) {
			t.Errorf("got %v", err)
		}
	})
}
