package command_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A job is a follow command, run again and again in one directory.
type job struct {
	tb       testing.TB
	dir      string
	args     []string
	env      []string
	launcher []string  // goes before the command
	stdout   io.Writer // by default, a transcript for each run
	runs     []*rig.Process

	*rig.Process // the latest run
}

func newJob(tb testing.TB, cfg *rest.Config, args ...string) *job {
	tb.Helper()
	return &job{tb: tb, dir: tb.TempDir(), args: args, env: []string{"KUBECONFIG=" + rig.Kubeconfig(tb, cfg)}}
}

func (j *job) start(more ...string) *rig.Process {
	j.tb.Helper()
	words := slices.Concat(j.launcher, []string{executable, "follow"}, j.args, more)
	j.Process = rig.Command(j.tb, words[0], words[1:]...).In(j.dir).Env(j.env...)
	if j.stdout != nil {
		j.Cmd.Stdout = j.stdout
	}
	j.runs = append(j.runs, j.Process)
	return j.Start()
}

// follow starts a run with the words of flags, then more.
func (j *job) follow(flags string, more ...string) *job {
	j.start(append(strings.Fields(flags), more...)...)
	return j
}

// events returns what all runs have printed. A line that a kill cut short was
// never acknowledged.
func (j *job) events() []check.Event {
	j.tb.Helper()
	var events []check.Event
	for _, r := range j.runs {
		for line := range strings.Lines(r.Stdout.String()) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			e, err := record.ParseEvent([]byte(line))
			rig.Must(j.tb, err)
			events = append(events, e)
		}
	}
	return events
}

func (j *job) path(name string) string { return filepath.Join(j.dir, name) }

func (j *job) open(name string) *os.File {
	f, err := os.Create(j.path(name))
	rig.Must(j.tb, err)
	j.tb.Cleanup(func() { f.Close() })
	return f
}

func (j *job) write(name, text string) {
	rig.Must(j.tb, os.WriteFile(j.path(name), []byte(text), 0o600))
}

// read gives "" for a file that is not there yet.
func (j *job) read(name string) string {
	text, _ := os.ReadFile(j.path(name))
	return string(text)
}

// get returns the status and the body of one of the routes of --listen.
func (j *job) get(route string) string {
	code, body := j.Get(route)
	return fmt.Sprintf("%d %s", code, body)
}

func (j *job) metric(name string) float64 {
	value, err := strconv.ParseFloat(j.await(j.get, "/metrics", `(?m)^`+name+` (\S+)$`)[1], 64)
	rig.Must(j.tb, err)
	return value
}

// await waits until a file or a route matches, and returns the submatches.
func (j *job) await(fetch func(string) string, name, pattern string) (found []string) {
	j.tb.Helper()
	re := regexp.MustCompile(pattern)
	rig.Await(j.tb, func() error {
		text := fetch(name)
		if found = re.FindStringSubmatch(text); found == nil {
			return fmt.Errorf("%s does not match %s:\n%.2000s", name, pattern, text)
		}
		return nil
	})
	return found
}

// succeeds waits for status 0, and returns standard output.
func (j *job) succeeds() string {
	j.tb.Helper()
	return j.Exits(0).Stdout.String()
}
