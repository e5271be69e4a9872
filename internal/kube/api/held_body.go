package api

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// maxHeldBody is more than the 3 MiB that the server accepts for an object. See
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/server/config.go#L465
const maxHeldBody = 4 << 20

// maxHeldBodies is for all requests of a client together.
var maxHeldBodies int64 = 32 << 20

var errNotHeld = errors.New("the body was too large to hold, so it cannot be sent again")

// heldBody keeps a copy of a request's body while that is sent, so that it can be sent again. It
// never reads ahead, so a body that is a stream stays one.
type heldBody struct {
	total *atomic.Int64 // of all held bodies

	reading sync.Mutex // held during a Read, which may take long
	source  io.Reader
	read    int // bytes of source

	mu      sync.Mutex
	held    []byte
	dropped bool
}

// open returns the body from its start. It is a request's GetBody.
func (b *heldBody) open() (io.ReadCloser, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dropped {
		return nil, errNotHeld
	}
	return io.NopCloser(&heldReader{body: b, start: b.held}), nil
}

// add keeps what was read from the source, if there is room.
func (b *heldBody) add(piece []byte) (room bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dropped {
		return true
	}
	b.held = append(b.held, piece...)
	return b.total.Add(int64(len(piece))) <= maxHeldBodies && len(b.held) <= maxHeldBody
}

// drop frees the copy. The last reader can still go on.
func (b *heldBody) drop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total.Add(-int64(len(b.held)))
	b.held, b.dropped = nil, true
}

// heldReader is the body of one sending.
type heldReader struct {
	body   *heldBody
	start  []byte // what was read for earlier ones, and is left for this one
	offset int
}

func (r *heldReader) Read(p []byte) (n int, err error) {
	if len(r.start) > 0 {
		n = copy(p, r.start)
		r.start, r.offset = r.start[n:], r.offset+n
		return n, nil
	}
	b := r.body
	b.reading.Lock()
	defer b.reading.Unlock()
	if r.offset != b.read {
		return 0, errNotHeld // An earlier sending was still reading.
	}
	n, err = b.source.Read(p)
	if r.offset, b.read = r.offset+n, b.read+n; !b.add(p[:n]) {
		b.drop()
	}
	return n, err
}
