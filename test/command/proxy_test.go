package command_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

// idle ends a script: it stays, runs its traps at once, and says that it is there.
const idle = `; echo ready; while :; do sleep 100 & wait; done`

// proxy prepares a proxy that knows no cluster but the tests' own, and has no
// terminal. All its output and its command's is in Stderr, in order.
func proxy(t *testing.T, args ...string) *rig.Process {
	t.Helper()
	p := command(t, executable, append([]string{"proxy"}, args...)...).TerminateFirst()
	p.Cmd.Stdout, p.Cmd.SysProcAttr = p.Stderr, &syscall.SysProcAttr{Setsid: true}
	return p
}

// script prepares a proxy whose command is a shell's.
func script(t *testing.T, text string, flags ...string) *rig.Process {
	t.Helper()
	return proxy(t, append(flags, "--", "sh", "-c", text)...)
}

// sidecar starts a proxy on a new directory, and returns a client of it.
func sidecar(t *testing.T, flags ...string) (*rig.Process, *client) {
	t.Helper()
	dir := t.TempDir()
	return serve(t, dir, flags...), newClient(t, filepath.Join(dir, "kubeconfig"))
}

func serve(t *testing.T, dir string, flags ...string) *rig.Process {
	t.Helper()
	p := proxy(t, append(flags, "--dir", dir)...).Start()
	says(p, "proxy is serving")
	return p
}

// says waits until the output matches, and returns the groups.
func says(p *rig.Process, pattern string) []string { return p.Await(p.Stderr, pattern)[1:] }

func checkOutput(t *testing.T, p *rig.Process, want string) {
	t.Helper()
	if got := p.Stderr.String(); got != want {
		t.Errorf("it wrote %q, want %q", got, want)
	}
}

func checkPrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	rig.Must(t, err)
	if info.Mode().Perm()&0o077 != 0 {
		t.Errorf("%s has mode %v", path, info.Mode())
	}
}
