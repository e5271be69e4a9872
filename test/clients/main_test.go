// Package clients runs other people's clients through the fault table, on a real
// kube-apiserver:
//
//	client → steadywatch, or nothing → fault proxy → kube-apiserver
//
// By default it runs the clients that need only Go. With -all it runs every client,
// and TestClients prints its results for docs/comparison.md.
package clients

import (
	"flag"
	"sync"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	all  = flag.Bool("all", false, "run the clients that need more than Go too, with and without steadywatch")
	only = flag.String("only", "", "in TestClients, run only the clients of these `names`, with commas between them")
)

var (
	plane  *controlplane.ControlPlane
	binary string
	dir    string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		dir, binary, plane = s.Dir, s.Command(), s.Plane(controlplane.Options{})
	})
}

var (
	installing sync.Mutex
	programs   = map[string]peers.Program{}
)

// install installs a peer when the first test needs it.
func install(t *testing.T, peer peers.Peer) peers.Program {
	t.Helper()
	installing.Lock()
	defer installing.Unlock()
	if _, done := programs[peer.Name]; !done {
		program, err := peer.Install(t.Context(), dir)
		rig.Must(t, err)
		programs[peer.Name] = program
	}
	return programs[peer.Name]
}

func needsAll(t *testing.T) {
	t.Helper()
	if !*all {
		t.Skip("needs more than Go: make clients")
	}
}
