package simtest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

type repairingStore struct {
	*memoryStore
	calls atomic.Int64
	err   atomic.Pointer[error]
}

func (s *repairingStore) Repair(context.Context) error {
	s.calls.Add(1)
	if err := s.err.Load(); err != nil {
		return *err
	}
	return nil
}

func TestAStoreThatCannotRepairItselfShowsWithNoEvent(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store, lost := &repairingStore{memoryStore: newStore()}, errors.New("the state is lost")
		f := follow(c, podOptions{Store: store})
		store.err.Store(&lost)
		time.Sleep(3 * time.Second)
		testkit.Mentions(t, f.status().Err, lost.Error())
		store.err.Store(nil)
		time.Sleep(3 * time.Second)
		if s := f.status(); !s.Live {
			t.Errorf("got %+v", s)
		}
		store.err.Store(&lost)
		testkit.Mentions(t, f.Stop(), lost.Error())

		store.err.Store(&steadywatch.ErrSuperseded)
		if err := follow(c, podOptions{Store: store}).awaitEnd(); !errors.Is(err, steadywatch.ErrSuperseded) {
			t.Errorf("Run = %v, want %v", err, steadywatch.ErrSuperseded)
		}
	})
}

func TestAStoreIsRepairedWhileFlushFails(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := &repairingStore{memoryStore: newStore()}
		var failing atomic.Bool
		follow(c, podOptions{Store: store, Flush: func(context.Context) error {
			if failing.Load() {
				return errSink
			}
			return nil
		}})
		failing.Store(true)
		c.put("shop/a")
		before := store.calls.Load()
		time.Sleep(time.Minute)
		if calls := store.calls.Load() - before; calls < 29 {
			t.Errorf("%d calls in a minute", calls)
		}
		failing.Store(false)
		time.Sleep(time.Minute)
	})
}
