package proxy

import (
	"net/http"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

const (
	// smallAnswer is how much of an answer is held back even if there is no room.
	smallAnswer = 64 << 10

	// maxRead keeps the parser's buffer from growing much beyond the size of one object.
	maxRead = 32 << 10

	// maxPiece is for the writes of a large answer. On HTTP/2, each passes through three goroutines.
	maxPiece = 256 << 10
)

// listBuffer holds the server's answer back from the client, so that a failure in the middle can be
// retried. When there is no room for more, the answer goes on to the client as it comes.
type listBuffer struct {
	w        http.ResponseWriter
	store    *snapshotStore
	response *api.Response
	received int
	sent     bool // the client has a part, so there is no second try

	pieces [][]byte
	held   int64  // their size, as charged in the store
	full   bool   // there was no room for the last of them
	last   []byte // after the first flush: what waits for the next
}

// reset forgets the answer to the last try.
func (b *listBuffer) reset() {
	b.store.hold(-b.held)
	b.pieces, b.held, b.full, b.received = nil, 0, false, 0
}

// add keeps a piece of the answer for the client.
func (b *listBuffer) add(p []byte) {
	b.received += len(p)
	if b.sent {
		b.last = append(b.last, p...)
		return
	}
	if n := len(b.pieces); n > 0 {
		piece := b.pieces[n-1]
		fits := min(len(p), cap(piece)-len(piece))
		b.pieces[n-1], p = append(piece, p[:fits]...), p[fits:]
	}
	if len(p) > 0 {
		size := max(len(p), min(b.received/8, maxPiece))
		b.pieces, b.held = append(b.pieces, append(make([]byte, 0, size), p...)), b.held+int64(size)
		b.full = !b.store.hold(int64(size)) && b.received > smallAnswer
	}
}

func (b *listBuffer) NeedsFlush() bool { return b.sent || b.full }

// Flush ignores errors, since a client that has gone ends the request's context.
func (b *listBuffer) Flush() {
	if !b.sent {
		b.sent = true
		copyHeader(b.w.Header(), b.response.Header)
		b.w.WriteHeader(b.response.Code)
	}
	for i, piece := range b.pieces {
		_, _ = b.w.Write(piece)
		b.pieces[i], b.held = nil, b.held-int64(cap(piece))
		b.store.hold(-int64(cap(piece)))
	}
	if len(b.last) > 0 {
		_, _ = b.w.Write(b.last)
	}
	b.pieces, b.last = nil, b.last[:0]
}
