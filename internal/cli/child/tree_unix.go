//go:build unix

package child

import (
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var forwarded = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH,
}

const (
	pollInterval = 50 * time.Millisecond

	// killWait bounds the wait for a process that cannot die, as on a lost disk,
	// or that belongs to another user.
	killWait = 5 * time.Second
)

// A processTree is a command and all that it has started.
//
// At a terminal the command stays in this process's group, since only then do
// Ctrl-Z, fg and a pager further down the pipe work as usual. Elsewhere it leads a
// group of its own, so that a signal to ours reaches it once.
type processTree struct {
	cmd      *exec.Cmd
	marker   string // an entry of the environment, which orphans keep
	ownGroup bool
	known    map[identity]bool
}

// identity tells a process from a later one with its number.
type identity struct {
	pid       int
	startTime string
}

// processInfo is a live process, in any process tree.
type processInfo struct {
	identity
	parent, group int
	marked        bool
}

func newProcessTree(cmd *exec.Cmd, marker string) *processTree {
	_, atTerminal := foregroundGroup()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !atTerminal}
	dieWithParent(cmd.SysProcAttr)
	return &processTree{cmd: cmd, marker: marker, ownGroup: !atTerminal, known: map[identity]bool{}}
}

// foregroundGroup returns the group that the keyboard's signals go to, if a
// standard file is this process's terminal.
func foregroundGroup() (group int, ok bool) {
	for fd := range 3 {
		if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil {
			return group, true
		}
	}
	return 0, false
}

// alreadyReceived reports whether s is the terminal's, which sends it to a whole group. Go
// does not say who sent a signal, so this checks whether the terminal could have.
func (t *processTree) alreadyReceived(s os.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT && s != syscall.SIGWINCH {
		return false
	}
	foreground, atTerminal := foregroundGroup()
	group, err := unix.Getpgid(t.cmd.Process.Pid)
	return atTerminal && err == nil && group == foreground
}

// end returns when all its processes have ended. One that starts during their cleanup
// gets no signal until the grace period is over.
func (t *processTree) end(grace time.Duration) {
	alive := t.alive()
	t.signal(alive, syscall.SIGTERM)
	t.signal(alive, syscall.SIGCONT) // one that is stopped could not handle SIGTERM
	for began := time.Now(); len(alive) > 0 && time.Since(began) < grace+killWait; alive = t.alive() {
		if time.Since(began) >= grace {
			t.signal(alive, syscall.SIGKILL)
		}
		time.Sleep(pollInterval)
	}
}

func (t *processTree) signal(pids []int, s syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, s) // It may have ended since.
	}
}

// alive returns what to signal. It remembers the processes that it has seen, since
// a process gets a new parent when its own ends.
func (t *processTree) alive() (pids []int) {
	leader := t.cmd.Process.Pid
	running := t.cmd.Process.Signal(syscall.Signal(0)) == nil
	all, err := processes(t.marker)
	if err != nil {
		switch {
		case t.ownGroup && syscall.Kill(-leader, 0) == nil:
			return []int{-leader}
		case running:
			return []int{leader}
		}
		return nil
	}

	children := map[int][]processInfo{}
	var found []processInfo
	for _, m := range all {
		if t.known[m.identity] || m.marked || running && m.pid == leader || t.ownGroup && m.group == leader {
			found = append(found, m)
		} else {
			children[m.parent] = append(children[m.parent], m)
		}
	}
	for i := 0; i < len(found); i++ {
		m := found[i]
		found = append(found, children[m.pid]...)
		t.known[m.identity], pids = true, append(pids, m.pid)
	}
	return pids
}
