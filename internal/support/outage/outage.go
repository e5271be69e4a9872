// Package outage decides which failures of a retried operation are logged: the
// first one, each new cause, a reminder now and then, and the end.
package outage

import (
	"slices"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Reminder is how often an outage that continues is logged again.
	Reminder = 10 * time.Minute

	// Of many short outages, burst are logged at once, and then one a minute. One
	// that lasts longer than short is always logged.
	burst = 10
	short = 10 * time.Second
)

// Tracker follows the outages of one operation. The zero value is ready. It is not
// safe for concurrent use.
type Tracker struct {
	budget        *rate.Limiter
	began, logged time.Time // zero between outages
	causes        []string  // those that have been logged
}

// Fail records a failure, and reports whether to log it.
func (t *Tracker) Fail(cause string) (log bool) {
	now, known := time.Now(), slices.Contains(t.causes, cause)
	if t.budget == nil {
		t.budget = rate.NewLimiter(rate.Every(time.Minute), burst)
	}
	if t.began.IsZero() {
		t.began = now
	}
	if known {
		log = now.Sub(t.logged) >= Reminder
	} else if log = t.budget.Allow() || t.logged.IsZero() && now.Sub(t.began) >= short; log {
		t.causes = append(t.causes, cause)
	}
	if log {
		t.logged = now
	}
	return log
}

// End records a success, and reports whether to log the end of an outage.
func (t *Tracker) End() (lasted time.Duration, log bool) {
	lasted, log = time.Since(t.began).Round(time.Millisecond), !t.logged.IsZero()
	*t = Tracker{budget: t.budget}
	return lasted, log
}
