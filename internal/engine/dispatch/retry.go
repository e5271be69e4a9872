package dispatch

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/outage"
)

// RetryStatus is the present failure, if any, of something that is being retried. It
// logs the start, the end, and a reminder now and then.
type RetryStatus struct {
	logger            *slog.Logger
	failed, recovered string // the messages

	mu     sync.Mutex
	err    error
	since  time.Time
	outage outage.Tracker
}

func newRetryStatus(logger *slog.Logger, failed, recovered string) *RetryStatus {
	return &RetryStatus{logger: logger, failed: failed, recovered: recovered}
}

// Current returns the failure, or nil, and since when that has been so.
func (t *RetryStatus) Current() (since time.Time, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.since, t.err
}

func (t *RetryStatus) fail(err error, attempt int, delay time.Duration) {
	level := slog.LevelDebug
	t.mu.Lock()
	t.set(err)
	if t.outage.Fail("", err) {
		level = slog.LevelWarn
	}
	t.mu.Unlock()
	t.logger.Log(context.Background(), level, t.failed, "error", err, "attempt", attempt, "retry_in", delay.Round(time.Millisecond))
}

func (t *RetryStatus) end() {
	t.mu.Lock()
	t.set(nil)
	lasted, log := t.outage.End()
	t.mu.Unlock()
	if log {
		t.logger.Info(t.recovered, "after", lasted)
	}
}

func (t *RetryStatus) set(err error) {
	if (t.err == nil) != (err == nil) {
		t.since = time.Now()
	}
	t.err = err
}
