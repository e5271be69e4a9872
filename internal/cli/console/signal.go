package console

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// SignalError says that a command was told to stop.
type SignalError struct{ Signal syscall.Signal }

func (e SignalError) Error() string { return "stopped by a signal: " + e.Signal.String() }

// Status is the exit status, as a shell reports it.
func (e SignalError) Status() int { return 128 + int(e.Signal) }

// CancelOnSignal returns a context that the first SIGINT or SIGTERM cancels,
// with a SignalError as the cause. A second one ends the process.
func CancelOnSignal(parent context.Context) (ctx context.Context, stop func()) {
	// Unless it is asked for, SIGPIPE kills the process at a write to standard
	// output. Ignoring it would do too, but child processes would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(parent)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		for s := range signals {
			cause := SignalError{s.(syscall.Signal)}
			if ctx.Err() != nil {
				os.Exit(cause.Status())
			}
			cancel(cause)
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
	}
}
