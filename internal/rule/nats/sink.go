package nats

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

const (
	// At most this much awaits the server's acknowledgement.
	windowMessages = 1024
	windowBytes    = 4 << 20
)

// Sink publishes each event to a JetStream stream. Close may be called at any
// time, from any goroutine.
type Sink struct {
	// These may be replaced before the first Flush. Omitted is told of each event that
	// was stored without its body, and of the size that it had.
	Job     sink.Job
	Logger  *slog.Logger
	Omitted func(e *output.Event, size int)

	link           *Conn
	stream, prefix string

	config   *jetstream.StreamConfig // nil until it is read, and after a failure
	sent     int64                   // bytes, since then
	warnOnce sync.Once
	batch    []message
	body     []byte

	// By ID: what the server acknowledged of a batch that then failed. The retry
	// may come after the server has stopped dropping repeats.
	stored map[string]bool
}

type message struct {
	event   *output.Event
	id      string
	subject string
	round   int
}

// encode may use buffer for the body.
func (m message) encode(buffer []byte) *natsgo.Msg {
	return &natsgo.Msg{Subject: m.subject, Data: output.AppendJSON(buffer[:0], m.event), Header: natsgo.Header{jetstream.MsgIDHeader: {m.id}}}
}

// NewSink returns a sink that connects at its first Flush with events.
func NewSink(link *Conn, stream, prefix string) *Sink {
	return &Sink{
		Logger: slog.New(slog.DiscardHandler), Omitted: func(*output.Event, int) {},
		link: link, stream: stream, prefix: prefix, stored: map[string]bool{},
	}
}

// Close makes sure that nothing more is published, by a Flush under way either.
func (n *Sink) Close() error { return n.link.Close() }

// Fence lets nothing be sent while check fails. Call it before the first Flush.
func (n *Sink) Fence(check func() error) { n.link.Fence(check) }

// Deliver implements [sink.Sink].
func (n *Sink) Deliver(_ context.Context, e *output.Event) error {
	n.batch = append(n.batch, message{event: e, id: n.Job.MessageID(e), subject: subjectOf(n.prefix, e)})
	return nil
}

// Flush implements [sink.Flusher]. It returns nil once the server has acknowledged
// every event.
func (n *Sink) Flush(ctx context.Context) error {
	batch := n.batch
	n.batch = nil
	for owed := slices.Clone(batch); ; {
		if owed = slices.DeleteFunc(owed, func(m message) bool { return n.stored[m.event.ID] }); len(owed) == 0 {
			break
		}
		if err := n.publishOrMakeRoom(ctx, inRounds(slices.Clone(owed))); err != nil {
			return n.link.explain(err)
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

// publishOrMakeRoom returns nil if it has stored all of batch, or made room for more.
func (n *Sink) publishOrMakeRoom(ctx context.Context, batch []message) error {
	js, err := n.link.JetStream(ctx)
	if err != nil {
		return err
	}
	if err = n.publish(ctx, js, batch); err == nil {
		return nil
	}
	if n.config = nil; !isFull(err) {
		return err
	}
	if why := makeRoom(ctx, js, n.stream); why != nil {
		return fmt.Errorf("%w; the stream %s is full: %w", err, n.stream, why)
	}
	return nil
}

func (n *Sink) publish(ctx context.Context, js jetstream.JetStream, batch []message) error {
	if err := n.findStream(ctx, js); err != nil {
		return err
	}
	w := window{sink: n, js: js, busy: map[string]bool{}}
	for _, m := range batch {
		for w.err == nil && w.holdsBack(m) {
			w.awaitOldest(ctx)
		}
		if w.err = cmp.Or(w.err, context.Cause(ctx)); w.err != nil {
			break
		}
		if ack, err := n.send(js, m); err != nil {
			w.settle(ctx, m, err)
		} else {
			w.add(flight{m, ack, len(n.body)})
		}
	}
	for len(w.flights) > 0 {
		w.awaitOldest(ctx)
	}
	return w.err
}

func (n *Sink) send(js jetstream.JetStream, m message) (jetstream.PubAckFuture, error) {
	if !slices.ContainsFunc(n.config.Subjects, func(pattern string) bool { return matches(pattern, m.subject) }) {
		err := fmt.Errorf("the stream %s does not take this subject, only %v: add %s.> to it, or choose another stream or prefix", n.stream, n.config.Subjects, n.prefix)
		if slices.ContainsFunc(n.config.Subjects, func(pattern string) bool { return overlaps(pattern, n.prefix) }) {
			err = sink.Refusal(err) // It takes those of some events.
		}
		return nil, err
	}
	// nats.go copies the body at once, and reads it again only to retry. That is
	// turned off: retrying is the library's work.
	msg := m.encode(n.body)
	n.body, n.sent = msg.Data, n.sent+int64(len(msg.Data))
	if err := n.checkSize(msg); err != nil {
		return nil, err
	}
	return js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0))
}

// A window is the messages that await their acknowledgement, oldest first. No
// two have the same subject, since the server might store only the second.
type window struct {
	sink    *Sink
	js      jetstream.JetStream
	flights []flight
	busy    map[string]bool // by subject
	bytes   int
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
	case ack := <-f.ack.Ok():
		w.settle(ctx, f.message, checkAck(ack, w.sink.stream))
	case err := <-f.ack.Err():
		w.settle(ctx, f.message, err)
	case <-ctx.Done():
		w.settle(ctx, f.message, context.Cause(ctx))
	}
}

// settle takes the answer to m.
func (w *window) settle(ctx context.Context, m message, err error) {
	if err != nil && w.err == nil {
		if err = w.sink.resend(ctx, w.js, m, err); err != nil {
			w.err = fmt.Errorf("publish %s: %w", wire.Shorten(m.subject), err)
		}
	}
	if err == nil {
		w.sink.stored[m.event.ID] = true
	}
}
