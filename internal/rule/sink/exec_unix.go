//go:build unix

package sink

import (
	"os/exec"
	"syscall"
)

// SetProcessGroup gives cmd a process group, so that a timeout ends all that it started,
// and so that Ctrl-C, which goes to the terminal's group, lets it finish.
func SetProcessGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
