// Package servers_test runs the library, follow and the proxy against real servers
// that are unusual or failing. Its tests wait for too long to run at every change.
//
// They share one control plane and call t.Parallel. A test that needs other flags,
// or that stops or restores a server, starts its own with ownPlane.
package servers_test

import (
	"flag"
	"sync"
	"testing"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	suite *rig.Suite

	// Each of these is made when a test first asks for it.
	sharedPlane = sync.OnceValue(func() *controlplane.ControlPlane { return suite.Plane(controlplane.Options{}) })
	executable  = sync.OnceValue(func() string { return suite.Command() })
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		// The tests mostly wait. With one for each core, they would not end in time.
		s.Must(flag.Set("test.parallel", "64"))
		suite = s
	})
}

var starting sync.Mutex

// ownPlane starts one control plane at a time, since each keeps a core busy for seconds.
func ownPlane(t *testing.T, opts controlplane.Options) *controlplane.ControlPlane {
	t.Helper()
	starting.Lock()
	defer starting.Unlock()
	return controlplane.New(t, opts)
}
