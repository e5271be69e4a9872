package console

import (
	"fmt"
	"os"
	"syscall"
)

// reopenPipe returns the same pipe in non-blocking mode, or nil. Linux makes a
// new file of it, so no other process sees the mode change.
func reopenPipe(f *os.File) *os.File {
	// It fails for another user's pipe, and for one that nobody reads.
	own, _ := os.OpenFile(fmt.Sprint("/proc/self/fd/", f.Fd()), os.O_WRONLY|syscall.O_NONBLOCK, 0)
	return own
}
