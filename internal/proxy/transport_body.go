package proxy

import (
	"context"
	"io"
	"sync"
)

// maxCopied is the most that is copied to spare the writer its wait.
const maxCopied = 32 << 10

// pipeBody is the body of a response in this process. With an [io.Pipe], each read would wake the
// writer, and client-go makes several for one event. Here a small write does not wait for the
// reader, and a large one is woken once.
type pipeBody struct {
	cancel context.CancelFunc // of the request

	mu      sync.Mutex
	changed sync.Cond
	unread  []byte
	copied  *[]byte // from frameBuffers, unless unread is the writer's own
	err     error   // comes after unread
}

func newPipeBody(cancel context.CancelFunc) *pipeBody {
	b := &pipeBody{cancel: cancel}
	b.changed.L = &b.mu
	return b
}

func (b *pipeBody) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.awaitReader()
	if b.err != nil {
		return 0, io.ErrClosedPipe
	}
	b.changed.Broadcast()
	if len(p) > 0 && len(p) <= maxCopied {
		b.copied = frameBuffers.Get().(*[]byte)
		b.unread = append(*b.copied, p...)
		*b.copied = b.unread[:0]
		return len(p), nil
	}
	b.unread = p
	b.awaitReader()
	if left := len(b.unread); left > 0 {
		b.unread = nil
		return len(p) - left, io.ErrClosedPipe
	}
	return len(p), nil
}

// awaitReader needs b.mu.
func (b *pipeBody) awaitReader() {
	for len(b.unread) > 0 && b.err == nil {
		b.changed.Wait()
	}
}

func (b *pipeBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.unread) == 0 && b.err == nil {
		b.changed.Wait()
	}
	if len(b.unread) == 0 {
		return 0, b.err
	}
	n := copy(p, b.unread)
	if b.unread = b.unread[n:]; len(b.unread) == 0 {
		if b.copied != nil {
			frameBuffers.Put(b.copied)
		}
		b.unread, b.copied = nil, nil
		b.changed.Broadcast()
	}
	return n, nil
}

// end makes writes fail, and gives the reader err after what has been written. Only the first counts.
func (b *pipeBody) end(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = err
		b.changed.Broadcast()
	}
}

func (b *pipeBody) Close() error {
	b.cancel()
	b.end(io.ErrClosedPipe)
	return nil
}
