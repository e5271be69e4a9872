// Package state_test stops, kills and restarts the built command with --state,
// against a real kube-apiserver.
package state_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
)

var (
	cluster *controlplane.ControlPlane
	binary  string
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := runTests(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(ctx context.Context, m *testing.M) error {
	dir, err := os.MkdirTemp("", "steadywatch-state-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	binary = filepath.Join(dir, "steadywatch")
	build := exec.CommandContext(ctx, "go", "-C", "../..", "build", "-o", binary, "./cmd/steadywatch")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w\n%s", err, out)
	}
	if flag.Lookup("test.run").Value.String() == "^$" { // The benchmarks have a server of their own.
		m.Run()
		return nil
	}
	if cluster, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return err
	}
	m.Run()
	return cluster.Close()
}
