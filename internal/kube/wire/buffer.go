package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"weak"
)

const (
	leastBuffer = 4 << 10
	// A busy stream's buffer grows to this, so that one read brings many frames.
	// A quiet one's stays small: there may be thousands of them.
	busyBuffer = 256 << 10
	// A stream that waits for its next event keeps no more than this.
	quietBuffer = 16 << 10
)

// busyLimit is set by [LimitBuffers].
var busyLimit = busyBuffer

// LimitBuffers lowers the size of a busy stream's buffer, for the whole process. No stream may be running.
func LimitBuffers(size int64) { busyLimit = int(min(max(size, 2*quietBuffer), busyBuffer)) }

// buffer returns parts of a stream's bytes without copying them.
type buffer struct {
	r          io.Reader
	data       []byte
	start, end int   // the unread part of data
	offset     int64 // of start, in the stream
	ended      bool  // cleanly
	filled     bool  // the last read had more to give than there was room for

	// A buffer that has grown beyond quietBuffer keeps the small one, and the other way round.
	small []byte
	large weak.Pointer[[]byte]
}

// take returns the next n bytes, or io.EOF if the stream ends before the first.
func (b *buffer) take(n int) ([]byte, error) {
	for b.end-b.start < n {
		if err := b.fill(n); err != nil {
			if b.end > b.start {
				return nil, unexpected(err)
			}
			return nil, err
		}
	}
	run := b.data[b.start : b.start+n : b.start+n]
	b.skip(n)
	return run, nil
}

func (b *buffer) unread() []byte { return b.data[b.start:b.end] }

func (b *buffer) skip(n int) {
	b.start += n
	b.offset += int64(n)
}

// fill reads once. The buffer grows with the bytes that came, never with the
// length that a frame claims.
func (b *buffer) fill(want int) error {
	unread := b.unread()
	if len(unread) == len(b.data) || b.filled && len(b.data) < max(busyLimit, want) {
		b.grow()
		b.start, b.end = 0, copy(b.data, unread)
	} else if b.start > 0 {
		b.start, b.end = 0, copy(b.data, unread)
	}

	n, err := io.ReadAtLeast(b.r, b.data[b.end:], 1)
	b.end += n
	b.filled, b.ended = b.end == len(b.data), errors.Is(err, io.EOF)
	return err
}

func (b *buffer) grow() {
	if len(b.data) == quietBuffer {
		b.small = b.data
		if large := b.large.Value(); large != nil {
			b.data = *large
			return
		}
	}
	b.data = make([]byte, max(leastBuffer, 2*len(b.data)))
}

// shrink leaves a large buffer to the garbage collector if the stream has caught up, and reports
// whether it has. One byte may be unread: the line break after an event.
func (b *buffer) shrink() bool {
	if len(b.data) <= quietBuffer || b.filled || b.end-b.start > 1 {
		return false
	}
	b.large = weak.Make(new(b.data))
	b.data, b.start, b.end = b.small, 0, copy(b.small, b.unread())
	return true
}

func (b *buffer) varint() (uint64, error) {
	var v uint64
	for i := range binary.MaxVarintLen64 {
		c, err := b.take(1)
		if err != nil {
			if i > 0 && errors.Is(err, io.EOF) {
				return 0, io.ErrUnexpectedEOF
			}
			return 0, err
		}
		if i == binary.MaxVarintLen64-1 && c[0] > 1 {
			break
		}
		v |= uint64(c[0]&0x7f) << (7 * i)
		if c[0] < 0x80 {
			return v, nil
		}
	}
	return 0, errProto
}

// frame returns the next n bytes, where the stream itself gave n.
func (b *buffer) frame(n uint64) ([]byte, error) {
	if n > MaxFrame {
		return nil, ErrTooLarge
	}
	run, err := b.take(int(n))
	return run, unexpected(err)
}
