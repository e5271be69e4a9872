package limit

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// request is the ResponseWriter of a list or a watch. It knows how long a write has waited for the client.
type request struct {
	http.ResponseWriter
	name         string
	cancel       context.CancelFunc
	disconnected atomic.Bool

	listing, unmeasured bool   // how [lists] counts it; guarded by the Limiter's lock
	endList             func() // ends both

	mu           sync.Mutex
	writingSince time.Time // zero between writes
}

func (r *request) setWriting(since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writingSince = since
}

func (r *request) waited() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writingSince.IsZero() {
		return 0
	}
	return time.Since(r.writingSince)
}

// disconnect ends the request, and the write that it is in.
func (r *request) disconnect() {
	r.disconnected.Store(true)
	r.cancel()
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Unix(1, 0)) // It fails only if the client has gone.
}

func (r *request) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *request) Write(p []byte) (int, error) {
	r.setWriting(time.Now())
	defer r.setWriting(time.Time{})
	return r.ResponseWriter.Write(p)
}

func (r *request) FlushError() error {
	r.setWriting(time.Now())
	defer r.setWriting(time.Time{})
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *request) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(r.ResponseWriter).Hijack()
	return socket{conn, r}, buffers, err
}

// socket is the connection of a WebSocket.
type socket struct {
	net.Conn
	request *request
}

func (c socket) Write(p []byte) (int, error) {
	c.request.setWriting(time.Now())
	defer c.request.setWriting(time.Time{})
	return c.Conn.Write(p)
}

func (c socket) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
