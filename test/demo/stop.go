package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// untilStopped returns a context that ends when the user stops the program, or when
// a write to out fails, so that each way of ending goes through the clean-up.
func untilStopped(stdout io.Writer) (_ context.Context, out io.Writer, release func()) {
	// SIGPIPE is no reason to stop: a write to any dead socket raises it. But unless it
	// is asked for, it kills the process at a write to standard output.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, cancellingWriter{stdout, cancel}, release
}

// A cancellingWriter cancels a context with the error of a failed write.
type cancellingWriter struct {
	to     io.Writer
	cancel context.CancelCauseFunc
}

func (w cancellingWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	if err != nil {
		w.cancel(err)
	}
	return n, err
}
