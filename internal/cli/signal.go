package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// signalError says that a command was told to stop. A closed pipe counts as
// SIGPIPE, however it was noticed.
type signalError struct{ signal syscall.Signal }

var errClosedPipe = signalError{syscall.SIGPIPE}

func (e signalError) Error() string { return "stopped by a signal: " + e.signal.String() }

func (e signalError) status() int { return statusSignal + int(e.signal) }

// cancelOnSignal returns a context that the first SIGINT or SIGTERM cancels,
// with a signalError as the cause. A second one ends the process.
func cancelOnSignal(parent context.Context) (ctx context.Context, stop func()) {
	// Unless it is asked for, SIGPIPE kills the process at a write to standard
	// output. Ignoring it would do too, but child processes would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		for s := range signals {
			cause := signalError{s.(syscall.Signal)}
			if ctx.Err() != nil {
				os.Exit(cause.status())
			}
			cancel(cause)
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
	}
}
