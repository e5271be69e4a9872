// Package child runs a program against a local proxy. It owns the program's
// kubeconfig and environment, its signals and exit status, and the end of every
// process that it starts.
package child

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// Command describes a program to run.
type Command struct {
	Args       []string // the program, then its arguments
	Kubeconfig []byte   // what KUBECONFIG names while it runs
	Env        []string // beside this process's own

	// These are handed over, not copied through, so that a terminal stays one.
	// Nil means the null device.
	Stdin, Stdout, Stderr *os.File

	// Grace is the time between asking processes to end and killing them.
	Grace time.Duration
}

// The statuses that a shell gives.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignal    = 128 // plus the signal's number
)

// StartError says that a program could not be run.
type StartError struct {
	Status int // 127 if it was not found, and otherwise 126
	Err    error
}

func (e *StartError) Error() string { return "cannot run the command: " + e.Err.Error() }
func (e *StartError) Unwrap() error { return e.Err }

// Process is one run of a [Command], with all that it has started.
type Process struct {
	cmd  *exec.Cmd
	tree *processTree
	end  func()
	done chan struct{}
}

// Start runs the command. When it ends, so does whatever it has left running, and
// its kubeconfig is removed.
func (c Command) Start() (*Process, error) {
	dir, err := os.MkdirTemp("", "steadywatch-")
	if err != nil {
		return nil, fmt.Errorf("write the command's kubeconfig: %w", err)
	}
	// TMPDIR may be relative, and the command may change its directory.
	kubeconfig, err := filepath.Abs(filepath.Join(dir, "kubeconfig"))
	if err == nil {
		err = os.WriteFile(kubeconfig, c.Kubeconfig, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("write the command's kubeconfig: %w", errors.Join(err, os.RemoveAll(dir)))
	}

	// The name is the random part, so that a nested run keeps the markers of the outer ones.
	marker := "STEADYWATCH_RUN_" + rand.Text() + "=1"
	cmd := exec.Command(c.Args[0], c.Args[1:]...) //nolint:noctx // Stop ends it, with a grace period.
	cmd.Env = append(environment(append(os.Environ(), c.Env...), kubeconfig), marker)
	c.connect(cmd)
	p := &Process{cmd: cmd, tree: newProcessTree(cmd, marker), done: make(chan struct{})}
	p.end = sync.OnceFunc(func() { p.tree.end(c.Grace) })

	started := make(chan error)
	go func() {
		// Linux ties a child's life to the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err != nil {
			return
		}
		_ = cmd.Wait() // The status is in ProcessState.
		p.end()
		_ = os.RemoveAll(dir) // The command may have removed it, or made that impossible.
		close(p.done)
	}()
	if err := <-started; err != nil {
		_ = os.RemoveAll(dir) // The other error matters more.
		return nil, c.startError(err)
	}
	return p, nil
}

// connect keeps a nil file from becoming an interface that is not nil.
func (c Command) connect(cmd *exec.Cmd) {
	if c.Stdin != nil {
		cmd.Stdin = c.Stdin
	}
	if c.Stdout != nil {
		cmd.Stdout = c.Stdout
	}
	if c.Stderr != nil {
		cmd.Stderr = c.Stderr
	}
}

func (c Command) startError(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) || c.Args[0] == "" {
		return &StartError{statusNotFound, err}
	}
	return &StartError{statusCannotRun, err}
}

// Done is closed when the command and all that it started have ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for [Process.Done], and returns the exit status as a shell would.
func (p *Process) Wait() int {
	<-p.done
	if p.cmd.ProcessState == nil {
		return statusCannotRun
	}
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return statusSignal + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop asks the command and all that it started to end, kills those that have not
// after the grace period, and waits for [Process.Done].
func (p *Process) Stop() {
	p.end()
	<-p.done
}

// Forward passes on a signal that this process received, unless the terminal has
// sent it to the command too.
func (p *Process) Forward(s os.Signal) {
	if !p.tree.alreadyReceived(s) {
		_ = p.cmd.Process.Signal(s) // It fails only if the command has ended.
	}
}
