package proxy

import (
	"bytes"
	"net/http"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// maxBuffer is how much of an answer is held back so that a failure in the middle
// can be retried. A longer one goes on to the client as it comes.
const maxBuffer = 64 << 20

// listBuffer holds the server's answer back from the client.
type listBuffer struct {
	w        http.ResponseWriter
	response *api.Response
	pieces   [][]byte
	received int
	sent     bool // the client has a part, so there is no second try
}

// reset forgets the answer to the last try.
func (b *listBuffer) reset() { b.pieces, b.received = nil, 0 }

// Write buffers a piece of the answer.
func (b *listBuffer) Write(p []byte) (int, error) {
	b.pieces, b.received = append(b.pieces, bytes.Clone(p)), b.received+len(p)
	return len(p), nil
}

func (b *listBuffer) NeedsFlush() bool { return b.received > maxBuffer }

func (b *listBuffer) Flush() {
	if !b.sent {
		b.sent = true
		copyHeader(b.w.Header(), b.response.Header)
		b.w.WriteHeader(b.response.Code)
	}
	for _, piece := range b.pieces {
		_, _ = b.w.Write(piece) // A client that has gone ends the request's context.
	}
	b.pieces = nil
}
