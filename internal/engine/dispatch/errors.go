package dispatch

import (
	"errors"
	"time"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// AbortError is a failure that must not be retried. It reads as its cause.
type AbortError struct{ Err error }

func (e *AbortError) Error() string { return e.Err.Error() }
func (e *AbortError) Unwrap() error { return e.Err }

// RetryAfterError is a failure that must not be retried before Delay has passed.
type RetryAfterError struct {
	Err   error
	Delay time.Duration
}

func (e *RetryAfterError) Error() string { return e.Err.Error() }
func (e *RetryAfterError) Unwrap() error { return e.Err }

func aborts(err error) bool {
	_, ok := errors.AsType[*AbortError](err)
	return ok
}

func delayAfter(err error, failures int, limit time.Duration) time.Duration {
	delay := backoff.Delay(failures, limit)
	if asked, ok := errors.AsType[*RetryAfterError](err); ok {
		return max(delay, backoff.Stretch(asked.Delay))
	}
	return delay
}
