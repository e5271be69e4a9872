// Package natsstore keeps a watcher's state in a JetStream stream, so that a
// process on another machine can resume from it.
//
// The stream is a log. A commit is a run of messages, and counts once its last is
// stored. Each names the sequence number that it must follow, so the message with
// which a successor claims the log makes the server refuse all later ones of its
// predecessor. Now and then a commit restates everything, and what is before it
// is purged. A key-value bucket would not do: it changes one key at a time.
package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/natsconn"
)

const (
	largestPart = 256 << 10
	partMargin  = 256 // for the record's header and NATS's

	// With smaller parts than leastWeight, a snapshot would be many times the
	// messages that a successor should have to read.
	leastMessageLimit = leastWeight

	// The log is restated when it weighs twice the state and slack. A small message
	// counts as leastWeight, which bounds how many a successor must read.
	slack       = 4 << 20
	leastWeight = 8 << 10
)

func weigh(size int) int { return max(size, leastWeight) }

// Store is a steadywatch.Store, with a copy of the state in memory. Scan and
// Close may be called at any time.
type Store struct {
	link           *natsconn.Link
	name, subject  string // of the stream
	writer         writerID
	largestMessage int // that is written, given the stream's limit

	// These belong to Commit.
	last       uint64 // the sequence number of the last message known to be stored
	weight     int
	purgeBelow uint64 // 0 unless a purge is owed

	mu    sync.RWMutex
	table table
}

// Close ends the connection at once. A commit under way is whole or void.
func (s *Store) Close() error { return s.link.Close() }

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
	if err := s.commit(ctx, edits); err != nil {
		return s.explain(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.apply(edits)
}

func (s *Store) commit(ctx context.Context, edits []byte) error {
	js, err := s.link.JetStream(ctx)
	if err != nil {
		return err
	}
	// Before the write, so that a log that cannot be purged does not grow unseen.
	if err := s.purge(ctx, js); err != nil {
		return err
	}
	k := change
	if s.weight > 2*s.table.size+slack {
		k, edits = snapshot, append(appendEdits(make([]byte, 0, s.table.size+len(edits)), s.table.values, nil), edits...)
	}
	err = s.write(ctx, js, k, edits)
	if natsconn.HasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant) {
		if err := s.catchUp(ctx, js); err != nil {
			return err
		}
		return s.write(ctx, js, k, edits)
	}
	return err
}

func (s *Store) write(ctx context.Context, js jetstream.JetStream, k kind, edits []byte) error {
	size := max(min(s.largestMessage, int(js.Conn().MaxPayload()))-partMargin, 1)
	parts := max((len(edits)+size-1)/size, 1)
	first := s.last + 1
	for i := range parts {
		r := record{kind: k, writer: s.writer, part: uint32(i), parts: uint32(parts), body: edits[i*size : min((i+1)*size, len(edits))]}
		if err := s.publish(ctx, js, r, jetstream.WithExpectLastSequencePerSubject(s.last)); err != nil {
			return err
		}
	}
	if k == snapshot {
		s.weight, s.purgeBelow = weigh(len(edits)), first
		_ = s.purge(ctx, js) // The commit stands. The next tries again, and reports it.
	}
	return nil
}

func (s *Store) publish(ctx context.Context, js jetstream.JetStream, r record, condition jetstream.PublishOpt) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	ack, err := js.Publish(ctx, s.subject, r.encode(), condition)
	if err != nil {
		return err
	}
	s.last, s.weight = ack.Sequence, s.weight+weigh(len(r.body))
	return nil
}

// catchUp finds out why the log is longer than it should be. Nothing of this
// writer's can follow another's claim, so if the last message is its own, then
// only an acknowledgement was lost.
func (s *Store) catchUp(ctx context.Context, js jetstream.JetStream) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	stream, err := js.Stream(ctx, s.name)
	if err != nil {
		return err
	}
	m, err := stream.GetLastMsgForSubject(ctx, s.subject)
	if err != nil {
		return fmt.Errorf("read the last message: %w", err)
	}
	if r, err := decode(m.Data); err != nil || r.writer != s.writer {
		return steadywatch.ErrSuperseded
	}
	s.last = m.Sequence
	return nil
}

// purge is safe even for a writer that has been superseded: nobody needs what is
// before a whole snapshot.
func (s *Store) purge(ctx context.Context, js jetstream.JetStream) error {
	if s.purgeBelow == 0 {
		return nil
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	stream, err := js.Stream(ctx, s.name)
	if err == nil {
		err = stream.Purge(ctx, jetstream.WithPurgeSequence(s.purgeBelow))
	}
	if err != nil {
		return fmt.Errorf("purge old commits: %w", err)
	}
	s.purgeBelow = 0
	return nil
}

func (s *Store) explain(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("the stream %s of %w", s.name, s.link.Explain(err))
}

func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, natsconn.Timeout)
}
