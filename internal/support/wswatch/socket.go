package wswatch

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/websocket"

	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// closeTimeout is how long writes may go on after the request's context has ended.
	closeTimeout = time.Second

	// drainTimeout is how long a client has to read what the kernel still holds for it.
	drainTimeout = 10 * time.Minute
)

// final marks a frame as the last of its message.
const final = 0x80

// normalClosure is a close frame with the code 1000.
var normalClosure = []byte{final | websocket.CloseFrame, 2, 1000 >> 8, 1000 & 0xff}

// A Socket is the server's side of one watch. The library does the handshake and reads from the
// client. The caller holds the bytes of the messages, so that it can write many at once, or a part of one.
//
// Accept and Decline may be called from any goroutine, and the other methods from one.
type Socket struct {
	w       http.ResponseWriter
	request *http.Request
	cancel  context.CancelFunc // of the request

	answer sync.Once
	conn   net.Conn // nil unless it was accepted
	ended  chan struct{}
	tasks  sync.WaitGroup

	unwritten atomic.Int64 // bytes of the messages that were made

	// writing is a lock for conn and this block. A wait for a mutex would stop a synctest bubble's clock.
	writing chan struct{}
	pending []byte // the newest control frame, while it waits for the end of a message
	closed  bool   // no frame may follow the close frame
}

// New takes a request that is [Valid], and sends nothing yet. It returns a copy of the request
// whose context also ends when the client closes the WebSocket or is gone. The caller must
// call Shutdown, Close or Abort.
func New(w http.ResponseWriter, r *http.Request) (*Socket, *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	r = r.WithContext(ctx)
	return &Socket{w: w, request: r, cancel: cancel, ended: make(chan struct{}), writing: make(chan struct{}, 1)}, r
}

// Accept sends the 101, unless that is done or Decline came first. If it fails, the
// request's context ends.
func (s *Socket) Accept() { s.answer.Do(s.accept) }

// Decline reports whether the request can still get a plain HTTP answer. If so, Accept does
// nothing from now on.
func (s *Socket) Decline() bool {
	s.answer.Do(func() {})
	return s.conn == nil
}

func (s *Socket) accept() {
	conn, buffers, err := http.NewResponseController(s.w).Hijack()
	if err != nil {
		s.cancel()
		return
	}
	s.conn = conn
	ctx, opened := s.request.Context(), make(chan struct{})
	open := sync.OnceFunc(func() { close(opened) })
	s.tasks.Go(func() {
		defer open()
		defer s.cancel()
		websocket.Handler(func(ws *websocket.Conn) {
			open()
			_, _ = io.Copy(io.Discard, ws) // Any end means that the client has left.
		}).ServeHTTP(libraryWriter{s.w, libraryConn{conn, s}, buffers.Reader}, s.request)
	})
	s.tasks.Go(func() {
		<-ctx.Done()
		select {
		case <-s.ended:
		case <-time.After(closeTimeout):
		}
		_ = conn.Close() // It also ends a write to a client that does not read.
	})
	<-opened
}

// Message turns b[start:], one event as a plain watch has it, into a message for Write. JSON
// is text. Protobuf is binary, and loses the length that comes before it.
func (s *Socket) Message(b []byte, start int, protobuf bool) []byte {
	kind, payload := byte(websocket.TextFrame), start
	if protobuf {
		kind, payload = websocket.BinaryFrame, start+4
	}
	// https://www.rfc-editor.org/rfc/rfc6455#section-5.2
	header := append(make([]byte, 0, 10), final|kind)
	switch size := len(b) - payload; {
	case size < 126:
		header = append(header, byte(size))
	case size <= math.MaxUint16:
		header = binary.BigEndian.AppendUint16(append(header, 126), uint16(size))
	default:
		header = binary.BigEndian.AppendUint64(append(header, 127), uint64(size))
	}
	b = slices.Replace(b, start, payload, header...)
	s.unwritten.Add(int64(len(b) - start))
	return b
}

// Write sends the next bytes of the messages, after Accept. No pong and no close frame is sent
// while bytes of a message are missing, since the client would take them for a part of it.
func (s *Socket) Write(p []byte) (int, error) {
	if s.conn == nil {
		return 0, net.ErrClosed
	}
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	n, err := s.conn.Write(p)
	if s.unwritten.Add(-int64(n)) == 0 && err == nil && s.pending != nil {
		_, err = s.conn.Write(s.pending)
		s.pending = nil
	}
	return n, err
}

func (s *Socket) writeControl(frame []byte) (int, error) {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	if s.closed {
		return len(frame), nil
	}
	s.closed = frame[0] == final|websocket.CloseFrame
	if s.unwritten.Load() > 0 {
		s.pending = slices.Clone(frame)
		return len(frame), nil
	}
	return s.conn.Write(frame)
}

// Shutdown is Close, but waits until the client closes too or the request's context ends. A slow
// client's ping would reset a closed connection, and the kernel would drop the last events.
func (s *Socket) Shutdown() {
	sent := s.sendClose()
	// A pipe has no CloseWrite, and holds nothing back. On TLS it can time out, but the close frame says enough.
	if half, ok := s.conn.(interface{ CloseWrite() error }); ok && sent && !errors.Is(half.CloseWrite(), errors.ErrUnsupported) {
		_ = backoff.Sleep(s.request.Context(), drainTimeout) // Either end will do.
	}
	s.Abort()
}

// Close ends the watch as the server does: with a close frame, and no wait for the client's.
func (s *Socket) Close() {
	s.sendClose()
	s.Abort()
}

func (s *Socket) sendClose() (sent bool) {
	if s.Decline() {
		return false
	}
	_, err := s.writeControl(normalClosure)
	return err == nil
}

// Abort closes the connection of an accepted WebSocket with no close frame, and waits for
// the Socket's goroutines.
func (s *Socket) Abort() {
	s.Decline()
	close(s.ended)
	s.cancel()
	s.tasks.Wait()
}

// libraryWriter gives the library a connection that is already hijacked.
type libraryWriter struct {
	http.ResponseWriter
	conn   libraryConn
	reader *bufio.Reader
}

func (w libraryWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	const size = 512 // more than a control frame or a usual handshake, so that each comes in one write
	return w.conn, bufio.NewReadWriter(w.reader, bufio.NewWriterSize(w.conn, size)), nil
}

// libraryConn puts what the library writes between messages, and leaves the closing to the Socket.
type libraryConn struct {
	net.Conn
	socket *Socket
}

func (c libraryConn) Write(p []byte) (int, error) { return c.socket.writeControl(p) }
func (libraryConn) Close() error                  { return nil }
