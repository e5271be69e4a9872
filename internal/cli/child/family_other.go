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

// A family is a command and the processes under it.
type family struct{ cmd *exec.Cmd }

func newFamily(cmd *exec.Cmd, _ string) *family { return &family{cmd} }

// hasHad is always true: Windows tells every process of a console.
func (*family) hasHad(os.Signal) bool { return true }

// end gives no grace, since Windows has no way to ask one console program to end.
func (f *family) end(time.Duration) {
	// Only a process that has not been waited for is sure to have its number still.
	_ = f.cmd.Process.WithHandle(func(uintptr) {
		_ = exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(f.cmd.Process.Pid)).Run() //nolint:noctx // Nothing may cancel it.
	})
	_ = f.cmd.Process.Kill() // It fails if the command has ended.
}
