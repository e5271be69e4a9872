// Package install installs steadywatch in each way that docs/guides/install.md gives, by
// running the page's own commands outside the checkout, and follows a real
// kube-apiserver with the result. It also tries shell completion, and kubeconfigs
// beside kubectl.
//
// It needs git, bash and make. What is installed is the working tree, committed
// or not. With -dist it adds what compiles every dependency again.
package install

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	dist      = flag.Bool("dist", false, "build this machine's archive, and the library in a module cache of its own")
	platforms = flag.String("platforms", "", "with -dist, build the archives of these `platforms` too, or of all")
)

const (
	module = "github.com/steadywatch/steadywatch"
	tag    = "v0.0.1-test" // of the clone, which nothing outside these tests ever sees
)

var (
	plane   *controlplane.ControlPlane
	issuer  *authority // which the server trusts for its clients
	kubectl string
	clone   string
	binary  string // from go install
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		// Each of these tests starts processes. A hundred at once would starve the server.
		s.Must(flag.Set("test.parallel", "12"))

		ctx := context.Background()
		tools, err := newToolchain(ctx, s.Dir)
		s.Must(err)
		toolchain = tools

		clone, binary = filepath.Join(s.Dir, "clone"), filepath.Join(s.Dir, "gobin", "steadywatch")
		s.Must(cloneWorkingTree(ctx, s.Dir))
		// Without the caller's compiler flags, every package would be compiled again.
		flags := "GOFLAGS=" + os.Getenv("GOFLAGS") + " -buildvcs=true"
		_, err = shell(ctx, clone, manual(withGo), "GOBIN="+filepath.Dir(binary), flags)
		s.Must(err)

		issuer, err = newAuthority()
		s.Must(err)
		trusted := filepath.Join(s.Dir, "clients.crt")
		s.Must(os.WriteFile(trusted, issuer.pem, 0o600))
		kubectl, plane = s.Kubectl(), s.Plane(controlplane.Options{Flags: []string{"--client-ca-file=" + trusted}})
	})
}
