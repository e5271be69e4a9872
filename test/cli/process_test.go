package cli_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

// patience is generous, for a loaded machine: only a failing test waits it out.
const patience = time.Minute

// process is a running command, and what it has written.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	running        *controlplane.Process
	stdout, stderr transcript
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// lines leaves out a last line that is not yet complete.
func (s *transcript) lines() []string {
	lines := strings.Split(s.String(), "\n")
	return lines[:len(lines)-1]
}

// command prepares a program that knows no cluster but the tests' own.
func command(t *testing.T, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.CommandContext(t.Context(), program, args...)}
	p.cmd.Env = []string{"KUBECONFIG=" + cluster.Kubeconfig(), "HOME=" + t.TempDir()}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	return p
}

// follow starts "steadywatch follow" with the words of line, then more.
func follow(t *testing.T, line string, more ...string) *process {
	t.Helper()
	return command(t, binary, slices.Concat([]string{"follow"}, strings.Fields(line), more)...).start()
}

// followInto is follow with its standard output on out, which it closes.
func followInto(t *testing.T, out *os.File, line string) *process {
	t.Helper()
	defer out.Close()
	p := command(t, binary, strings.Fields("follow "+line)...)
	p.cmd.Stdout = out
	return p.start()
}

func (p *process) start() *process {
	p.t.Helper()
	var err error
	p.running, err = controlplane.StartProcess(p.cmd)
	must(p.t, err)
	p.t.Cleanup(func() {
		p.running.Kill()
		if p.t.Failed() {
			p.t.Logf("%s\nstdout:\n%.4000s\nstderr:\n%s", p.cmd, &p.stdout, &p.stderr)
		}
	})
	return p
}

// await waits until s matches the regular expression.
func (p *process) await(s *transcript, pattern string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(patience); !re.MatchString(s.String()); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("nothing matched %s", pattern)
		}
	}
}

func (p *process) signal(s os.Signal) *process {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(s))
	return p
}

// exits waits for the end, and checks that the status is one of want.
func (p *process) exits(want ...int) *process {
	p.t.Helper()
	select {
	case <-p.running.Done():
	case <-time.After(patience):
		p.t.Fatal("it did not end")
	}
	if !slices.Contains(want, p.cmd.ProcessState.ExitCode()) {
		p.t.Fatalf("it ended with %v, want status %d", p.cmd.ProcessState, want)
	}
	return p
}

// quietly checks that nothing was logged.
func (p *process) quietly() *process {
	p.t.Helper()
	if log := p.stderr.String(); log != "" {
		p.t.Errorf("it logged: %s", log)
	}
	return p
}

// printed checks the lines of standard output, in any order.
func (p *process) printed(want ...string) {
	p.t.Helper()
	if diff := cmp.Diff(want, p.stdout.lines(), cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); diff != "" {
		p.t.Errorf("standard output (-want +got):\n%s", diff)
	}
}
