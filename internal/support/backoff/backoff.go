// Package backoff says how long to wait before trying again, and waits.
package backoff

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	first = 100 * time.Millisecond

	// LongestRetryAfter bounds what the other side can ask for, so that one wrong
	// header does not stop the work for ever.
	LongestRetryAfter = 15 * time.Minute
)

// Delay returns the wait after the nth failure in a row: it doubles up to limit,
// and is spread over the upper half of that so that clients do not retry together.
func Delay(n int, limit time.Duration) time.Duration {
	d := min(first<<min(max(n-1, 0), 20), limit)
	return d/2 + rand.N(d/2+1)
}

// Jitter returns d, made up to a tenth longer.
func Jitter(d time.Duration) time.Duration {
	return d + rand.N(d/10+1)
}

// RetryAfter returns the wait that a Retry-After header asks for, or zero.
func RetryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	// Of a number that is too large, ParseUint gives the largest.
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, LongestRetryAfter)
	}
	when, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The two clocks may differ, so measure against the sender's.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(when.Sub(now), 0), LongestRetryAfter)
}

// Sleep waits for d, or until ctx is done, and then returns ctx's cause.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// Later returns the later of two times, as when both must be waited for.
func Later(t, u time.Time) time.Time {
	if t.Before(u) {
		return u
	}
	return t
}
