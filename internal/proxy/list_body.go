package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// maxAggregatedHold is how long the answer of an aggregated API is held back. It may be a stream
// that never ends.
const maxAggregatedHold = time.Second

// listBody reads an answer into the list's buffer. Each byte counts as progress.
type listBody struct {
	*sending
	list        *clientList
	stallAfter  time.Duration
	stall, hold *time.Timer // hold may be nil

	// mu belongs to the request's goroutine, except while that waits for the server.
	mu        sync.Mutex
	streaming bool // the client gets each piece as it comes, for as long as it takes
	ended     bool // the server has ended the answer cleanly
	closed    bool
}

func (l *clientList) newBody(s *sending) *listBody {
	b := &listBody{sending: s, list: l, stallAfter: l.retrier.StallAfter()}
	b.mu.Lock()
	b.stall = time.AfterFunc(b.stallAfter, func() {
		s.cancel(api.Errorf(api.Stalled, "stalled: the answer from %s has stopped", l.healer.client.Server()))
	})
	if l.verb == list && s.response.Code == http.StatusOK && originOfGroup(l.group()) != apiServer {
		b.hold = time.AfterFunc(maxAggregatedHold, func() { b.streamIfAggregated(s.ctx) })
	}
	return b
}

func (b *listBody) streamIfAggregated(ctx context.Context) {
	aggregated := b.list.fromAggregated(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	if aggregated && !b.closed {
		b.streaming = true
		b.stall.Stop()
		b.flush()
	}
}

func (b *listBody) flush() {
	b.list.Flush()
	_ = http.NewResponseController(b.list.w).Flush() // A client that has gone ends the request's context.
}

func (b *listBody) Read(p []byte) (int, error) {
	switch {
	case b.streaming:
		b.flush()
	case b.list.NeedsFlush():
		b.stall.Stop()
		b.list.Flush()
		b.stall.Reset(b.list.answerTimeout()) // There is no second try.
	default:
		b.stall.Reset(b.stallAfter)
	}
	b.mu.Unlock()
	n, err := b.response.Body.Read(p[:min(len(p), maxRead)])
	b.mu.Lock()
	b.stall.Stop()
	b.ended = errors.Is(err, io.EOF)
	b.list.add(p[:n])
	return n, err
}

// passOn gives the client what has been read, and the rest as it comes.
func (b *listBody) passOn() error {
	b.streaming = true
	b.stall.Stop()
	_, err := io.Copy(io.Discard, b)
	b.list.Flush()
	return err
}

func (b *listBody) close() {
	b.closed = true
	b.stall.Stop()
	if b.hold != nil {
		b.hold.Stop()
	}
	b.mu.Unlock()
}
