package proxy

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// limitedRequest is the ResponseWriter of a list or a watch under [Limited]. It knows how long a
// write has waited for the client.
type limitedRequest struct {
	http.ResponseWriter
	name         string
	cancel       context.CancelFunc
	disconnected atomic.Bool

	mu           sync.Mutex
	writingSince time.Time // zero between writes
}

func (r *limitedRequest) setWriting(since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writingSince = since
}

func (r *limitedRequest) waited() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writingSince.IsZero() {
		return 0
	}
	return time.Since(r.writingSince)
}

// disconnect ends the request, and the write that it is in.
func (r *limitedRequest) disconnect() {
	r.disconnected.Store(true)
	r.cancel()
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Unix(1, 0)) // It fails only if the client has gone.
}

func (r *limitedRequest) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *limitedRequest) Write(p []byte) (int, error) {
	r.setWriting(time.Now())
	defer r.setWriting(time.Time{})
	return r.ResponseWriter.Write(p)
}

func (r *limitedRequest) FlushError() error {
	r.setWriting(time.Now())
	defer r.setWriting(time.Time{})
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *limitedRequest) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(r.ResponseWriter).Hijack()
	return limitedConn{conn, r}, buffers, err
}

// limitedConn is the connection of a WebSocket.
type limitedConn struct {
	net.Conn
	request *limitedRequest
}

func (c limitedConn) Write(p []byte) (int, error) {
	c.request.setWriting(time.Now())
	defer c.request.setWriting(time.Time{})
	return c.Conn.Write(p)
}
