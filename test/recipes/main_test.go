// Package recipes_test runs the commands and scripts of docs/recipes.md, as they
// stand there, against a real kube-apiserver.
package recipes_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

var (
	cluster *controlplane.ControlPlane
	binDir  string
)

func TestMain(m *testing.M) {
	if err := runTests(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(ctx context.Context, m *testing.M) (err error) {
	if _, err := exec.LookPath("jq"); err != nil {
		return fmt.Errorf("a recipe needs jq; install it: %w", err)
	}
	if binDir, err = os.MkdirTemp("", "steadywatch-recipes-"); err != nil {
		return err
	}
	defer os.RemoveAll(binDir)
	if out, err := exec.CommandContext(ctx, "go", "-C", "../..", "build", "-o", binDir, "./cmd/steadywatch").CombinedOutput(); err != nil {
		return fmt.Errorf("build steadywatch: %w\n%s", err, out)
	}
	if cluster, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return err
	}
	m.Run()
	return cluster.Close()
}
