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
	pollEvery = 50 * time.Millisecond

	// killWait bounds the wait for a process that cannot die, as on a lost disk,
	// or that belongs to another user.
	killWait = 5 * time.Second
)

// A family is a command and all that it has started.
//
// At a terminal the command stays in this process's group, since only then do
// Ctrl-Z, fg and a pager further down the pipe work as ever. Elsewhere it leads a
// group of its own, so that a signal to ours reaches it once.
type family struct {
	cmd      *exec.Cmd
	mark     string // an entry of the environment, which orphans keep
	ownGroup bool
	known    map[identity]bool
}

// identity tells a process from a later one with its number.
type identity struct {
	pid   int
	birth string
}

// member is a live process, of any family.
type member struct {
	identity
	parent, group int
	marked        bool
}

func newFamily(cmd *exec.Cmd, mark string) *family {
	_, atTerminal := foregroundGroup()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !atTerminal}
	dieWithParent(cmd.SysProcAttr)
	return &family{cmd: cmd, mark: mark, ownGroup: !atTerminal, known: map[identity]bool{}}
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

// hasHad reports whether s is the terminal's, which sends it to a whole group. Go
// does not say who sent a signal, so this goes by who could have.
func (f *family) hasHad(s os.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT && s != syscall.SIGWINCH {
		return false
	}
	foreground, atTerminal := foregroundGroup()
	group, err := unix.Getpgid(f.cmd.Process.Pid)
	return atTerminal && err == nil && group == foreground
}

// end returns when the family is gone. What a member starts while it cleans up is
// left in peace until the grace is over.
func (f *family) end(grace time.Duration) {
	alive := f.alive()
	f.signal(alive, syscall.SIGTERM)
	f.signal(alive, syscall.SIGCONT) // one that is stopped could not obey
	for began := time.Now(); len(alive) > 0 && time.Since(began) < grace+killWait; alive = f.alive() {
		if time.Since(began) >= grace {
			f.signal(alive, syscall.SIGKILL)
		}
		time.Sleep(pollEvery)
	}
}

func (f *family) signal(pids []int, s syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, s) // It may have ended since.
	}
}

// alive returns what to signal. It remembers whom it has seen, since a process
// loses its descent when its parent ends.
func (f *family) alive() (pids []int) {
	leader := f.cmd.Process.Pid
	running := f.cmd.Process.Signal(syscall.Signal(0)) == nil
	all, err := processes(f.mark)
	if err != nil {
		switch {
		case f.ownGroup && syscall.Kill(-leader, 0) == nil:
			return []int{-leader}
		case running:
			return []int{leader}
		}
		return nil
	}

	children := map[int][]member{}
	var found []member
	for _, m := range all {
		if f.known[m.identity] || m.marked || running && m.pid == leader || f.ownGroup && m.group == leader {
			found = append(found, m)
		} else {
			children[m.parent] = append(children[m.parent], m)
		}
	}
	for i := 0; i < len(found); i++ {
		m := found[i]
		found = append(found, children[m.pid]...)
		f.known[m.identity], pids = true, append(pids, m.pid)
	}
	return pids
}
