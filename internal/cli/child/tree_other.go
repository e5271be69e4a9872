//go:build !unix

package child

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

var forwarded = []os.Signal{os.Interrupt, syscall.SIGTERM}

// A processTree is a command and the processes under it.
type processTree struct{ cmd *exec.Cmd }

func newProcessTree(cmd *exec.Cmd, _ string) *processTree { return &processTree{cmd} }

// alreadyReceived is always true: Windows tells every process of a console.
func (*processTree) alreadyReceived(os.Signal) bool { return true }

// end gives no grace period, since Windows has no way to ask one console program to end.
func (t *processTree) end(time.Duration) {
	// Only a process that has not been waited for is sure to have its number still.
	_ = t.cmd.Process.WithHandle(func(uintptr) {
		_ = exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(t.cmd.Process.Pid)).Run() //nolint:noctx // Nothing may cancel it.
	})
	_ = t.cmd.Process.Kill() // It fails if the command has ended.
}
