//go:build unix

// Package failover_test runs replicas of the built command against a real
// kube-apiserver and a real NATS cluster, and takes the leader away.
package failover_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	cluster *controlplane.ControlPlane
	binary  string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) { binary, cluster = s.Command(), s.Plane(controlplane.Options{}) })
}

var shortDurations = strings.Fields("--leader-elect-lease-duration 3s --leader-elect-renew-deadline 2500ms --leader-elect-retry-period 200ms")

// A replica is one process, with its output in the files "out" and "log".
type replica struct {
	*controlplane.Process
	t   *testing.T
	cmd *exec.Cmd
	dir string
}

// start follows the ConfigMaps of a namespace, with a Lease there.
func start(t *testing.T, namespace string, flags ...string) *replica {
	t.Helper()
	args := append(strings.Fields("follow configmaps --listen 127.0.0.1:0 --leader-elect "+namespace+"/follow -n "+namespace), flags...)
	r := &replica{t: t, dir: t.TempDir(), cmd: exec.CommandContext(t.Context(), binary, args...)}
	r.cmd.Env = []string{"KUBECONFIG=" + cluster.Kubeconfig(), "PATH=" + os.Getenv("PATH")}
	r.cmd.Dir, r.cmd.Stdout, r.cmd.Stderr = r.dir, r.create("out"), r.create("log")
	var err error
	r.Process, err = controlplane.StartProcess(r.cmd)
	rig.Must(t, err)
	t.Cleanup(func() {
		if r.Kill(); t.Failed() {
			t.Logf("process %d:\n%s", r.cmd.Process.Pid, r.read("log"))
		}
	})
	return r
}

func (r *replica) create(name string) *os.File {
	f, err := os.Create(filepath.Join(r.dir, name))
	rig.Must(r.t, err)
	r.t.Cleanup(func() { f.Close() })
	return f
}

func (r *replica) read(name string) string {
	text, err := os.ReadFile(filepath.Join(r.dir, name))
	rig.Must(r.t, err)
	return string(text)
}

func (r *replica) signal(s syscall.Signal) { rig.Must(r.t, r.cmd.Process.Signal(s)) }

// says waits for text in a file.
func (r *replica) says(name, text string) {
	r.t.Helper()
	rig.Await(r.t, func() error { return contains(r.read(name), text) })
}

// serves waits for text in a route's answer, which begins with its status.
func (r *replica) serves(route, text string) {
	r.t.Helper()
	rig.Await(r.t, func() error {
		code, body, err := r.get(route)
		return errors.Join(err, contains(fmt.Sprintf("%d %s", code, body), text))
	})
}

func contains(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("no %q in:\n%.2000s", part, text)
	}
	return nil
}

var listening = regexp.MustCompile(`serving health and metrics.*?(127\.0\.0\.1:\d+)`)

func (r *replica) get(route string) (code int, body []byte, _ error) {
	address := listening.FindStringSubmatch(r.read("log"))
	if address == nil {
		return 0, nil, errors.New("it does not listen yet")
	}
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://"+address[1]+route, nil)
	rig.Must(r.t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}

type role string

const (
	leading    role = "leading, with its stream live"
	standingBy role = "standing by, ready and with no stream"
	unsettled  role = "unsettled"
)

func (r *replica) role() role {
	var status struct {
		Ready    bool
		Streams  []struct{}
		Election struct {
			Leading bool
			Holder  string
		}
	}
	_, body, err := r.get("/statusz")
	switch {
	case err != nil || json.Unmarshal(body, &status) != nil || !status.Ready:
	case status.Election.Leading && len(status.Streams) == 1:
		return leading
	case !status.Election.Leading && status.Election.Holder != "" && len(status.Streams) == 0:
		return standingBy
	}
	return unsettled
}

// settle waits until one of the replicas leads and the rest stand by, and
// returns the leader's index.
func settle(t *testing.T, replicas ...*replica) (leader int) {
	t.Helper()
	rig.Await(t, func() error {
		count := map[role]int{}
		for i, r := range replicas {
			role := r.role()
			if count[role]++; role == leading {
				leader = i
			}
		}
		if count[leading] != 1 || count[unsettled] != 0 {
			return fmt.Errorf("the replicas are %v", count)
		}
		return nil
	})
	return leader
}
