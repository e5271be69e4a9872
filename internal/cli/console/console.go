// Package console owns what belongs to the whole process: standard output and
// standard error, the text form of the log, and signals.
package console

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// writeGrace is how long one write may delay a command that has been stopped.
const writeGrace = 250 * time.Millisecond

// Console is standard output and standard error.
type Console struct {
	Stdout, Stderr *Writer
	StdoutFile     *os.File // nil if it is not a file
}

// New wraps the two outputs.
func New(stdout, stderr io.Writer) *Console {
	c := &Console{Stdout: &Writer{w: stdout}, Stderr: &Writer{w: stderr}}
	if c.StdoutFile, _ = stdout.(*os.File); isRegular(c.StdoutFile) {
		c.Stdout.w = &sink.LineFile{File: c.StdoutFile}
	}
	return c
}

// A Writer can tell when it is stuck.
//
// A write to a full pipe cannot be interrupted: that takes non-blocking mode,
// which would change the file for every other process that shares it. Handing
// each write to a goroutine would add two context switches to every event. So
// writes are direct, and [Await] does not wait for one that is stuck.
type Writer struct {
	w            io.Writer
	begun, ended atomic.Uint64
	limit        atomic.Pointer[writeLimit]
}

func (w *Writer) Write(p []byte) (int, error) {
	w.begun.Add(1)
	defer w.ended.Add(1)
	if l := w.limit.Load(); l != nil {
		return l.write(w.w, p)
	}
	return w.w.Write(p)
}

// GiveUpAfter makes a write that is stuck fail once ctx has ended. It is for a
// caller that must return, and so cannot use [Await].
func (w *Writer) GiveUpAfter(ctx context.Context) {
	f, _ := w.w.(*os.File)
	if _, lines := w.w.(*sink.LineFile); lines || isRegular(f) {
		return // It has no reader to wait for.
	}
	l := &writeLimit{stopped: ctx.Done()}
	if info, err := f.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		if l.pipe = reopenPipe(f); l.pipe != nil {
			context.AfterFunc(ctx, l.limitPipe)
		}
	}
	w.limit.Store(l)
}

var errStuck = errors.New("nothing reads the output")

// A writeLimit ends a write that is stuck. It uses a pipe that takes deadlines.
// Without one, it makes each write in a goroutine, and stops waiting for that.
type writeLimit struct {
	pipe    *os.File
	stopped <-chan struct{}
	gaveUp  atomic.Bool
}

func (l *writeLimit) write(w io.Writer, p []byte) (int, error) {
	if l.gaveUp.Load() {
		return 0, errStuck
	}
	if l.pipe != nil {
		return l.writePipe(p)
	}
	var n int
	done, own := make(chan error, 1), bytes.Clone(p)
	go func() {
		var err error
		n, err = w.Write(own)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-l.stopped:
	}
	select {
	case err := <-done:
		return n, err
	case <-time.After(writeGrace):
		l.gaveUp.Store(true)
		return 0, errStuck
	}
}

func (l *writeLimit) limitPipe() {
	_ = l.pipe.SetWriteDeadline(time.Now().Add(writeGrace)) // Every non-blocking pipe takes one.
}

func (l *writeLimit) writePipe(p []byte) (int, error) {
	select {
	case <-l.stopped:
		l.limitPipe()
	default:
	}
	n, err := l.pipe.Write(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		l.gaveUp.Store(true)
		return n, errStuck
	}
	return n, err
}

// Await returns what run returns. Once ctx has ended, it gives run all the time
// that it needs, unless a write to one of the writers is stuck: then it returns
// the cause of ctx, and the caller must let the process end.
func Await(ctx context.Context, run func() error, writers ...*Writer) error {
	result := make(chan error, 1)
	go func() { result <- run() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	begun := make([]uint64, len(writers))
	for {
		for i, w := range writers {
			if w.ended.Load() < begun[i] {
				return context.Cause(ctx)
			}
			begun[i] = w.begun.Load()
		}
		select {
		case err := <-result:
			return err
		case <-time.After(writeGrace):
		}
	}
}
