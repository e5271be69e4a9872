package proxy

import (
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// flushSize bounds the frames that wait for a flush.
const flushSize = 64 << 10

// frameBuffers lets a watch have no buffer while it is quiet.
var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

// frames writes a watch to a client. Frames that arrived together leave together,
// and none waits for a later one: the stream flushes before it reads.
type frames struct {
	w      http.ResponseWriter
	socket *wswatch.Socket // nil for a plain watch
	opened bool            // the client has its 200, or its 101
	format wire.Format
	buffer []byte
	err    error // the first

	borrowed *[]byte // from frameBuffers, for buffer

	columnsDue bool // a Table's definitions go with its first row, and when they change
}

// open sends the 200, unless that is done.
func (f *frames) open(upstream http.Header, format wire.Format) {
	if f.opened {
		return
	}
	f.opened, f.format, f.columnsDue = true, format, true
	if f.socket != nil {
		f.socket.Accept()
		return
	}
	copyHeader(f.w.Header(), upstream)
	f.w.Header().Set("Content-Type", wire.WatchContentType(format))
	f.w.WriteHeader(http.StatusOK)
	f.err = http.NewResponseController(f.w).Flush()
}

// canRefuse reports whether the client can still get a refusal as an HTTP status.
func (f *frames) canRefuse() bool { return !f.opened && (f.socket == nil || f.socket.Decline()) }

// add takes the buffer with one more frame.
func (f *frames) add(buffer []byte) {
	if f.socket != nil {
		buffer = f.socket.Message(buffer, len(f.buffer), f.format == wire.Protobuf)
	}
	f.buffer = buffer
}

func (f *frames) event(event kwatch.EventType, snap *snapshot, version ledger.Version, body []byte) error {
	if f.buffer == nil {
		f.borrowed = frameBuffers.Get().(*[]byte)
		f.buffer = *f.borrowed
	}
	if snap.columns == nil {
		f.add(wire.AppendEvent(f.buffer, event, snap.typ, body))
	} else {
		var columns []byte
		if f.columnsDue {
			columns, f.columnsDue = snap.columns, false
		}
		f.add(wire.AppendRow(f.buffer, event, snap.typ, version.String(), columns, body))
	}
	if len(f.buffer) >= flushSize {
		f.flush()
	}
	return f.err
}

func (f *frames) bookmark(snap *snapshot, version ledger.Version, initialEnd bool) {
	f.add(wire.AppendBookmark(f.buffer, f.format, snap.typ, version.String(), initialEnd))
}

func (f *frames) fail(status metav1.Status) {
	f.open(nil, f.format)
	f.add(wire.AppendError(f.buffer, f.format, status))
	f.flush()
}

func (f *frames) flush() {
	if len(f.buffer) == 0 {
		return
	}
	if f.err == nil {
		f.err = f.write()
	}
	if f.borrowed != nil && cap(f.buffer) <= 4*flushSize {
		*f.borrowed = f.buffer[:0]
		frameBuffers.Put(f.borrowed)
	}
	f.buffer, f.borrowed = nil, nil
}

func (f *frames) write() error {
	if f.socket != nil {
		_, err := f.socket.Write(f.buffer)
		return err
	}
	if _, err := f.w.Write(f.buffer); err != nil {
		return err
	}
	return http.NewResponseController(f.w).Flush()
}
