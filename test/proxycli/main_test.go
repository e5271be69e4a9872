// Package proxycli_test runs "steadywatch proxy" against a real kube-apiserver.
package proxycli_test

import (
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	cluster         *controlplane.ControlPlane
	binary, kubectl string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		binary, kubectl, cluster = s.Command(), s.Kubectl(), s.Plane(controlplane.Options{})
	})
}

func kubeconfigFlag(t *testing.T, cfg *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	rig.Must(t, controlplane.WriteKubeconfig(path, cfg))
	return "--kubeconfig=" + path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(data)
}

func checkPrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	rig.Must(t, err)
	if info.Mode().Perm()&0o077 != 0 {
		t.Errorf("%s has mode %v", path, info.Mode())
	}
}
