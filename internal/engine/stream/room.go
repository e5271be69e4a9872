package stream

import (
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// ReadAheadLimit is how many bytes all the streams of a process together may read ahead.
	ReadAheadLimit = 64 << 20

	// A stream may hold shareOfFree times the bytes that are still free. So one stream alone
	// gets three quarters of the limit, and streams that want more move towards equal shares.
	shareOfFree = 3

	// The memory that is counted beside the bytes themselves.
	chunkOverhead, responseOverhead = 96, 4 << 10

	// listWait is how long a list's response may wait for room in all. It holds a seat in the
	// server's flow control, and the server cuts a page after a minute.
	// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/server/config.go#L444
	listWait = 10 * time.Second
)

// readAheadBytes is how much of [ReadAheadLimit] is in use.
var readAheadBytes atomic.Int64

// readAheadLimit is set by [LimitReadAhead].
var readAheadLimit = ReadAheadLimit

// LimitReadAhead lowers the limit for the whole process. No stream may be running.
func LimitReadAhead(size int64) { readAheadLimit = int(min(size, ReadAheadLimit)) }

// errNoRoom ends the response of a list that does not fit into [ReadAheadLimit].
var errNoRoom = fmt.Errorf("no room to read the list ahead: %w", errInterrupted)

// hasRoom reports whether the stream may hold size more bytes. It needs a.mu.
func (a *readAhead) hasRoom(size int) bool {
	free := readAheadLimit - int(readAheadBytes.Load()) - size
	room := a.held+size <= shareOfFree*free
	a.full = a.full || !room
	return room
}

// hold counts bytes towards the limit, or frees them. It needs a.mu.
func (a *readAhead) hold(size int) {
	a.held += size
	a.full = a.full && a.held > 0
	readAheadBytes.Add(int64(size))
}
