package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/natsconn"
	"github.com/steadywatch/steadywatch/internal/output"
)

const (
	// At most this much awaits the server's acknowledgement.
	windowMessages = 1024
	windowBytes    = 4 << 20

	// duplicateWindow, of a stream that is created here, outlasts several failovers.
	duplicateWindow = 2 * time.Minute

	// A server hangs up on a protocol line of 4 KiB, which also holds the reply's subject.
	longestSubject = 3900
)

// NATS publishes each event to a JetStream stream. Close may be called at any
// time, from any goroutine.
type NATS struct {
	link           *natsconn.Link
	stream, prefix string

	config *jetstream.StreamConfig // nil until it is read, and after a failure
	batch  []message
	body   []byte

	// By ID: what the server acknowledged of a batch that then failed. The retry
	// may come after the server has stopped dropping repeats.
	stored map[string]bool
}

type message struct {
	event   *output.Event
	subject string
	round   int
}

// NewNATS returns a sink that connects at its first Flush with events.
func NewNATS(link *natsconn.Link, stream, prefix string) *NATS {
	return &NATS{link: link, stream: stream, prefix: prefix, stored: map[string]bool{}}
}

// Close makes sure that nothing more is published, by a Flush under way either.
func (n *NATS) Close() error { return n.link.Close() }

// Deliver implements [Sink].
func (n *NATS) Deliver(_ context.Context, e *output.Event) error {
	n.batch = append(n.batch, message{event: e, subject: subjectOf(n.prefix, e)})
	return nil
}

// Flush implements [Flusher]. It returns nil once the server has acknowledged
// every event.
func (n *NATS) Flush(ctx context.Context) error {
	batch := n.batch
	n.batch = nil
	owed := slices.DeleteFunc(slices.Clone(batch), func(m message) bool { return n.stored[m.event.ID] })
	if len(owed) > 0 {
		if err := n.publish(ctx, inRounds(owed)); err != nil {
			n.config = nil
			return n.link.Explain(err)
		}
	}
	for _, m := range batch {
		delete(n.stored, m.event.ID)
	}
	return nil
}

// inRounds puts each object's first event before any object's second, and so on,
// so that one that waits for its predecessor does not empty the pipeline. Nothing
// moves past a SYNCED.
func inRounds(batch []message) []message {
	next := map[string]int{}
	floor, top := 0, 0
	for i := range batch {
		m := &batch[i]
		if m.round = max(floor, next[m.subject]); m.event.Type == steadywatch.Synced {
			m.round, floor = top, top
		}
		next[m.subject], top = m.round+1, max(top, m.round)
	}
	slices.SortStableFunc(batch, func(a, b message) int { return cmp.Compare(a.round, b.round) })
	return batch
}

func (n *NATS) publish(ctx context.Context, batch []message) error {
	js, err := n.link.JetStream(ctx)
	if err != nil {
		return err
	}
	if err := n.findStream(ctx, js); err != nil {
		return err
	}
	w := window{busy: map[string]bool{}, stored: n.stored}
	for _, m := range batch {
		for w.err == nil && w.holdsBack(m) {
			w.awaitOldest(ctx)
		}
		if w.err = cmp.Or(w.err, context.Cause(ctx)); w.err != nil {
			break
		}
		ack, err := n.send(js, m)
		if err != nil {
			w.fail(m, err)
			break
		}
		w.add(flight{m, ack, len(n.body)})
	}
	for len(w.flights) > 0 {
		w.awaitOldest(ctx)
	}
	return w.err
}

func (n *NATS) findStream(ctx context.Context, js jetstream.JetStream) error {
	if n.config != nil {
		return nil
	}
	// The first token alone, so that fleet.a and fleet.b can share the stream.
	root, _, _ := strings.Cut(n.prefix, ".")
	stream, err := natsconn.Stream(ctx, js, jetstream.StreamConfig{Name: n.stream, Subjects: []string{root + ".>"}, Duplicates: duplicateWindow})
	if err != nil {
		return err
	}
	if n.config = &stream.CachedInfo().Config; n.config.NoAck {
		return fmt.Errorf("the stream %s is set to acknowledge nothing", n.stream)
	}
	return nil
}

func (n *NATS) send(js jetstream.JetStream, m message) (jetstream.PubAckFuture, error) {
	if len(m.subject) > longestSubject {
		return nil, fmt.Errorf("the subject has %d bytes, and the limit is %d", len(m.subject), longestSubject)
	}
	if !slices.ContainsFunc(n.config.Subjects, func(pattern string) bool { return matches(pattern, m.subject) }) {
		return nil, fmt.Errorf("the stream %s does not take this subject, only %v: add %s.> to it, or choose another stream or prefix", n.stream, n.config.Subjects, n.prefix)
	}
	// nats.go copies the body at once, and reads it again only to retry. That is
	// turned off: retrying is the library's work.
	n.body = output.AppendJSON(n.body[:0], m.event)
	msg := &nats.Msg{Subject: m.subject, Data: n.body, Header: nats.Header{jetstream.MsgIDHeader: {m.event.ID}}}
	ack, err := js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0))
	if errors.Is(err, nats.ErrMaxPayload) {
		err = fmt.Errorf("the event has %d bytes, and with its header is over the server's max_payload of %d", len(n.body), js.Conn().MaxPayload())
	}
	return ack, err
}

// A window is the messages that await their acknowledgement, oldest first. No
// two have the same subject, since the server might store only the second.
type window struct {
	flights []flight
	busy    map[string]bool // by subject
	bytes   int
	stored  map[string]bool
	err     error // the first
}

type flight struct {
	message
	ack  jetstream.PubAckFuture
	size int
}

func (w *window) holdsBack(m message) bool {
	return w.busy[m.subject] || len(w.flights) >= windowMessages || w.bytes >= windowBytes ||
		m.event.Type == steadywatch.Synced && len(w.flights) > 0
}

func (w *window) add(f flight) {
	w.flights, w.busy[f.subject], w.bytes = append(w.flights, f), true, w.bytes+f.size
}

func (w *window) awaitOldest(ctx context.Context) {
	f := w.flights[0]
	w.flights, w.bytes = w.flights[1:], w.bytes-f.size
	delete(w.busy, f.subject)
	select {
	case <-f.ack.Ok():
		w.stored[f.event.ID] = true
	case err := <-f.ack.Err():
		if natsconn.HasCode(err, jetstream.JSErrCodeStreamMessageExceedsMaximum) {
			err = fmt.Errorf("the event has %d bytes, and with its header is over the stream's max_msg_size", f.size)
		}
		w.fail(f.message, err)
	case <-ctx.Done():
		w.fail(f.message, context.Cause(ctx))
	}
}

func (w *window) fail(m message, err error) {
	if w.err == nil {
		w.err = fmt.Errorf("publish %.500s: %w", m.subject, err)
	}
}
