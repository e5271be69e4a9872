package dispatch

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// RetryStatus is the present failure, if any, of something that is being retried. It
// logs the start, the end, and a reminder now and then.
type RetryStatus struct {
	logger            *slog.Logger
	failed, recovered string // the messages

	mu        sync.Mutex
	err       error
	since     time.Time
	announced time.Time
	budget    *rate.Limiter
}

const reminder = 5 * time.Minute

func newRetryStatus(logger *slog.Logger, failed, recovered string) *RetryStatus {
	return &RetryStatus{logger: logger, failed: failed, recovered: recovered, budget: rate.NewLimiter(rate.Every(time.Minute), 10)}
}

// Current returns the failure, or nil, and since when that has been so.
func (t *RetryStatus) Current() (since time.Time, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.since, t.err
}

func (t *RetryStatus) fail(err error, attempt int, delay time.Duration) {
	now := time.Now()
	t.mu.Lock()
	if t.err == nil {
		t.since = now
	}
	t.err = err
	news := now.Sub(t.announced) >= reminder && (now.Sub(t.since) >= 10*time.Second || t.budget.Allow())
	if news {
		t.announced = now
	}
	t.mu.Unlock()

	attrs := []any{"error", err, "attempt", attempt, "retry_in", delay.Round(time.Millisecond)}
	if news {
		t.logger.Warn(t.failed, attrs...)
	} else {
		t.logger.Debug(t.failed, attrs...)
	}
}

func (t *RetryStatus) end() {
	t.mu.Lock()
	since, announced := t.since, !t.announced.IsZero()
	if t.err != nil {
		t.since = time.Now()
	}
	t.err, t.announced = nil, time.Time{}
	t.mu.Unlock()
	if announced {
		t.logger.Info(t.recovered, "after", time.Since(since).Round(time.Millisecond))
	}
}
