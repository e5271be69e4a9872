package state_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/check"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A job is one command line, run again and again in one directory.
type job struct {
	tb       testing.TB
	dir      string
	args     []string
	launcher []string  // goes before the command
	stdout   io.Writer // by default, a transcript for each run
	runs     []*run
}

type run struct {
	*controlplane.Process
	tb             testing.TB
	cmd            *exec.Cmd
	stdout, stderr transcript
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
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

func newJob(tb testing.TB, cfg *rest.Config, args ...string) *job {
	tb.Helper()
	j := &job{tb: tb, dir: tb.TempDir(), args: args}
	rig.Must(tb, controlplane.WriteKubeconfig(filepath.Join(j.dir, "kubeconfig"), cfg))
	return j
}

func (j *job) start(more ...string) *run {
	j.tb.Helper()
	words := slices.Concat(j.launcher, []string{binary, "follow", "--kubeconfig=kubeconfig"}, j.args, more)
	r := &run{tb: j.tb, cmd: exec.CommandContext(j.tb.Context(), words[0], words[1:]...)}
	r.cmd.Dir, r.cmd.Env = j.dir, []string{"HOME=" + j.dir, "PATH=" + os.Getenv("PATH")}
	r.cmd.Stdout, r.cmd.Stderr = &r.stdout, &r.stderr
	if j.stdout != nil {
		r.cmd.Stdout = j.stdout
	}
	var err error
	r.Process, err = controlplane.StartProcess(r.cmd)
	rig.Must(j.tb, err)
	j.tb.Cleanup(func() {
		if r.Kill(); j.tb.Failed() && r.stderr.String() != "" {
			j.tb.Logf("standard error of one run:\n%s", &r.stderr)
		}
	})
	j.runs = append(j.runs, r)
	return r
}

// await waits until s contains text.
func (r *run) await(s *transcript, text string) *run {
	r.tb.Helper()
	for deadline := time.Now().Add(rig.Patience); !strings.Contains(s.String(), text); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.tb.Fatalf("it never wrote %q", text)
		}
	}
	return r
}

func (r *run) terminate() *run {
	r.tb.Helper()
	rig.Must(r.tb, r.cmd.Process.Signal(syscall.SIGTERM))
	return r
}

// exits waits for the end. A death by a signal has the status -1.
func (r *run) exits(status int) *run {
	r.tb.Helper()
	select {
	case <-r.Done():
	case <-time.After(3 * rig.Patience):
		r.tb.Fatal("it did not end")
	}
	if r.cmd.ProcessState.ExitCode() != status {
		r.tb.Fatalf("it ended with %v, want status %d", r.cmd.ProcessState, status)
	}
	return r
}

// events returns what all runs have printed. A line that a kill cut short was
// never acknowledged.
func (j *job) events() []check.Event {
	j.tb.Helper()
	var events []check.Event
	for _, r := range j.runs {
		for line := range strings.Lines(r.stdout.String()) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			var e struct {
				Type              check.Type
				ID                string
				Initial, Inferred bool
				Object            metav1.PartialObjectMetadata
			}
			rig.Must(j.tb, json.Unmarshal([]byte(line), &e))
			o := &e.Object
			events = append(events, check.Event{
				Change: check.Change{Type: e.Type, Namespace: o.Namespace, Name: o.Name, UID: string(o.UID), ResourceVersion: o.ResourceVersion},
				ID:     e.ID, Initial: e.Initial, Inferred: e.Inferred,
			})
		}
	}
	return events
}

// A mirror is a job that follows all that a writer does.
type mirror struct {
	*job
	writer *rig.Writer
	before int
}

// newMirror returns one that has had its first start.
func newMirror(t *testing.T, args ...string) *mirror {
	t.Helper()
	target := rig.NewTarget(t, cluster, rig.ConfigMaps)
	m := &mirror{
		job:    newJob(t, cluster.Config(), append([]string{"configmaps", "-n", target.Namespace, "--state=state"}, args...)...),
		writer: rig.NewWriter(cluster, target),
	}
	rig.Must(t, m.writer.Seed(t.Context()))
	m.before = len(m.writer.Written())
	m.start("--exit-on-sync").exits(0)
	return m
}

// finish runs once more until all has come, and checks that every change came,
// in order, and under one ID. It returns how many events were repeats.
func (m *mirror) finish() (repeats int) {
	m.tb.Helper()
	rig.Must(m.tb, m.writer.Create(m.tb.Context(), "the-last", nil))
	last := m.start()
	last.await(&last.stdout, "the-last").terminate().exits(0)

	history := check.History{Written: m.writer.Written(), Before: m.before}
	seen := map[check.Change]string{}
	var faults []error
	for _, e := range m.events() {
		id, repeat := seen[e.Change]
		switch {
		case !repeat:
			seen[e.Change], history.Delivered = e.ID, append(history.Delivered, e)
		case id != e.ID:
			faults = append(faults, fmt.Errorf("%v came as %s, and again as %s", e.Change, id, e.ID))
		default:
			repeats++
		}
	}
	rig.Must(m.tb, errors.Join(append(faults, check.Lossless(history))...))
	m.tb.Logf("%d runs, %d changes, %d repeats", len(m.runs), len(history.Delivered), repeats)
	return repeats
}
