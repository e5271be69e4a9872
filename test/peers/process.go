package peers

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

// Object tells one state of an object from every other.
type Object struct{ UID, ResourceVersion string }

// State is a namespace's objects, by name.
type State map[string]Object

// Process is a running peer.
type Process struct {
	cmd            *exec.Cmd
	process        *controlplane.Process
	stdout, stderr transcript
}

// Start runs a command line until the test ends. Of the caller's environment it
// gets PATH alone, so that it can find no other cluster and no other proxy.
func Start(tb testing.TB, kubeconfig string, argv []string) *Process {
	tb.Helper()
	home := tb.TempDir()
	p := &Process{cmd: exec.CommandContext(tb.Context(), argv[0], argv[1:]...)}
	p.cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + home, "TMPDIR=" + home, "PATH=" + os.Getenv("PATH")}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	// A wrapper can pass this signal on to the peer.
	p.cmd.Cancel = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }
	p.cmd.WaitDelay = 10 * time.Second

	var err error
	if p.process, err = controlplane.StartProcess(p.cmd); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { <-p.process.Done() })
	return p
}

// State adds up the changes that the peer has printed.
func (p *Process) State() State {
	state := State{}
	for line := range strings.Lines(p.stdout.String()) {
		switch f := strings.Fields(line); {
		case !strings.HasSuffix(line, "\n"): // The rest is on its way.
		case len(f) == 4 && (f[0] == "ADDED" || f[0] == "MODIFIED"):
			state[f[1]] = Object{UID: f[2], ResourceVersion: f[3]}
		case len(f) >= 2 && f[0] == "DELETED":
			delete(state, f[1])
		}
	}
	return state
}

// Exited reports whether the process has ended, and with which status.
func (p *Process) Exited() (status int, exited bool) {
	select {
	case <-p.process.Done():
		return p.cmd.ProcessState.ExitCode(), true
	default:
		return 0, false
	}
}

// Stdout returns what it has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what it has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// transcript may be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
