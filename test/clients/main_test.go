// Package clients runs other people's clients through the fault table, on a real
// kube-apiserver:
//
//	client → steadywatch, or nothing → fault proxy → kube-apiserver
//
// By default it runs the clients that need only Go, behind steadywatch. With
// -all it runs every client both ways, and prints the table of docs/clients.md.
package clients

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
)

var all = flag.Bool("all", false, "run every client, with and without steadywatch, and print the table")

var (
	plane    *controlplane.ControlPlane
	binary   string
	programs []peers.Program // kubectl is first
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := installAndRun(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func installAndRun(ctx context.Context, m *testing.M) error {
	dir, err := os.MkdirTemp("", "steadywatch-clients-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	chosen := []peers.Peer{peers.Kubectl, peers.Informer, peers.Controller}
	if *all {
		chosen = append(chosen, peers.Python, peers.Node)
	}
	for _, peer := range chosen {
		program, err := peer.Install(ctx, dir)
		if err != nil {
			return err
		}
		programs = append(programs, program)
	}
	binary = filepath.Join(dir, "steadywatch")
	if out, err := exec.CommandContext(ctx, "go", "-C", "../..", "build", "-o", binary, "./cmd/steadywatch").CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w\n%s", err, out)
	}
	if plane, err = controlplane.Start(ctx, controlplane.Options{}); err != nil {
		return err
	}
	m.Run()
	return plane.Close()
}
