package simtest_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

type memoryStore struct {
	mu     sync.Mutex
	values map[string][]byte
	err    error // what Commit fails with
}

func newStore() *memoryStore { return &memoryStore{values: map[string][]byte{}} }

func (s *memoryStore) Scan(_ context.Context, prefix string, fn func(string, []byte) error) error {
	for key, value := range s.clone().values {
		if !strings.HasPrefix(key, prefix) {
			continue
		}
		if err := fn(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (s *memoryStore) Commit(_ context.Context, puts map[string][]byte, deletes []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	for key, value := range puts {
		s.values[key] = slices.Clone(value)
	}
	for _, key := range deletes {
		delete(s.values, key)
	}
	return nil
}

func (s *memoryStore) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

// clone returns what a crash at this moment would leave.
func (s *memoryStore) clone() *memoryStore {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &memoryStore{values: maps.Clone(s.values)}
}

func TestACleanRestartDeliversExactlyWhatWasMissed(t *testing.T) {
	eachWayToList(t, func(_ tb, c *cluster) {
		opts := podOptions{Store: newStore()}
		session := func(want ...string) {
			f := follow(c, opts)
			pass(recovery)
			f.expect(want...)
			_ = f.Stop()
		}
		c.put("shop/a", "shop/b")
		session("ADDED shop/a initial", "ADDED shop/b initial")
		opts.Resources = []string{"po"} // the spelling is no part of the state
		session()
		c.put("shop/a", "shop/a")
		session("MODIFIED shop/a", "MODIFIED shop/a")
		c.gap(func() { c.Delete(simapi.Pods, "shop/b") })
		session("DELETED shop/b inferred")
		opts.LabelSelector = "app=web"
		session("DELETED shop/a inferred")
	})
}

func TestAfterACrashOnlyTheUncommittedComesAgain(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		first := follow(c, podOptions{Store: store})
		c.put("shop/a")
		pass(time.Second)
		remains := store.clone()
		c.put("shop/b")
		id := first.last().ID
		_ = first.Stop()

		second := follow(c, podOptions{Store: remains})
		second.expect("ADDED shop/b")
		testkit.Equal(t, second.last().ID, id, "ID")
	})
}

func TestAFailingStoreIsReportedAndRetried(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		f := follow(c, podOptions{Store: store})
		store.fail(errors.New("the disk is full"))
		c.churn(time.Minute)
		testkit.Mentions(t, f.status().Err, "the disk is full")
		store.fail(nil)
		f.settles(recovery, check.Lossless)
		follow(c, podOptions{Store: store.clone()}).expect()
	})
}

func TestASupersededStoreEndsRun(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		f := follow(c, podOptions{Store: store})
		store.fail(steadywatch.ErrSuperseded)
		c.put("shop/a")
		if err := f.awaitEnd(); !errors.Is(err, steadywatch.ErrSuperseded) {
			t.Errorf("Run = %v, want %v", err, steadywatch.ErrSuperseded)
		}
	})
}

func TestANewFilterVersionIsWorkedOutSilently(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		store := newStore()
		on := func(node string) podOptions {
			return podOptions{Store: store, FilterVersion: node, When: func(p *corev1.Pod) bool { return p.Spec.NodeName == node }}
		}
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		c.Put(simapi.Pods, "shop/b", onNode("south"))
		first := follow(c, on("north"))
		first.expect("ADDED shop/a initial")
		_ = first.Stop()

		second := follow(c, on("south"))
		c.put("shop/b")
		c.Put(simapi.Pods, "shop/a", onNode("south"))
		second.expect("MODIFIED shop/a")
	})
}

func TestAFailedFlushBringsItsEventsAgain(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		var fail atomic.Bool
		f := follow(c, podOptions{FlushEvery: time.Second, Flush: func(context.Context) error {
			if fail.Swap(false) {
				return errSink
			}
			return nil
		}})
		c.put("shop/a")
		pass(5 * time.Second)
		fail.Store(true)
		c.put("shop/b", "shop/a")
		pass(recovery)
		f.expect("ADDED shop/a", "ADDED shop/b", "MODIFIED shop/a", "ADDED shop/b", "MODIFIED shop/a")
	})
}

func TestAResumeDoesNotEndABatchEarly(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		store := newStore()
		_ = follow(c, podOptions{Store: store}).Stop()
		c.put("shop/a")
		follow(c, podOptions{Store: store, FlushEvery: time.Hour, Flush: func(context.Context) error { return nil }})
		saved := func() bool { _, ok := store.clone().values["object/pods/shop/a"]; return ok }
		pass(time.Minute)
		testkit.Equal(t, saved(), false, "saved inside the window")
		pass(time.Hour)
		testkit.Equal(t, saved(), true, "saved after it")
	})
}
