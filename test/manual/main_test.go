// Package manual_test runs the samples of the manual, as they are written: those of
// every Markdown page, of the package comments, and of the command's help. A sample
// that has no row in [checks] fails the suite.
//
// Commands run in sh, with the real binary, against a real kube-apiserver. What
// must differ from the page is in [reader.localize]: namespaces, addresses and
// absolute paths. The reader's own program, such as "python controller.py", is an
// informer. A make target cannot run inside make test, so it is only tried with
// make -n.
package manual_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// root is the top of the repository.
const root = "../.."

const ownProgram = "#!/bin/sh\nexec samples widgetsInformer\n"

var (
	cluster *controlplane.ControlPlane
	binDir  string // comes first in a reader's PATH
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		if _, err := exec.LookPath("jq"); err != nil {
			s.Build("jq", ".", "github.com/itchyny/gojq/cmd/gojq")
		}
		s.Build("samples", ".", "./samples")
		s.Must(os.Symlink(s.Command(), filepath.Join(s.Dir, "kubectl-steadywatch")))
		s.Must(os.Symlink(s.Kubectl(), filepath.Join(s.Dir, "kubectl")))
		s.Must(os.WriteFile(filepath.Join(s.Dir, "python"), []byte(ownProgram), 0o700))
		binDir, cluster = s.Dir, s.Plane(controlplane.Options{})
	})
}
