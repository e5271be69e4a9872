// Package state_test stops, kills and restarts the built command with --state,
// against a real kube-apiserver.
package state_test

import (
	"flag"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	cluster *controlplane.ControlPlane
	binary  string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		binary = s.Command()
		if flag.Lookup("test.run").Value.String() != "^$" { // The benchmarks have a server of their own.
			cluster = s.Plane(controlplane.Options{})
		}
	})
}
