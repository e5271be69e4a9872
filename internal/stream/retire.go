package stream

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/steadywatch/steadywatch/internal/ledger"
)

// ErrRetired is what Run returns once [Stream.Retire] has been carried out.
var ErrRetired = errors.New("the stream has left the selection")

type retirement struct {
	at    atomic.Pointer[ledger.Version]
	asked chan struct{}
}

func (r *retirement) due() bool { return r.at.Load() != nil }

// passed reports whether an event happened after the stream left the selection.
func (r *retirement) passed(version ledger.Version) bool {
	at := r.at.Load()
	return at != nil && !version.Before(*at)
}

// Retire says that the stream left the selection at a version, which may be zero.
// It delivers the earlier changes that are on their way, then a deletion for
// each object, and ends. Any goroutine may call it, also before Run.
func (s *Stream) Retire(at ledger.Version) {
	if s.retirement.at.CompareAndSwap(nil, &at) {
		close(s.retirement.asked)
		s.dog.hurry()
	}
}

// drain follows the last attempt. If that was a watch which failed, one more may
// still bring the last changes.
func (s *Stream) drain(ctx context.Context, last outcome) error {
	if last.state == Watching && s.machine.state == Watching && !last.interrupted && (last.err == nil || last.err.RetryAfter == 0) {
		s.dog.hurry()
		if _, err := s.attempt(ctx); err != nil {
			return err
		}
	}
	s.auditor.stop()
	s.checkpoint.Forget()
	if at := s.retirement.at.Load(); !at.IsZero() {
		s.checkpoint.Salt = at.String()
	}
	if err := s.sweep(ctx, s.ledger.Keys()); err != nil {
		return err
	}
	return ErrRetired
}
