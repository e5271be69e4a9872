// Package sinks_test runs the built command, with a sink, against a real
// kube-apiserver.
package sinks_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	cluster *controlplane.ControlPlane
	binary  string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		// Without their cache, a compaction takes the history of Secrets at once.
		binary, cluster = s.Command(), s.Plane(controlplane.Options{Flags: []string{"--watch-cache-sizes=secrets#0"}})
	})
}

// A job is a namespace of Secrets, and a directory in which follow runs.
type job struct {
	t       *testing.T
	ns, dir string

	*rig.Process // the latest run
}

func newJob(t *testing.T, secrets ...string) *job {
	t.Helper()
	t.Parallel()
	j := &job{t: t, ns: cluster.Namespace(t), dir: t.TempDir()}
	j.create(secrets...)
	return j
}

func (j *job) create(names ...string) {
	for _, name := range names {
		_, err := cluster.Client.CoreV1().Secrets(j.ns).Create(j.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(j.t, err)
	}
}

func (j *job) remove(name string) {
	rig.Must(j.t, cluster.Client.CoreV1().Secrets(j.ns).Delete(j.t.Context(), name, metav1.DeleteOptions{}))
}

// update sets the label "phase", and the data.
func (j *job) update(name, phase string, data []byte) {
	_, err := cluster.Client.CoreV1().Secrets(j.ns).Update(j.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"phase": phase}},
		Data:       map[string][]byte{"key": data},
	}, metav1.UpdateOptions{})
	rig.Must(j.t, err)
}

func (j *job) command(flags string, more ...string) *rig.Process {
	args := append(strings.Fields("follow secrets --listen 127.0.0.1:0 -n "+j.ns+" "+flags), more...)
	// GOGC turns off the heap floor, which would hide how much is live.
	return rig.Command(j.t, binary, args...).In(j.dir).Env("KUBECONFIG="+cluster.Kubeconfig(), "GOGC=100")
}

func (j *job) follow(flags string, more ...string) *job {
	j.Process = j.command(flags, more...).Start()
	return j
}

func (j *job) path(name string) string { return filepath.Join(j.dir, name) }

func (j *job) open(name string) *os.File {
	f, err := os.Create(j.path(name))
	rig.Must(j.t, err)
	j.t.Cleanup(func() { f.Close() })
	return f
}

func (j *job) write(name, text string) {
	rig.Must(j.t, os.WriteFile(j.path(name), []byte(text), 0o600))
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
	rig.Must(j.t, err)
	return value
}

// await waits until a file or a route matches, and returns the submatches.
func (j *job) await(fetch func(string) string, name, pattern string) (found []string) {
	j.t.Helper()
	re := regexp.MustCompile(pattern)
	rig.Await(j.t, func() error {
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
	j.t.Helper()
	return j.Exits(0).Stdout.String()
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
