package console

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestTextLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got strings.Builder
		log := slog.New(NewTextHandler(&got, slog.LevelInfo))
		stream := log.With("stream", `pods in "shop"`)

		stream.Warn("not live", "hint", "check your rights", "retry_in", 1234*time.Millisecond, "error", errors.New("forbidden"))
		stream.Info("live again", "after", 3*time.Second, "error", nil, "hint", "")
		stream.Warn("not live", "error", `list pods in "shop": refused`)
		stream.Debug("hidden")
		log.Error("failed\n", "err", "two\n  lines \x1b[2J")
		log.WithGroup("a").Info("groups", slog.Group("b", "error", 1))

		want := strings.ReplaceAll(`NOW warning: pods in "shop": not live: forbidden; retrying in 1.2s; check your rights
NOW pods in "shop": live again (after=3s)
NOW warning: not live: list pods in "shop": refused
NOW error: failed: two lines \x1b[2J
NOW groups (a.b.error=1)
`, "NOW", time.Now().Format(time.DateTime))
		if diff := cmp.Diff(want, got.String()); diff != "" {
			t.Error(diff)
		}
	})
}
