package recipes_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

// patience is only ever used up by a test that fails.
const patience = time.Minute

var (
	codeBlock  = regexp.MustCompile("(?s)```sh\n(.*?)\n```")
	scriptName = regexp.MustCompile(`^#!/bin/sh\n# (\S+)\n`)
)

// A recipe is one section of the page, with a folder and a namespace to run in.
type recipe struct {
	t         *testing.T
	text      string
	dir       string
	namespace string   // stands in for the page's "shop"
	commands  []string // the blocks that are not scripts
	env       []string
}

// load saves the scripts of the section whose heading starts so.
func load(t *testing.T, heading string) *recipe {
	t.Helper()
	page, err := os.ReadFile("../../docs/recipes.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading)
	section, _, _ = strings.Cut(section, "\n## ")

	r := &recipe{t: t, text: section, dir: t.TempDir(), namespace: cluster.Namespace(t)}
	r.env = []string{"KUBECONFIG=" + cluster.Kubeconfig(), "HOME=" + r.dir, "PATH=" + binDir + ":" + os.Getenv("PATH")}
	for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
		if name := scriptName.FindStringSubmatch(block[1]); name != nil {
			// A child forked meanwhile would hold the file open, and make it "busy".
			syscall.ForkLock.RLock()
			err := os.WriteFile(filepath.Join(r.dir, name[1]), []byte(block[1]+"\n"), 0o700)
			syscall.ForkLock.RUnlock()
			must(t, err)
		} else {
			r.commands = append(r.commands, strings.ReplaceAll(block[1], "-n shop", "-n "+r.namespace))
		}
	}
	if len(r.commands) == 0 {
		t.Fatalf("the page has no command under %q", heading)
	}
	return r
}

func (r *recipe) shell(script string) *exec.Cmd {
	cmd := exec.CommandContext(r.t.Context(), "sh", "-c", script)
	cmd.Dir, cmd.Env, cmd.Stderr = r.dir, r.env, r.t.Output()
	return cmd
}

// output runs a script to its end, which must be a success.
func (r *recipe) output(script string) string {
	r.t.Helper()
	out, err := r.shell(script).Output()
	must(r.t, err)
	return strings.TrimSpace(string(out))
}

// catchUp runs the recipe's command until it has dealt with all that exists.
func (r *recipe) catchUp() string {
	r.t.Helper()
	return r.output("exec " + r.commands[0] + " --exit-on-sync --timeout " + patience.String())
}

// A job is a command in the background.
type job struct {
	*controlplane.Process
	t   *testing.T
	cmd *exec.Cmd
}

// start runs the recipe's command.
func (r *recipe) start() job {
	r.t.Helper()
	return r.background("exec " + r.commands[0])
}

func (r *recipe) background(script string) job {
	r.t.Helper()
	cmd := r.shell(script)
	process, err := controlplane.StartProcess(cmd)
	must(r.t, err)
	r.t.Cleanup(process.Kill)
	return job{process, r.t, cmd}
}

func (j job) stop() {
	j.t.Helper()
	must(j.t, j.cmd.Process.Signal(syscall.SIGTERM))
	j.succeeds()
}

func (j job) succeeds() {
	j.t.Helper()
	select {
	case <-j.Done():
		must(j.t, j.Wait())
	case <-time.After(patience):
		j.t.Fatal("the command did not end")
	}
}

// eventually waits until got returns want.
func eventually[T any](t *testing.T, want T, got func() T) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		diff := cmp.Diff(want, got())
		if diff == "" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("(-want +got):\n%s", diff)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
