// Package proxycli_test runs "steadywatch proxy" against a real kube-apiserver.
package proxycli_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

var (
	cluster         *controlplane.ControlPlane
	binary, kubectl string
)

func TestMain(m *testing.M) {
	if err := runTests(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(ctx context.Context, m *testing.M) error {
	dir, err := os.MkdirTemp("", "steadywatch-proxycli-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	binary = filepath.Join(dir, "steadywatch")
	if out, err := exec.CommandContext(ctx, "go", "-C", "../..", "build", "-o", binary, "./cmd/steadywatch").CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w\n%s", err, out)
	}
	if kubectl, err = controlplane.Kubectl(ctx); err != nil {
		return err
	}
	if cluster, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return err
	}
	m.Run()
	return cluster.Close()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func kubeconfigFlag(t *testing.T, cfg *rest.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, controlplane.WriteKubeconfig(path, cfg))
	return "--kubeconfig=" + path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func checkPrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm()&0o077 != 0 {
		t.Errorf("%s has mode %v", path, info.Mode())
	}
}
