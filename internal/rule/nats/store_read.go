package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// readAhead is how many messages are asked for at once. They are not read through
// a consumer, which might be placed on a node that is behind or has just failed.
const readAhead = 32

// A logReader computes the state from the log's messages, in order.
type logReader struct {
	table  table
	first  uint64 // the sequence number at which the last snapshot began
	last   uint64 // the sequence number reached
	weight int    // of the messages since first

	stored    time.Time // of the last message
	committed uint64    // the sequence number at which the last whole commit ended
	missing   uint64    // the last that the stream did not have

	// gap says what is missing since the last whole snapshot. It is damage only if
	// none follows: a writer purges what is before one, even while this reads.
	gap error

	edits []byte // of the commit under way
	part  uint32 // which that needs next
}

// advance reads from first, where the stream starts, up to and including last.
func (r *logReader) advance(ctx context.Context, stream jetstream.Stream, first, last uint64) error {
	if first > r.last+1 {
		r.missing = first - 1
		r.miss(r.missing)
	}
	for r.last < last {
		count := min(readAhead, last-r.last)
		messages, failures := make([]*jetstream.RawStreamMsg, count), make([]error, count)
		var wg sync.WaitGroup
		for i := range count {
			wg.Go(func() { messages[i], failures[i] = fetch(ctx, stream, r.last+1+i) })
		}
		wg.Wait()
		if err := cmp.Or(failures...); err != nil {
			return err
		}
		for _, m := range messages {
			if m == nil {
				r.missing = r.last + 1
				r.miss(r.missing)
				continue
			}
			if err := r.take(m.Data); err != nil {
				return err
			}
			r.stored = m.Time
		}
	}
	return nil
}

// purged reports whether a purge has left no commit. That is an empty state, as
// after the stream's deletion, and not damage.
func (r *logReader) purged(state *jetstream.StreamState) bool {
	return r.committed == 0 && r.missing < state.FirstSeq
}

// fetch returns nil for a message that the stream does not have.
func fetch(ctx context.Context, stream jetstream.Stream, sequence uint64) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := withTimeout(ctx)
	defer cancel()
	m, err := stream.GetMsg(ctx, sequence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return m, err
}

func (r *logReader) miss(sequence uint64) {
	r.last, r.part, r.gap = sequence, 0, fmt.Errorf("message %d is missing", sequence)
}

func (r *logReader) take(data []byte) error {
	rec, err := decode(data)
	if err != nil {
		return err
	}
	r.last, r.weight = r.last+1, r.weight+weightOf(len(rec.body))
	switch {
	case rec.kind == claim:
		return nil
	case rec.part == 0: // Any commit before it that lacks parts was given up.
		r.edits = r.edits[:0]
	case rec.part != r.part:
		r.miss(r.last)
		return nil
	}
	if r.edits, r.part = append(r.edits, rec.body...), rec.part+1; r.part < rec.parts {
		return nil
	}
	if r.part, r.committed = 0, r.last; rec.kind == snapshot {
		r.table, r.gap, r.first, r.weight = table{}, nil, r.last-uint64(rec.part), weightOf(len(r.edits))
	}
	if err := r.table.apply(r.edits); err != nil {
		return damaged(err)
	}
	return nil
}
