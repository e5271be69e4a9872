// Package outage decides which failures of a retried operation are logged: the
// first one, each new cause, a reason that has changed, a reminder now and then, and the end.
package outage

import (
	"regexp"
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

	reason   string        // of the failure that was logged last
	seen     time.Time     // when it last happened
	outdated time.Duration // how long after that another reason is logged
}

// varying matches what differs between two failures with one reason: addresses, ports,
// times, durations and versions. It leaves a status or an exit code.
var varying = regexp.MustCompile(`[0-9][0-9A-Za-z:.-]{2,}[0-9A-Za-z]|[0-9]+m?s\b`)

// Fail records a failure, and reports whether to log it. A new cause is logged at once.
// Any other change of the error is logged when the last logged one has stopped happening,
// so that the log ends with the present reason.
func (t *Tracker) Fail(cause string, err error) (log bool) {
	now, known := time.Now(), slices.Contains(t.causes, cause)
	reason := varying.ReplaceAllString(err.Error(), "")
	if t.budget == nil {
		t.budget = rate.NewLimiter(rate.Every(time.Minute), burst)
	}
	if t.began.IsZero() {
		t.began, t.outdated = now, short
	}
	if known && reason != t.reason && now.Sub(t.seen) >= t.outdated {
		log, t.outdated = true, min(2*t.outdated, Reminder) // The text may change each time.
	} else if known {
		log = now.Sub(t.logged) >= Reminder
	} else if log = t.budget.Allow() || t.logged.IsZero() && now.Sub(t.began) >= short; log {
		t.causes = append(t.causes, cause)
	}
	if log {
		t.logged, t.reason = now, reason
	}
	if reason == t.reason {
		t.seen = now
	}
	return log
}

// End records a success, and reports whether to log the end of an outage.
func (t *Tracker) End() (lasted time.Duration, log bool) {
	lasted, log = time.Since(t.began).Round(time.Millisecond), !t.logged.IsZero()
	*t = Tracker{budget: t.budget}
	return lasted, log
}
