package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// Killed is the exit status of a process that a signal has ended.
const Killed = -1

// A Process is one run of a program. It ends with the test at the latest, and
// shows what it wrote if the test has failed.
type Process struct {
	// Cmd may be adjusted before [Process.Start].
	Cmd *exec.Cmd
	// Stdout and Stderr are the transcripts, unless Cmd sends its output elsewhere.
	Stdout, Stderr *testkit.Log
	// Home is a new folder: the program's HOME and TMPDIR.
	Home string

	tb      testing.TB
	running *controlplane.Process
}

// Command prepares a run. Of this process's environment it passes on PATH alone,
// so that the program can find no cluster but the one that the test names.
func Command(tb testing.TB, program string, args ...string) *Process {
	tb.Helper()
	p := &Process{Cmd: exec.CommandContext(tb.Context(), program, args...), Stdout: new(testkit.Log), Stderr: new(testkit.Log), Home: tb.TempDir(), tb: tb}
	p.Cmd.Stdout, p.Cmd.Stderr = p.Stdout, p.Stderr
	p.Cmd.WaitDelay = 10 * time.Second // An orphan may hold the pipes open.
	return p.Env("PATH="+os.Getenv("PATH"), "HOME="+p.Home, "TMPDIR="+p.Home)
}

// Kubeconfig saves cfg for a program, and returns the file's path.
func Kubeconfig(tb testing.TB, cfg *rest.Config) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	Must(tb, controlplane.WriteKubeconfig(path, cfg))
	return path
}

// Env adds variables, each NAME=VALUE. The last value of a name counts.
func (p *Process) Env(variables ...string) *Process {
	p.Cmd.Env = append(p.Cmd.Env, variables...)
	return p
}

// In sets the working directory.
func (p *Process) In(dir string) *Process {
	p.Cmd.Dir = dir
	return p
}

// TerminateFirst makes the end of the test send SIGTERM some seconds before the kill, for
// a program that has children to end.
func (p *Process) TerminateFirst() *Process {
	p.Cmd.Cancel = func() error { return p.Cmd.Process.Signal(syscall.SIGTERM) }
	return p
}

// Start starts the program.
func (p *Process) Start() *Process {
	p.tb.Helper()
	var err error
	p.running, err = controlplane.StartProcess(p.Cmd)
	Must(p.tb, err)
	p.tb.Cleanup(func() {
		// The test's context has ended by now, which ends the program.
		if <-p.Done(); p.tb.Failed() {
			p.tb.Logf("process %d: %s\nstdout:\n%.4000s\nstderr:\n%s", p.Pid(), p.Cmd, p.Stdout, p.Stderr)
		}
	})
	return p
}

// Pid returns the process ID.
func (p *Process) Pid() int { return p.Cmd.Process.Pid }

// Done is closed once the program has ended and its transcripts are complete.
func (p *Process) Done() <-chan struct{} { return p.running.Done() }

// Await waits until one of the transcripts matches a regular expression, and
// returns the match and its groups. It fails as soon as the program ends without.
func (p *Process) Await(transcript *testkit.Log, pattern string) []string {
	p.tb.Helper()
	re, deadline := regexp.MustCompile(pattern), time.After(Timeout)
	for ended := false; ; {
		if found := re.FindStringSubmatch(transcript.String()); found != nil {
			return found
		}
		if ended {
			p.tb.Fatalf("process %d ended with %v, and nothing matched %s", p.Pid(), p.Cmd.ProcessState, pattern)
		}
		select {
		case <-p.Done():
			ended = true
		case <-deadline:
			p.tb.Fatalf("process %d wrote nothing that matched %s", p.Pid(), pattern)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Signal sends a signal.
func (p *Process) Signal(s os.Signal) *Process {
	p.tb.Helper()
	Must(p.tb, p.Cmd.Process.Signal(s))
	return p
}

// Kill ends the program, if it still runs, and waits for that.
func (p *Process) Kill() { p.running.Kill() }

// Wait returns the exit status. It fails the test after [Timeout]; a longer run
// waits for [Process.Done] first.
func (p *Process) Wait() int {
	p.tb.Helper()
	select {
	case <-p.Done():
	case <-time.After(Timeout):
		p.tb.Fatalf("process %d did not end", p.Pid())
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Exits waits for the end, and fails the test unless the status is one of want.
func (p *Process) Exits(want ...int) *Process {
	p.tb.Helper()
	if !slices.Contains(want, p.Wait()) {
		p.tb.Fatalf("process %d ended with %v, want status %d", p.Pid(), p.Cmd.ProcessState, want)
	}
	return p
}

// Output starts the program, waits for status 0, and returns its standard output.
func (p *Process) Output() string {
	p.tb.Helper()
	return p.Start().Exits(0).Stdout.String()
}
