package api

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// crowd keeps so many requests waiting in a queue, and counts those that are let go.
func crowd(t *testing.T, b *Budget, name Queue, n int, failing time.Duration) *atomic.Int32 {
	t.Helper()
	served := new(atomic.Int32)
	for range n {
		go func() {
			for b.WaitToRetry(t.Context(), name, failing) == nil && t.Context().Err() == nil {
				served.Add(1)
			}
		}()
	}
	synctest.Wait()
	return served
}

func TestNoMinuteHasMoreThanWhatIsLeftOfTheBudget(t *testing.T) {
	for _, reserved := range []int{0, 7, 38} {
		synctest.Test(t, func(t *testing.T) {
			b := newBudget(30 * time.Second)
			b.Reserve(reserved)
			served := crowd(t, b, "a", 200, 0)
			time.Sleep(time.Minute + time.Millisecond)
			if got, most := int(served.Load()), BudgetRequests-reserved; got > most || got < most-1 {
				t.Errorf("%d requests beside %d reserved", got, reserved)
			}
		})
	}
}

func TestANewFailureDoesNotWaitBehindOldOnes(t *testing.T) {
	for _, name := range []Queue{"old", "other"} {
		synctest.Test(t, func(t *testing.T) {
			b := newBudget(30 * time.Second)
			crowd(t, b, "old", 200, time.Hour)
			began := time.Now()
			if err := b.Wait(t.Context(), name); err != nil || time.Since(began) > 6*time.Second {
				t.Errorf("queue %s: %v after %v", name, err, time.Since(began))
			}
		})
	}
}

func TestASuccessLetsOnlyAFewOfItsOwnQueueGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(30 * time.Second)
		own, other := crowd(t, b, "own", 50, 0), crowd(t, b, "other", 50, 0)
		own.Store(0)
		other.Store(0)
		b.Release("own")
		if synctest.Wait(); own.Load() != releasedBySuccess || other.Load() != 0 {
			t.Errorf("%d of its own went, and %d others", own.Load(), other.Load())
		}
	})
}

func TestRequestsThatCannotWaitDoNotStopTheQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(30 * time.Second)
		served := crowd(t, b, "a", 1, 0)
		served.Store(0)
		for range 600 {
			b.Spend()
			time.Sleep(time.Second)
		}
		during := served.Swap(0)
		time.Sleep(time.Minute)
		if after := served.Load(); during < 30 || after < 20 {
			t.Errorf("%d requests in those ten minutes, and %d in the next one", during, after)
		}
	})
}
