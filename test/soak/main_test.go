// Package soak runs a seeded campaign of writes and overlapping faults against a
// real control plane, through the library, follow, the proxy and the mirror.
//
// A campaign is made of rounds. In a round's fault phase, objects are written
// while faults hit each subject's path, subjects are killed, and the server is
// restarted, compacted or restored. In the recovery that follows, every subject must
// catch up. Then the round is judged, and forgotten.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	leastTime   = flag.Duration("for", 0, "go on for at least this long; by default there are two brief rounds")
	leastFaults = flag.Int("faults", 0, "go on until at least this many faults have fired")
	seed        = flag.Uint64("seed", 0, "replay the schedule of this seed; by default a long campaign draws one")
)

var (
	plane  *controlplane.ControlPlane
	binary string
)

func TestMain(m *testing.M) {
	if orders := os.Getenv(ordersVariable); orders != "" {
		if err := runLibrary(orders); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	rig.Main(m, func(s *rig.Suite) {
		binary = s.Command()
		// A compaction matters only to a resource that has no watch cache.
		plane = s.Plane(controlplane.Options{Flags: []string{"--watch-cache-sizes=secrets#0"}})
	})
}

func TestSoak(t *testing.T) {
	brief := *leastTime == 0 && *leastFaults == 0
	p := planner{seed: *seed, silence: 12 * time.Second, faultTime: 20 * time.Second, serverFaults: usualServerFaults}
	if brief {
		p.silence, p.faultTime, p.serverFaults = 6*time.Second, 5*time.Second, briefServerFaults
	}
	switch {
	case p.seed != 0:
	case brief:
		p.seed = 284 // Its restore undoes writes to every resource.
	default:
		p.seed = 1 + rand.Uint64N(1<<32)
	}
	t.Logf("seed %d", p.seed)

	c := newCampaign(t, p)
	defer func() { t.Log(c.summary()) }()
	for c.totals.rounds < 2 || time.Since(c.began) < *leastTime || c.totals.fired() < *leastFaults {
		c.play(p.plan(c.totals.rounds + 1))
	}
	if brief {
		return // Two rounds show no trend.
	}
	for _, s := range c.subjects {
		if s.ends != nil {
			continue
		}
		if err := flat(s.usage); err != nil {
			t.Errorf("seed %d: %s: %v", p.seed, s.name, err)
		}
	}
}
