package nats

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxPartSize = 256 << 10
	partMargin  = 256 // for the record's header and NATS's

	// With smaller parts than minWeight, a snapshot would be many times the
	// messages that a successor should have to read.
	minMessageLimit = minWeight

	// A snapshot is written when the log's weight is twice the state's size plus extraWeight.
	// A message's weight is its size, but at least minWeight, which bounds the number to read.
	extraWeight = 4 << 20
	minWeight   = 8 << 10

	// A stream that is created again counts from 1 again, so a successor could bring it
	// to the very number that this writer expects. That takes longer than this.
	confirmedFor = time.Second
)

func weightOf(size int) int { return max(size, minWeight) }

// Store is a steadywatch.Store, with a copy of the state in memory. It is safe
// for concurrent use.
type Store struct {
	conn          *Conn
	name, subject string // of the stream
	writer        writerID
	lease         Lease
	log           *slog.Logger
	opened        time.Time // by the server's clock

	writing        sync.Mutex
	created        time.Time // tells the stream from an earlier one of its name
	maxMessageSize int       // that is written, given the stream's limit
	first, last    uint64    // the sequence numbers of the log that holds the state
	unanswered     bool      // a message after last may have been stored
	confirmed      time.Time // when the log was last known to end at last; zero after a failure
	weight         int
	lost           bool // the log was seen to be damaged or gone, and has not been started again
	needsSnapshot  bool // the log does not hold the state
	needsPurge     bool // of what is before first
	needsErase     bool // before that purge
	superseded     bool

	mu    sync.RWMutex // to change the table, hold writing too
	table table
}

// Close ends the connection at once. A commit under way is stored completely or not at all.
func (s *Store) Close() error { return s.conn.Close() }

// Scan calls fn for every key that starts with prefix, as of this store's last
// successful commit. It does not ask the server.
func (s *Store) Scan(ctx context.Context, prefix string, fn func(key string, value []byte) error) error {
	type entry struct {
		key   string
		value []byte
	}
	var found []entry
	s.mu.RLock()
	for key, value := range s.table.values {
		if strings.HasPrefix(key, prefix) {
			found = append(found, entry{key, value})
		}
	}
	s.mu.RUnlock()
	for _, e := range found {
		if ctx.Err() != nil {
			break
		}
		if err := fn(e.key, e.value); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// Commit applies all of puts and deletes or none. After a failure it may have
// been either, and the same commit can be made again.
func (s *Store) Commit(ctx context.Context, puts map[string][]byte, deletes []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	edits := appendEdits(nil, puts, deletes)
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.commit(ctx, edits); err != nil {
		return s.explain(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.apply(edits)
}

func (s *Store) commit(ctx context.Context, edits []byte) error {
	js, err := s.conn.JetStream(ctx)
	if err != nil {
		return err
	}
	if time.Since(s.confirmed) < confirmedFor {
		err := s.extend(ctx, js, edits)
		if !isWrongSequence(err) && !errors.Is(err, jetstream.ErrNoStreamResponse) && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
	}
	if err := s.inspect(ctx, js); err != nil {
		return err
	}
	return s.extend(ctx, js, edits)
}

func isWrongSequence(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, codeWrongLastSequenceConstant)
}

// extend adds a commit to the log, after last.
func (s *Store) extend(ctx context.Context, js jetstream.JetStream, edits []byte) error {
	s.confirmed = time.Time{}
	// Before the write, so that a log that cannot be purged does not grow unseen.
	if err := s.purge(ctx, js); err != nil {
		return err
	}
	k := change
	if s.needsSnapshot || s.weight > 2*s.table.size+extraWeight {
		k, edits = snapshot, append(appendEdits(make([]byte, 0, s.table.size+len(edits)), s.table.values, nil), edits...)
	}
	size := max(min(s.maxMessageSize, int(js.Conn().MaxPayload()))-partMargin, 1)
	parts := max((len(edits)+size-1)/size, 1)
	first := s.last + 1
	for i := range parts {
		r := record{kind: k, writer: s.writer, part: uint32(i), parts: uint32(parts), body: edits[i*size : min((i+1)*size, len(edits))]}
		if err := s.publish(ctx, js, r, jetstream.WithExpectLastSequencePerSubject(s.last)); err != nil {
			return err
		}
	}
	s.confirmed = time.Now()
	if k == snapshot {
		s.first, s.weight, s.needsSnapshot, s.needsPurge = first, weightOf(len(edits)), false, true
		_ = s.purge(ctx, js) // The commit stands. The next tries again, and reports it.
	}
	return nil
}

// publish gives no message an ID. A clustered server of 2.10 would acknowledge the
// repeat of one that it never stored.
func (s *Store) publish(ctx context.Context, js jetstream.JetStream, r record, conditions ...jetstream.PublishOpt) error {
	if s.lease != nil {
		if err := s.lease.Check(); err != nil {
			return err
		}
	}
	ctx, cancel := withTimeout(ctx)
	defer cancel()
	ack, err := js.Publish(ctx, s.subject, r.encode(), conditions...)
	if err == nil {
		err = checkAck(ack, s.name)
	}
	if err != nil {
		s.unanswered = s.unanswered || !isWrongSequence(err)
		return err
	}
	s.last, s.unanswered, s.weight = ack.Sequence, false, s.weight+weightOf(len(r.body))
	return nil
}

// purge is safe even for a writer that has been superseded: nobody needs what is
// before a whole snapshot of the same stream.
func (s *Store) purge(ctx context.Context, js jetstream.JetStream) error {
	if !s.needsPurge {
		return nil
	}
	lookupCtx, cancel := withTimeout(ctx)
	defer cancel()
	stream, err := js.Stream(lookupCtx, s.name)
	if err == nil && stream.CachedInfo().Created.Equal(s.created) {
		s.erase(ctx, stream)
		ctx, cancel := withTimeout(ctx)
		defer cancel()
		err = stream.Purge(ctx, jetstream.WithPurgeSequence(s.first))
	}
	if err != nil {
		return fmt.Errorf("purge old commits: %w", err)
	}
	s.needsPurge = false
	return nil
}

func (s *Store) explain(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("the stream %s of %w", s.name, s.conn.explain(err))
}

func withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, Timeout)
}
