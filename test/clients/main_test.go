// Package clients runs other people's clients through the fault table, on a real
// kube-apiserver:
//
//	client → steadywatch, or nothing → fault proxy → kube-apiserver
//
// By default it runs the clients that need only Go, behind steadywatch. With
// -all it runs every client both ways, and prints the results for docs/comparison.md.
package clients

import (
	"context"
	"flag"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

var all = flag.Bool("all", false, "run every client, with and without steadywatch, and print the table")

var (
	plane    *controlplane.ControlPlane
	binary   string
	programs []peers.Program // kubectl is first
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		chosen := []peers.Peer{peers.Kubectl, peers.Informer, peers.Controller}
		if *all {
			chosen = append(chosen, peers.Python, peers.Node)
		}
		for _, peer := range chosen {
			program, err := peer.Install(context.Background(), s.Dir)
			s.Must(err)
			programs = append(programs, program)
		}
		binary, plane = s.Command(), s.Plane(controlplane.Options{})
	})
}
