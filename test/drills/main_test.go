// Package drills runs "steadywatch drill" against a real kube-apiserver.
//
// By default it plays a few short drills. With -all it plays every drill on real
// clients, and prints the table of docs/comparison.md.
package drills

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	all     = flag.Bool("all", false, "drill every client, and print the table")
	choice  = flag.String("choose", "", "with -all, the drill's `flags` that choose faults, such as --quick")
	clients = flag.String("clients", "", "with -all, drill only the clients of these `names`, with commas between them")
	traffic = flag.String("traffic", "", "with -all, keep each client's traffic, output and report in this `folder`")
)

var (
	plane    *controlplane.ControlPlane
	binary   string
	programs []peers.Program // kubectl is first
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		chosen := []peers.Peer{peers.Kubectl}
		if *all {
			chosen = append(chosen, peers.Informer, peers.Controller, peers.RetryWatcher, peers.Python, peers.Node, peers.Traefik, peers.Prometheus)
		}
		for _, peer := range chosen {
			program, err := peer.Install(context.Background(), s.Dir)
			s.Must(err)
			programs = append(programs, program)
		}
		binary, plane = s.Command(), s.Plane(controlplane.Options{})
	})
}

func follow(resources, namespace string) []string {
	return []string{binary, "follow", resources, "-n", namespace}
}

// seeded returns a new namespace with a few ConfigMaps, and their writer.
func seeded(t *testing.T) (string, *rig.Writer) {
	t.Helper()
	target := rig.NewTarget(t, plane, rig.ConfigMaps)
	writer := rig.NewWriter(plane, target)
	rig.Must(t, writer.Seed(t.Context()))
	return target.Namespace, writer
}

// A run is one "steadywatch drill -o json".
type run struct {
	*exec.Cmd
	home           string // its temporary folder, too
	stdout, stderr testkit.Log
	process        *controlplane.Process
}

// newRun passes on PATH alone, so that no other cluster can be found.
func newRun(t *testing.T, kubeconfig string, args ...string) *run {
	t.Helper()
	r := &run{home: t.TempDir()}
	r.Cmd = exec.CommandContext(t.Context(), binary, append([]string{"drill", "-o", "json"}, args...)...)
	r.Env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + r.home, "TMPDIR=" + r.home, "PATH=" + os.Getenv("PATH")}
	r.Stdout, r.Stderr = &r.stdout, &r.stderr
	r.Cancel = func() error { return r.Process.Signal(syscall.SIGTERM) } // It has a command to end.
	r.WaitDelay = 10 * time.Second
	return r
}

func (r *run) start(t *testing.T) *run {
	t.Helper()
	var err error
	r.process, err = controlplane.StartProcess(r.Cmd)
	rig.Must(t, err)
	t.Cleanup(func() {
		if <-r.process.Done(); t.Failed() {
			t.Logf("%v\n%s", r.Args, &r.stderr)
		}
	})
	return r
}

// wait returns the report and the exit status.
func (r *run) wait(t *testing.T) (report drill.Report, status int) {
	t.Helper()
	<-r.process.Done()
	rig.Must(t, json.Unmarshal([]byte(r.stdout.String()), &report))
	return report, r.ProcessState.ExitCode()
}
