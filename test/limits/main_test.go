// Package limits_test shows that the limits on size and nesting are above what a
// real kube-apiserver sends, and what happens past them.
package limits_test

import (
	"slices"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	plane  *controlplane.ControlPlane
	binary string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		binary, plane = s.Command(), s.Plane(controlplane.Options{EtcdRequestBytes: 100 << 20})
	})
}

// start runs the command against one server.
func start(tb testing.TB, server *rest.Config, args ...string) *rig.Process {
	tb.Helper()
	path := rig.Kubeconfig(tb, server)
	return rig.Command(tb, binary, slices.Concat(args, []string{"--kubeconfig", path})...).Start()
}
