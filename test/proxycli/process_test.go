package proxycli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"
)

// patience is generous, for a loaded machine: only a failing test waits it out.
const patience = time.Minute

// idle ends a script: it stays, runs its traps at once, and says that it is there.
const idle = `; echo ready; while :; do sleep 100 & wait; done`

// process is the proxy. Its output and its command's go to one file.
type process struct {
	t    *testing.T
	cmd  *exec.Cmd
	path string
	done chan struct{}
}

// proxy prepares a proxy that knows no cluster but the tests' own, and has no terminal.
func proxy(t *testing.T, args ...string) *process {
	t.Helper()
	home := t.TempDir()
	p := &process{t: t, path: filepath.Join(home, "output"), done: make(chan struct{})}
	out, err := os.Create(p.path)
	must(t, err)
	t.Cleanup(func() { _ = out.Close() })

	p.cmd = exec.CommandContext(t.Context(), binary, append([]string{"proxy"}, args...)...)
	p.cmd.Env = []string{"KUBECONFIG=" + cluster.Kubeconfig(), "HOME=" + home, "TMPDIR=" + home, "PATH=" + os.Getenv("PATH")}
	p.cmd.Stdout, p.cmd.Stderr = out, out
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p.cmd.Cancel, p.cmd.WaitDelay = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	return p
}

// script prepares a proxy whose command is a shell's.
func script(t *testing.T, text string, flags ...string) *process {
	t.Helper()
	return proxy(t, append(flags, "--", "sh", "-c", text)...)
}

// sidecar starts a proxy on a new directory, and returns a client of it.
func sidecar(t *testing.T, flags ...string) (*process, *client) {
	t.Helper()
	dir := t.TempDir()
	return serve(t, dir, flags...), newClient(t, filepath.Join(dir, "kubeconfig"))
}

func serve(t *testing.T, dir string, flags ...string) *process {
	t.Helper()
	p := proxy(t, append(flags, "--dir", dir)...).start()
	p.await("proxy is serving")
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	must(p.t, p.cmd.Start())
	go func() { _ = p.cmd.Wait(); close(p.done) }()
	p.t.Cleanup(func() {
		if <-p.done; p.t.Failed() {
			p.t.Logf("%s\n%s", p.cmd, p.output())
		}
	})
	return p
}

func (p *process) output() string { return read(p.t, p.path) }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// await waits until the output matches, and returns the groups.
func (p *process) await(pattern string) (groups []string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	eventually(p.t, pattern, func() bool {
		select {
		case <-p.done:
			if !re.MatchString(p.output()) {
				p.t.Fatalf("it ended, and nothing matched %s", pattern)
			}
		default:
		}
		groups = re.FindStringSubmatch(p.output())
		return groups != nil
	})
	return groups[1:]
}

func (p *process) signal(s os.Signal) *process {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(s))
	return p
}

// killed is the exit code of a process that a signal has ended.
const killed = -1

func (p *process) exits(want int) *process {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatal("it did not end")
	}
	if p.cmd.ProcessState.ExitCode() != want {
		p.t.Fatalf("it ended with %v, want status %d", p.cmd.ProcessState, want)
	}
	return p
}

func (p *process) wrote(want string) {
	p.t.Helper()
	if got := p.output(); got != want {
		p.t.Errorf("it wrote %q, want %q", got, want)
	}
}
