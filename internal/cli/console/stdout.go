package console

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

// BeforeCommit returns what to call before each commit, so that the state saves
// only what standard output has really taken. That is nil if nothing is needed.
func (c *Console) BeforeCommit() (func() error, error) {
	switch stdout := c.StdoutFile; {
	case isRegular(stdout):
		return func() error { return syncOutput(stdout) }, nil
	case wasClosed(stdout, os.Stdin, os.Stderr):
		return nil, errNoStdout
	}
	return nil, nil
}

// syncOutput makes sure that a power cut cannot keep a commit and lose its lines.
// Also, a network file system may not say any sooner that it is full.
func syncOutput(f *os.File) error {
	err := f.Sync()
	if err == nil || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	// A second try would succeed, though the lines are gone.
	return steadywatch.Abort(fmt.Errorf("cannot print the events: %w", err))
}
