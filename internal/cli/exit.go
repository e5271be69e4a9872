package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/steadywatch/steadywatch/internal/cli/child"
	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/support/escape"
)

const (
	statusOK      = 0
	statusFailure = 1
	statusUsage   = 2
)

// usageError is a mistake in the command line itself.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// statusError is an exit status that needs no message, such as another program's.
type statusError int

func (e statusError) Error() string { return fmt.Sprint("exit status ", int(e)) }

// exit reports a command's error, and returns its status.
func (a *app) exit(ctx context.Context, cmd *cobra.Command, err error) int {
	if err == nil {
		return statusOK
	}
	if status, ok := errors.AsType[statusError](err); ok {
		return int(status)
	}
	if errors.Is(err, rule.ErrClosedPipe) { // however it was noticed
		err = console.SignalError{Signal: syscall.SIGPIPE}
	}
	if stop, ok := errors.AsType[console.SignalError](err); ok {
		return stop.Status()
	}

	// The command is over, so a reader that has stopped cannot keep it alive.
	over, cancel := context.WithCancel(ctx)
	cancel()
	status := statusFailure
	say := func() error { a.log.Error(err.Error()); return nil }
	if failure, ok := errors.AsType[*child.StartError](err); ok {
		status = failure.Status
	} else if errors.Is(err, drill.ErrNoWatch) || errors.Is(err, drill.ErrProbeFails) {
		status = statusNotTried
	} else if errors.As(err, new(usageError)) || errors.As(err, new(rule.SecretValuesError)) {
		status = statusUsage
		say = func() error {
			cmd.PrintErrf("error: %s\nSee '%s --help'.\n", escapeUsage(err), cmd.CommandPath())
			return nil
		}
	}
	_ = console.Await(over, say, a.console.Stderr) // there is nowhere left to report it
	return status
}

// escapeUsage escapes control characters, except the line breaks with which an expression's error shows
// its source.
func escapeUsage(err error) string {
	const sourceLine = "\n | "
	lines := strings.Split(err.Error(), sourceLine)
	for i, line := range lines {
		lines[i] = escape.Control(line)
	}
	return strings.Join(lines, sourceLine)
}
