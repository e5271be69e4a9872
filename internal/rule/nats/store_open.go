package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrUnusableState marks state that is newer, damaged or not steadywatch's. OpenStore leaves
// it as it was. Any other failure may be temporary.
var ErrUnusableState = errors.New("the state cannot be used")

// StoreOptions are optional.
type StoreOptions struct {
	// Lease, if there is an election, counts more than the order of opening: its holder
	// takes the log back from a former leader whose claim came late.
	Lease Lease

	// Logger is told of what the stream lost.
	Logger *slog.Logger
}

// A Lease is the right to write, won in an election.
type Lease interface {
	// Check returns an error once the right has ended.
	Check() error

	// Confirm waits for proof that nobody else had the right when it was called.
	Confirm(ctx context.Context) error
}

// OpenStore reads the state in bucket, which it creates if it is missing, and takes it
// over from whoever has it open. The store owns conn, unless OpenStore fails.
func OpenStore(ctx context.Context, conn *Conn, bucket string, opts StoreOptions) (*Store, error) {
	s := newStore(conn, bucket)
	s.lease = opts.Lease
	s.log = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("bucket", bucket)
	rand.Read(s.writer[:])
	if err := s.open(ctx); err != nil {
		return nil, s.explain(err)
	}
	return s, nil
}

func newStore(conn *Conn, bucket string) *Store {
	return &Store{conn: conn, name: "STEADYWATCH_STATE_" + bucket, subject: "steadywatch-state." + bucket}
}

func (s *Store) open(ctx context.Context) error {
	js, err := s.conn.JetStream(ctx)
	if err != nil {
		return err
	}
	stream, err := s.findStream(ctx, js)
	if err != nil {
		return err
	}
	s.created = stream.CachedInfo().Created
	r := logReader{first: 1}
	if err := s.verify(ctx, js, stream, &r); err != nil {
		return err
	}

	// The claim expects no sequence number, or a busy predecessor could keep it
	// out for ever. What that one wrote in the meantime is read afterwards.
	if err := s.publish(ctx, js, record{kind: claim, writer: s.writer}); err != nil {
		return err
	}
	if stream, err = js.Stream(ctx, s.name); err != nil {
		return err
	}
	info := stream.CachedInfo()
	if !info.Created.Equal(s.created) || info.State.FirstSeq > s.last || r.last >= s.last {
		return errChanged
	}
	if err := r.advance(ctx, stream, info.State.FirstSeq, s.last); err != nil {
		return err
	}
	if s.needsSnapshot = r.gap != nil; s.needsSnapshot {
		if !r.purged(&info.State) {
			return errChanged
		}
		s.log.Warn("the state was purged; starting with no state")
		r.first = s.last
	}
	s.table, s.first, s.weight, s.opened = r.table, r.first, r.weight, r.stored
	return nil
}

var errChanged = errors.New("the stream changed while it was read")

// findStream creates the stream if it is missing.
func (s *Store) findStream(ctx context.Context, js jetstream.JetStream) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, s.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		s.lost = s.last > 0
		// FirstSeq could keep a new stream's numbers apart from the last one's, but a
		// server of 2.10 empties such a stream when it restarts.
		stream, err = createReplicated(ctx, js, jetstream.StreamConfig{Name: s.name, Subjects: []string{s.subject}, Discard: jetstream.DiscardNew})
	}
	if err != nil {
		return nil, err
	}
	config := &stream.CachedInfo().Config
	if s.maxMessageSize = maxPartSize + partMargin; config.MaxMsgSize > 0 {
		s.maxMessageSize = min(s.maxMessageSize, int(config.MaxMsgSize))
	}
	return stream, s.checkConfig(config)
}

// checkConfig is for a stream that somebody else made.
func (s *Store) checkConfig(c *jetstream.StreamConfig) error {
	switch {
	case !slices.Equal(c.Subjects, []string{s.subject}):
		return fmt.Errorf("%w: its subjects are %v, and must be %s alone", ErrUnusableState, c.Subjects, s.subject)
	case c.Retention != jetstream.LimitsPolicy, c.MaxAge > 0, c.MaxMsgsPerSubject > 0, c.Discard == jetstream.DiscardOld && (c.MaxMsgs > 0 || c.MaxBytes > 0):
		return fmt.Errorf("%w: the stream's retention or limits would discard parts of it", ErrUnusableState)
	case c.SubjectTransform != nil, len(c.Sources) > 0:
		return fmt.Errorf("%w: the stream must not have subject_transform or sources", ErrUnusableState)
	case c.MaxMsgSize > 0 && c.MaxMsgSize < minMessageLimit:
		return fmt.Errorf("%w: the stream's max_msg_size is %d, and must be at least %d", ErrUnusableState, c.MaxMsgSize, minMessageLimit)
	case c.DenyPurge, c.NoAck, c.AllowDirect:
		return fmt.Errorf("%w: the stream must not have deny_purge, no_ack or allow_direct", ErrUnusableState)
	}
	return nil
}

// verify reads the whole log before anything is written to it.
func (s *Store) verify(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream, r *logReader) error {
	for state := stream.CachedInfo().State; ; {
		if err := r.advance(ctx, stream, state.FirstSeq, state.LastSeq); err != nil || r.gap == nil {
			return err
		}
		fresh, err := js.Stream(ctx, s.name)
		if err != nil {
			return err
		}
		switch state = fresh.CachedInfo().State; {
		case state.LastSeq > r.last: // A snapshot may follow.
		case r.purged(&state):
			return nil
		case state.LastSeq < r.last, r.missing >= state.FirstSeq && !hasHoles(&state):
			return errChanged // A node that has just become the leader answers before it has caught up.
		case r.committed != 0 && r.committed < state.FirstSeq:
			return errChanged // What was read has been purged since.
		default:
			return damaged(r.gap)
		}
	}
}

func hasHoles(state *jetstream.StreamState) bool {
	return state.Msgs > 0 && state.Msgs != state.LastSeq-state.FirstSeq+1
}
