package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// window is how far a writer may run ahead of its reader.
const window = 1 << 20

// A buffer is one direction of a connection.
type buffer struct {
	mu             sync.Mutex
	changed        sync.Cond
	data           bytes.Buffer
	reader, writer end
}

// An end is the state of a buffer's reader or writer.
type end struct {
	err      error // once set, the answer to every call that would have to wait
	deadline time.Time
	timer    *time.Timer
}

func (e *end) late() bool { return !e.deadline.IsZero() && !time.Now().Before(e.deadline) }

func newBuffer() *buffer {
	b := new(buffer)
	b.changed.L = &b.mu
	return b
}

func (b *buffer) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.changed.Broadcast()
}

func (b *buffer) setDeadline(e *end, t time.Time) {
	b.update(func() {
		if e.timer != nil {
			e.timer.Stop()
		}
		e.deadline = t
		if wait := time.Until(t); wait > 0 {
			e.timer = time.AfterFunc(wait, func() { b.update(func() {}) })
		}
	})
}

type conn struct {
	in, out *buffer
	abrupt  atomic.Bool
	once    sync.Once
}

func (c *conn) Read(p []byte) (int, error) {
	b := c.in
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		switch {
		case b.reader.late():
			return 0, opError("read", os.ErrDeadlineExceeded)
		case b.data.Len() > 0:
			b.changed.Broadcast()
			return b.data.Read(p)
		case b.reader.err != nil:
			return 0, b.reader.err
		}
		b.changed.Wait()
	}
}

func (c *conn) Write(p []byte) (int, error) {
	b := c.out
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		switch {
		case b.writer.err != nil:
			return 0, b.writer.err
		case b.writer.late():
			return 0, opError("write", os.ErrDeadlineExceeded)
		case b.data.Len() < window:
			b.changed.Broadcast()
			return b.data.Write(p)
		}
		b.changed.Wait()
	}
}

// SetLinger with 0 makes Close reset the connection, as on a [net.TCPConn].
func (c *conn) SetLinger(seconds int) error {
	c.abrupt.Store(seconds == 0)
	return nil
}

func (c *conn) Close() error {
	c.once.Do(func() {
		read, write := io.EOF, opError("write", syscall.EPIPE)
		if c.abrupt.Load() {
			read, write = opError("read", syscall.ECONNRESET), opError("write", syscall.ECONNRESET)
		}
		// Writing stops first, or a reader that wakes could still send a TLS close_notify.
		c.out.update(func() { c.out.reader.err, c.out.writer.err = read, net.ErrClosed })
		c.in.update(func() {
			c.in.data.Reset()
			c.in.reader.err, c.in.writer.err = net.ErrClosed, write
		})
	})
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.out.setDeadline(&c.out.writer, t)
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return address{} }
func (c *conn) RemoteAddr() net.Addr { return address{} }
