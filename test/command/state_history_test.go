//go:build unix

package command_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// No list shows an object that came and went. Events have no watch cache, and so no bookmarks.
func TestExitOnSyncWaitsForAllHistory(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.Kind{rig.ConfigMaps, rig.Events} {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			target := rig.NewTarget(t, cluster, kind)
			j := newJob(t, cluster.Config(), kind.Resource.Resource, "-n", target.Namespace, "--state=state", "--exit-on-sync",
				"--exec", `sleep 0.1; echo "$STEADYWATCH_TYPE $STEADYWATCH_NAME"`)
			j.start().Exits(0)

			w := rig.NewWriter(cluster, target)
			var want strings.Builder
			for i := range 10 {
				name := fmt.Sprint("c", i)
				rig.Must(t, w.Create(t.Context(), name, nil))
				rig.Must(t, w.Delete(t.Context(), name))
				fmt.Fprintf(&want, "ADDED %[1]s\nDELETED %[1]s\n", name)
			}
			testkit.Equal(t, j.start().Exits(0).Stdout.String(), want.String())
		})
	}
}
