// Package recipes_test runs the commands and scripts of docs/recipes.md, as they
// stand there, against a real kube-apiserver.
package recipes_test

import (
	"os/exec"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	cluster *controlplane.ControlPlane
	binDir  string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		if _, err := exec.LookPath("jq"); err != nil {
			s.Build("jq", ".", "github.com/itchyny/gojq/cmd/gojq")
		}
		s.Command()
		binDir, cluster = s.Dir, s.Plane(controlplane.Options{})
	})
}
