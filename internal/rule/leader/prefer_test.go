package leader

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

func TestUnreadyStandbyLeadsOnlyIfNoOtherDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(server)
		current, unready := s.start(t, "fit", 0), &replica{server: s, name: "unready"}
		go func() {
			lock := PreferOthers(unready, func() bool { return !unready.working.Load() })
			_ = New(lock, timing, slog.New(slog.DiscardHandler)).Run(t.Context(), func(ctx context.Context, _ *Term) error {
				unready.working.Store(true)
				<-ctx.Done()
				return ctx.Err()
			})
		}()
		for round := range 50 {
			next := s.start(t, string(rune('A'+round)), 0)
			time.Sleep(5 * time.Second)
			current.cut.Store(round%2 == 0) // a crash, or a release
			current.stop()
			expectAfter(t, time.Minute, next.name, next, unready)
			current = next
		}
		current.stop()
		expectAfter(t, 14*time.Second, "unready", unready)
	})
}
