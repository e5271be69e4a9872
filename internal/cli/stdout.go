package cli

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/steadywatch/steadywatch"
)

var errNoStdout = errors.New("standard output is closed, so --state would commit events that nobody got; " +
	"to discard them, redirect it with >" + os.DevNull + ", which opens that for writing alone")

func isRegular(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}

// guardOutput sees to it that the state commits only what standard output has
// really taken.
func (f *follow) guardOutput() error {
	stdout := f.console.stdoutFile
	switch {
	case f.state.dir == "" || f.delivery.sink != nil:
	case isRegular(stdout):
		f.state.beforeCommit = func() error { return syncOutput(stdout) }
	case wasClosed(stdout, os.Stdin, os.Stderr):
		return errNoStdout
	}
	return nil
}

// syncOutput keeps a power cut from sparing a commit and taking its lines. And a
// network file system may not say any sooner that it is full.
func syncOutput(f *os.File) error {
	err := f.Sync()
	if err == nil || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	// A second try would succeed, though the lines are gone.
	return steadywatch.Abort(fmt.Errorf("cannot print the events: %w", err))
}
