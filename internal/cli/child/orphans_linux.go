package child

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Only from an init function can main be kept on the first thread.
func init() { runtime.LockOSThread() }

// ReapOrphans returns what run returns. Meanwhile it waits for the processes that
// this one inherits, as process 1 does, so that none stays a zombie. It must be
// called from main, before any process has been started.
//
// Waiting for any child would take the statuses of those that os/exec waits for,
// and client-go's credential plugins cannot be known from here. But Linux gives
// orphans to the first thread, and any other child to the thread that started it.
// So the first thread starts nothing, and waits for its own children alone.
func ReapOrphans(run func() int) int {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	defer signal.Stop(ended)

	status := make(chan int)
	go func() { status <- run() }()
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil); pid > 0 {
			continue
		}
		select {
		case <-ended:
		case s := <-status:
			return s
		}
	}
}
