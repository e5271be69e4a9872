package cli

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

// writeGrace is how long one write may hold up a command that has been stopped.
const writeGrace = 250 * time.Millisecond

// console is standard output and standard error.
type console struct {
	stdout, stderr outlet
	stdoutFile     *os.File
}

func newConsole(stdout, stderr *os.File) *console {
	c := &console{stdout: outlet{w: stdout}, stderr: outlet{w: stderr}, stdoutFile: stdout}
	if isRegular(stdout) {
		c.stdout.w = &sink.LineFile{File: stdout}
	}
	return c
}

// An outlet is a writer that can tell when it is stuck.
//
// A write to a full pipe cannot be interrupted: that takes non-blocking mode,
// which would change the file for every other process that shares it. Handing
// each write to a goroutine would add two context switches to every event. So
// writes are direct, and await walks away from one that is stuck.
type outlet struct {
	w            io.Writer
	begun, ended atomic.Uint64
	relay        atomic.Pointer[relay]
}

func (o *outlet) Write(p []byte) (int, error) {
	o.begun.Add(1)
	defer o.ended.Add(1)
	if r := o.relay.Load(); r != nil {
		return r.write(o.w, p)
	}
	return o.w.Write(p)
}

// giveUpAfter makes a write that is stuck fail once ctx has ended. It is for a
// caller that cannot walk away, and pays for the hand-over only where it must.
func (o *outlet) giveUpAfter(ctx context.Context) {
	if _, regular := o.w.(*sink.LineFile); regular {
		return
	}
	r := &relay{stopped: ctx.Done()}
	if f, ok := o.w.(*os.File); ok {
		switch info, err := f.Stat(); {
		case err != nil:
		case info.Mode().IsRegular():
			return // It has no reader to wait for.
		case info.Mode()&fs.ModeNamedPipe != 0:
			if r.pipe = reopenPipe(f); r.pipe != nil {
				context.AfterFunc(ctx, r.limitPipe)
			}
		}
	}
	o.relay.Store(r)
}

var errStuck = errors.New("nothing reads the output")

// A relay writes to a pipe that takes deadlines or, for want of one, makes each
// write in a goroutine, which it can leave behind.
type relay struct {
	pipe    *os.File
	stopped <-chan struct{}
	gaveUp  atomic.Bool
}

func (r *relay) write(w io.Writer, p []byte) (int, error) {
	if r.gaveUp.Load() {
		return 0, errStuck
	}
	if r.pipe != nil {
		return r.writePipe(p)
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
	case <-r.stopped:
	}
	select {
	case err := <-done:
		return n, err
	case <-time.After(writeGrace):
		r.gaveUp.Store(true)
		return 0, errStuck
	}
}

func (r *relay) limitPipe() {
	_ = r.pipe.SetWriteDeadline(time.Now().Add(writeGrace)) // Every non-blocking pipe takes one.
}

func (r *relay) writePipe(p []byte) (int, error) {
	select {
	case <-r.stopped:
		r.limitPipe()
	default:
	}
	n, err := r.pipe.Write(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		r.gaveUp.Store(true)
		return n, errStuck
	}
	return n, err
}

// await returns what run returns. Once ctx has ended, it gives run all the time
// that it needs, unless a write to one of the outlets is stuck: then it returns
// the cause of ctx, and the caller must let the process end.
func await(ctx context.Context, run func() error, outlets ...*outlet) error {
	result := make(chan error, 1)
	go func() { result <- run() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	begun := make([]uint64, len(outlets))
	for {
		for i, o := range outlets {
			if o.ended.Load() < begun[i] {
				return context.Cause(ctx)
			}
			begun[i] = o.begun.Load()
		}
		select {
		case err := <-result:
			return err
		case <-time.After(writeGrace):
		}
	}
}
