package natsstore

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch/internal/natsconn"
)

// ErrRefused marks state that is newer, damaged or not steadywatch's. Open leaves
// it as it was. Any other failure may pass.
var ErrRefused = errors.New("the state cannot be used")

// Open reads the state in bucket, which it creates if it is missing, and takes it
// over from whoever has it open. The store owns link, unless Open fails.
func Open(ctx context.Context, link *natsconn.Link, bucket string) (*Store, error) {
	s := &Store{link: link, name: "STEADYWATCH_STATE_" + bucket, subject: "steadywatch-state." + bucket}
	rand.Read(s.writer[:])
	if err := s.open(ctx); err != nil {
		return nil, s.explain(err)
	}
	return s, nil
}

func (s *Store) open(ctx context.Context) error {
	js, err := s.link.JetStream(ctx)
	if err != nil {
		return err
	}
	stream, err := natsconn.Stream(ctx, js, jetstream.StreamConfig{Name: s.name, Subjects: []string{s.subject}, Discard: jetstream.DiscardNew})
	if err != nil {
		return err
	}
	if err := s.checkConfig(&stream.CachedInfo().Config); err != nil {
		return err
	}
	s.largestMessage = largestPart + partMargin
	if limit := int(stream.CachedInfo().Config.MaxMsgSize); limit > 0 {
		s.largestMessage = min(s.largestMessage, limit)
	}
	var r replay
	if err := s.verify(ctx, js, stream, &r); err != nil {
		return err
	}

	// The claim expects no sequence number, or a busy predecessor could keep it
	// out for ever. What that one wrote in the meantime is read afterwards.
	if err := s.publish(ctx, js, record{kind: claim, writer: s.writer}, jetstream.WithMsgID(hex.EncodeToString(s.writer[:]))); err != nil {
		return err
	}
	if err := r.advance(ctx, stream, 0, s.last); err != nil {
		return err
	}
	if r.gap != nil {
		return fmt.Errorf("the stream was purged while it was read: %w", r.gap)
	}
	s.table, s.weight = r.table, r.weight
	return nil
}

// checkConfig is for a stream that somebody else made.
func (s *Store) checkConfig(c *jetstream.StreamConfig) error {
	switch {
	case !slices.Equal(c.Subjects, []string{s.subject}):
		return fmt.Errorf("%w: its subjects are %v, and must be %s alone", ErrRefused, c.Subjects, s.subject)
	case c.Retention != jetstream.LimitsPolicy, c.MaxAge > 0, c.MaxMsgsPerSubject > 0, c.Discard == jetstream.DiscardOld && (c.MaxMsgs > 0 || c.MaxBytes > 0):
		return fmt.Errorf("%w: the stream's retention or limits would discard parts of it", ErrRefused)
	case c.SubjectTransform != nil, len(c.Sources) > 0:
		return fmt.Errorf("%w: the stream must not have subject_transform or sources", ErrRefused)
	case c.MaxMsgSize > 0 && c.MaxMsgSize < leastMessageLimit:
		return fmt.Errorf("%w: the stream's max_msg_size is %d, and must be at least %d", ErrRefused, c.MaxMsgSize, leastMessageLimit)
	case c.DenyPurge, c.NoAck, c.AllowDirect:
		return fmt.Errorf("%w: the stream must not have deny_purge, no_ack or allow_direct", ErrRefused)
	}
	return nil
}

// verify replays the whole log before anything is written to it.
func (s *Store) verify(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream, r *replay) error {
	for state := stream.CachedInfo().State; ; {
		if err := r.advance(ctx, stream, state.FirstSeq, state.LastSeq); err != nil || r.gap == nil {
			return err
		}
		asking, cancel := bounded(ctx)
		fresh, err := js.Stream(asking, s.name)
		cancel()
		if err != nil {
			return err
		}
		if state = fresh.CachedInfo().State; state.LastSeq <= r.last {
			return damaged(r.gap)
		}
	}
}
