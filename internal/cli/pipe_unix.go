//go:build unix

package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// readerLeaves waits until nobody reads from the pipe f any more, which a quiet
// watch would otherwise learn only at its next write. It returns false when ctx
// ends first, and at once if f is no pipe or cannot be watched.
func readerLeaves(ctx context.Context, f *os.File) bool {
	if info, err := f.Stat(); err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return false
	}
	// poll cannot wait for a context, but it can for a second pipe to close.
	ended, end, err := os.Pipe()
	if err != nil {
		return false
	}
	defer ended.Close()
	context.AfterFunc(ctx, func() { _ = end.Close() })

	fds := []unix.PollFd{
		{Fd: int32(f.Fd()), Events: unix.POLLHUP},
		{Fd: int32(ended.Fd()), Events: unix.POLLIN},
	}
	for {
		if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
			return err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
		}
	}
}
