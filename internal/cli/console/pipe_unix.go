//go:build unix

package console

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// WaitForClose waits until nobody reads from the pipe f any more, which a quiet
// watch would otherwise learn only at its next write. It returns false when ctx
// ends first, and at once if f is no pipe or cannot be watched.
func WaitForClose(ctx context.Context, f *os.File) bool {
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

// wasClosed reports whether the process began without the standard file f. The Go
// runtime has then opened the null device in its place, for reading and writing,
// where a shell opens it for writing alone.
//
// Some parents open it both ways too, as daemon(3) does. That shows only if they
// give one open file for several standard files.
func wasClosed(f *os.File, others ...*os.File) bool {
	if !isNull(f, unix.O_RDWR) {
		return false
	}
	// Appending means nothing to the null device, and shows on each descriptor of the same open file.
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_APPEND) // If it fails, none seems to be shared.
	return !slices.ContainsFunc(others, func(other *os.File) bool { return isNull(other, unix.O_RDWR|unix.O_APPEND) })
}

// isNull reports whether f is the null device, opened in this mode.
func isNull(f *os.File, mode int) bool {
	info, statErr := f.Stat()
	null, nullErr := os.Stat(os.DevNull)
	flags, flagsErr := unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	return errors.Join(statErr, nullErr, flagsErr) == nil && os.SameFile(info, null) && flags&(unix.O_ACCMODE|unix.O_APPEND) == mode
}
