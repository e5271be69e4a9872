package output

import (
	"os"

	"golang.org/x/term"
)

// ColorOn reports whether to use colour on f: it is a terminal, and the user
// has not turned colour off (https://no-color.org).
func ColorOn(f *os.File) bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && IsTerminal(f)
}

// IsTerminal reports whether f is a terminal.
func IsTerminal(f *os.File) bool {
	// f.Fd would change the file's blocking mode.
	raw, err := f.SyscallConn()
	if err != nil {
		return false
	}
	var terminal bool
	err = raw.Control(func(fd uintptr) { terminal = term.IsTerminal(int(fd)) })
	return err == nil && terminal
}

// A style is a terminal's escape sequence.
type style string

const (
	bold   style = "\x1b[1m"
	faint  style = "\x1b[2m"
	red    style = "\x1b[31m"
	green  style = "\x1b[32m"
	yellow style = "\x1b[33m"
	reset  style = "\x1b[0m"
)
