package rule

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
)

func TestStandbyIsReadyOnlyWhileItKnowsThatItCouldWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			holder  atomic.Value
			failure atomic.Pointer[error]
			runs    atomic.Int64
			log     strings.Builder
		)
		s := &standby{
			every: 30 * time.Second, log: slog.New(slog.NewTextHandler(&log, nil)),
			election: func() leader.Status { return leader.Status{Identity: "me", Holder: holder.Load().(string)} },
			checks: []check{{"pods", func(context.Context) error {
				runs.Add(1)
				return *failure.Load()
			}}},
		}
		after := func(d time.Duration, want string, mostRuns int64) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			got := ""
			if all := s.problems(); len(all) > 0 {
				got = all[0].Name + ": " + all[0].Error
			}
			if n := runs.Swap(0); got != want || n > mostRuns {
				t.Errorf("got %q after %d runs, want %q after at most %d", got, n, want, mostRuns)
			}
		}
		holder.Store("")
		failure.Store(new(error))
		s.start(t.Context())
		after(time.Minute, "pods: not checked yet", 0)
		holder.Store("another")
		after(time.Second, "", 1)
		after(10*time.Minute, "", 20)

		failure.Store(new(errors.New("forbidden")))
		after(33*time.Second, "pods: forbidden", 20)
		after(5*time.Minute, "pods: forbidden", 123)
		failure.Store(new(errors.New("unauthorized")))
		after(5*time.Minute, "pods: unauthorized", 123)
		failure.Store(new(error))
		after(5*time.Second, "", 1)

		failure.Store(new(error(&api.Error{Err: errors.New("throttled"), RetryAfter: time.Minute})))
		after(time.Minute, "pods: throttled", 1)
		s.stop()
		after(time.Hour, "pods: not checked yet", 0)
		if text := log.String(); strings.Count(text, "could not take over") != 2 || strings.Count(text, "passes again") != 1 {
			t.Errorf("the failure should be logged as it starts, changes and ends:\n%s", text)
		}
	})
}
