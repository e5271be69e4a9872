//go:build unix

package command_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

var shortDurations = strings.Fields("--leader-elect-lease-duration 3s --leader-elect-renew-deadline 2500ms --leader-elect-retry-period 200ms")

// startReplica runs a replica that follows the ConfigMaps of a namespace, with a Lease there.
func startReplica(t *testing.T, namespace string, flags ...string) *rig.Process {
	t.Helper()
	args := append(strings.Fields("follow configmaps --listen 127.0.0.1:0 --leader-elect "+namespace+"/follow -n "+namespace), flags...)
	if !slices.Contains(flags, "--state") {
		args = append(args, "--state", "none")
	}
	return command(t, executable, args...).In(t.TempDir()).Start()
}

type role string

const (
	leading    role = "leading, with its stream live"
	standingBy role = "standing by, ready and with no stream"
	unsettled  role = "unsettled"
)

func roleOf(r *rig.Process) role {
	var status struct {
		Ready    bool
		Streams  []struct{}
		Election struct {
			Leading bool
			Holder  string
		}
	}
	_, body := r.Get("/statusz")
	switch {
	case json.Unmarshal([]byte(body), &status) != nil || !status.Ready:
	case status.Election.Leading && len(status.Streams) == 1:
		return leading
	case !status.Election.Leading && status.Election.Holder != "" && len(status.Streams) == 0:
		return standingBy
	}
	return unsettled
}

// settle waits until one of the replicas leads and the rest stand by, and
// returns the leader's index.
func settle(t *testing.T, replicas ...*rig.Process) (leader int) {
	t.Helper()
	rig.Await(t, func() error {
		count := map[role]int{}
		for i, r := range replicas {
			role := roleOf(r)
			if count[role]++; role == leading {
				leader = i
			}
		}
		if count[leading] != 1 || count[unsettled] != 0 {
			return fmt.Errorf("the replicas are %v", count)
		}
		return nil
	})
	return leader
}
