package command_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// process adds checks of what a command has written.
type process struct {
	*rig.Process
	t *testing.T
}

// command prepares a program that knows no cluster but the tests' own.
func command(t *testing.T, program string, args ...string) *rig.Process {
	t.Helper()
	return rig.Command(t, program, args...).Env("KUBECONFIG=" + cluster.Kubeconfig())
}

// follow starts "steadywatch follow" with the words of line, then more.
func follow(t *testing.T, line string, more ...string) *process {
	t.Helper()
	return &process{command(t, executable, slices.Concat([]string{"follow"}, strings.Fields(line), more)...).Start(), t}
}

// followInto is follow with its standard output on out, which it closes.
func followInto(t *testing.T, out *os.File, line string) *process {
	t.Helper()
	defer out.Close()
	p := command(t, executable, strings.Fields("follow "+line)...)
	p.Cmd.Stdout = out
	return &process{p.Start(), t}
}

// exitsQuietly checks the exit status, and that nothing was logged.
func (p *process) exitsQuietly(status int) *process {
	p.t.Helper()
	if log := p.Exits(status).Stderr.String(); log != "" {
		p.t.Errorf("it logged: %s", log)
	}
	return p
}

// printed waits for the end, and checks the lines of standard output, in any order.
func (p *process) printed(want ...string) {
	p.t.Helper()
	p.Wait()
	if diff := cmp.Diff(want, lines(p.Stdout), cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); diff != "" {
		p.t.Errorf("standard output (-want +got):\n%s", diff)
	}
}

// lines leaves out a last line that is not complete.
func lines(transcript *testkit.Log) []string {
	all := strings.Split(transcript.String(), "\n")
	return all[:len(all)-1]
}
