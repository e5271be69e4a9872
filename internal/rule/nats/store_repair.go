package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/engine/dispatch"
)

// Repair makes sure that the stream still holds the state, and saves it again from
// memory if not. Call it regularly: there may be no commit for a long time, and
// one that follows the loss of older messages succeeds.
func (s *Store) Repair(ctx context.Context) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	js, err := s.conn.JetStream(ctx)
	if err == nil {
		err = s.inspect(ctx, js)
	}
	if err == nil && s.needsSnapshot {
		err = s.extend(ctx, js, nil)
	}
	switch {
	case err == nil:
		return nil
	case s.lost, s.needsSnapshot, s.superseded, errors.Is(err, ErrUnusableState):
		return s.explain(err)
	}
	return fmt.Errorf("%w; %w", s.explain(err), dispatch.ErrUnchecked)
}

// inspect compares the stream with what this writer left there. Unless it fails,
// the stream then ends with this writer's message, at last.
func (s *Store) inspect(ctx context.Context, js jetstream.JetStream) error {
	if s.confirmed = (time.Time{}); s.superseded {
		return steadywatch.ErrSuperseded
	}
	stream, err := s.findStream(ctx, js)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	intact := s.isIntact(info)
	s.lost = s.lost || !intact
	if !intact || info.State.LastSeq != s.last || hasHoles(&info.State) {
		end, err := s.readEnd(ctx, stream)
		if err != nil {
			return err
		}
		if end.claimed {
			if err := s.checkOtherClaim(ctx, end); err != nil {
				return err
			}
		}
		if intact = intact && !end.damaged && end.sequence >= s.last; intact && !end.claimed {
			s.last = end.sequence // Only an acknowledgement was lost.
		} else if err := s.reclaim(ctx, js, info); err != nil {
			return err
		}
	}
	if !intact {
		s.log.Warn("the stream has lost the state; saving it again from memory")
	}
	s.confirmed, s.lost = time.Now(), false
	return nil
}

func (s *Store) isIntact(info *jetstream.StreamInfo) bool {
	state := &info.State
	// Holes that are about to be purged, or to be left behind, do not count.
	return info.Created.Equal(s.created) && state.FirstSeq <= s.first && state.LastSeq >= s.last &&
		(!hasHoles(state) || s.needsPurge || s.needsSnapshot)
}

// A logEnd is what the stream has after this writer's last message.
type logEnd struct {
	sequence  uint64 // of the last message, or 0 if there is none
	claimed   bool   // by another writer
	committed bool   // that one, in whole or in part
	damaged   bool   // a message is not a valid record
}

func (s *Store) readEnd(ctx context.Context, stream jetstream.Stream) (e logEnd, _ error) {
	info := stream.CachedInfo()
	if info.State.Msgs == 0 { // A purge leaves the count of what others wrote.
		others := info.State.LastSeq > s.last+1 || info.State.LastSeq > s.last && !s.unanswered
		return logEnd{claimed: others && info.Created.Equal(s.created)}, nil
	}
	for sequence := info.State.LastSeq; sequence >= info.State.FirstSeq && !e.committed; sequence-- {
		m, err := fetch(ctx, stream, sequence)
		if err != nil {
			return e, err
		}
		if m == nil {
			continue
		}
		e.sequence = cmp.Or(e.sequence, sequence)
		switch r, err := decode(m.Data); {
		case errors.Is(err, errDamaged):
			e.damaged = true
		case r.writer == s.writer:
			return e, nil
		case sequence <= s.last && m.Time.Before(s.opened):
			return e, nil // A predecessor's: the stream was restored, or lost its last messages in a crash.
		default:
			e.claimed, e.committed = true, r.kind != claim
		}
	}
	return e, nil
}

// checkOtherClaim returns nil if the other writer's claim is not valid. A leader that froze
// with a claim on its way can still deliver it, but looks at its Lease before it
// commits. So one that has committed is not a former leader.
func (s *Store) checkOtherClaim(ctx context.Context, other logEnd) error {
	if s.lease != nil {
		if err := s.lease.Confirm(ctx); err != nil {
			return err
		}
		if !other.committed {
			s.log.Info("a former leader claimed the state; taking it back")
			return nil
		}
	}
	s.superseded = true
	return steadywatch.ErrSuperseded
}

// reclaim starts the log again, unless the stream has grown since info. The claim goes
// before the snapshot, so that the first message of a writer that was frozen until now
// holds no state.
func (s *Store) reclaim(ctx context.Context, js jetstream.JetStream, info *jetstream.StreamInfo) error {
	if err := s.publish(ctx, js, record{kind: claim, writer: s.writer}, jetstream.WithExpectLastSequence(info.State.LastSeq)); err != nil {
		return err
	}
	s.created, s.first, s.needsSnapshot, s.needsPurge = info.Created, s.last, true, false
	return nil
}
