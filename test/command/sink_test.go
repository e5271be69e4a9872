package command_test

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

// A sinkJob is a namespace of ConfigMaps, and a directory in which follow runs.
type sinkJob struct {
	t       *testing.T
	plane   *controlplane.ControlPlane
	ns, dir string

	*rig.Process // the latest run
}

func newSinkJob(t *testing.T, plane *controlplane.ControlPlane, names ...string) *sinkJob {
	t.Helper()
	j := &sinkJob{t: t, plane: plane, ns: plane.Namespace(t), dir: t.TempDir()}
	j.create(names...)
	return j
}

func (j *sinkJob) create(names ...string) {
	for _, name := range names {
		_, err := j.plane.Client.CoreV1().ConfigMaps(j.ns).Create(j.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		rig.Must(j.t, err)
	}
}

func (j *sinkJob) remove(name string) {
	rig.Must(j.t, j.plane.Client.CoreV1().ConfigMaps(j.ns).Delete(j.t.Context(), name, metav1.DeleteOptions{}))
}

// update sets the label "phase", and the data.
func (j *sinkJob) update(name, phase string, data []byte) {
	_, err := j.plane.Client.CoreV1().ConfigMaps(j.ns).Update(j.t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"phase": phase}},
		BinaryData: map[string][]byte{"key": data},
	}, metav1.UpdateOptions{})
	rig.Must(j.t, err)
}

func (j *sinkJob) command(flags string, more ...string) *rig.Process {
	args := append(strings.Fields("follow configmaps --listen 127.0.0.1:0 -n "+j.ns+" "+flags), more...)
	// GOGC turns off the heap floor, which would hide how much is live.
	return rig.Command(j.t, executable, args...).In(j.dir).Env("KUBECONFIG="+j.plane.Kubeconfig(), "GOGC=100")
}

func (j *sinkJob) follow(flags string, more ...string) *sinkJob {
	j.Process = j.command(flags, more...).Start()
	return j
}

func (j *sinkJob) path(name string) string { return filepath.Join(j.dir, name) }

func (j *sinkJob) open(name string) *os.File {
	f, err := os.Create(j.path(name))
	rig.Must(j.t, err)
	j.t.Cleanup(func() { f.Close() })
	return f
}

func (j *sinkJob) write(name, text string) {
	rig.Must(j.t, os.WriteFile(j.path(name), []byte(text), 0o600))
}

// read gives "" for a file that is not there yet.
func (j *sinkJob) read(name string) string {
	text, _ := os.ReadFile(j.path(name))
	return string(text)
}

// get returns the status and the body of one of the routes of --listen.
func (j *sinkJob) get(route string) string {
	code, body := j.Get(route)
	return fmt.Sprintf("%d %s", code, body)
}

func (j *sinkJob) metric(name string) float64 {
	value, err := strconv.ParseFloat(j.await(j.get, "/metrics", `(?m)^`+name+` (\S+)$`)[1], 64)
	rig.Must(j.t, err)
	return value
}

// await waits until a file or a route matches, and returns the submatches.
func (j *sinkJob) await(fetch func(string) string, name, pattern string) (found []string) {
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
func (j *sinkJob) succeeds() string {
	j.t.Helper()
	return j.Exits(0).Stdout.String()
}
