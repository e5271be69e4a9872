package library_test

import (
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A viewer has seen a collection through a Healer. Its function gives its next watch.
type viewer struct {
	name  string
	watch func() *watch
}

// viewers see the objects in every form, and in every way that makes their view
// known. Each has a Healer of its own.
func viewers(t *testing.T, s *collection, path *rig.Proxy, objects ...string) (all []viewer) {
	t.Helper()
	for name, form := range forms {
		from := func(c *client, version string) func() *watch {
			return func() *watch { return c.watch(s.Path()+"?watch=1&resourceVersion="+version, form) }
		}
		newcomer := func() *client { return newClient(t, serve(t, newHealer(t, path.Config(), largeMemory))) }

		c := newcomer()
		all = append(all, viewer{name + ", listed", from(c, c.list(s.Path(), form))})

		c = newcomer()
		open := from(c, c.list(s.Path(), form))()
		all = append(all, viewer{name + ", watching", func() *watch { return open }})

		c = newcomer()
		first := c.watch(s.Path()+"?watch=1", form)
		events := first.want(objects...)
		rig.Must(t, first.body.Close())
		all = append(all, viewer{name + ", back with its last version", from(c, events[len(events)-1].subject().GetResourceVersion())})
	}
	return all
}

// wantDifference also checks that deletions have their last bodies, and that
// nothing follows.
func wantDifference(t *testing.T, s *collection, all []viewer, want ...string) {
	t.Helper()
	var watches []*watch
	for _, w := range all {
		watches = append(watches, w.watch())
	}
	for i, w := range watches {
		for n, e := range w.want(want...) {
			testkit.Equal(t, e.subject().GetLabels()["of"], e.subject().GetName(), all[i].name+": label")
			testkit.Equal(t, e.Object.GetKind() != "", true, all[i].name+": has a kind")
			testkit.Equal(t, e.Object.Object["columnDefinitions"] != nil, n == 0 && e.Object.GetKind() == "Table", all[i].name+": has columns")
		}
	}
	s.put("last")
	for _, w := range watches {
		w.want("ADDED last")
	}
}

func TestLostHistoryAndARestoreAreHealed(t *testing.T) {
	path := rig.NewProxy(t, plane.Config(), faults.Options{})
	builtIn, custom := configMaps(t), widgets(t)
	collections, seen := []*collection{builtIn, custom}, map[*collection][]viewer{}
	unknown := newClient(t, serve(t, newHealer(t, path.Config(), 0)))

	t.Log("a restart, which empties the watch cache")
	for _, s := range collections {
		s.put("again", "changed", "gone", "still")
		seen[s] = viewers(t, s, path, "ADDED again", "ADDED changed", "ADDED gone", "ADDED still")
	}
	expired := builtIn.Path() + "?watch=1&resourceVersion=" + unknown.list(builtIn.Path(), api.JSON)
	path.Away(func() {
		for _, s := range collections {
			s.remove("again", "gone")
			s.put("changed", "again")
		}
		rig.Must(t, plane.RestartAPIServer(t.Context()))
	})
	for _, s := range collections {
		wantDifference(t, s, seen[s], "DELETED again", "DELETED gone", "MODIFIED changed", "ADDED again")
	}
	for name, form := range forms {
		want := newClient(t, plane.Config()).watch(expired, form).want("ERROR 410", "END")
		testkit.Equal(t, unknown.watch(expired, form).want("ERROR 410", "END"), want, name+", with no memory")
	}

	t.Log("a restore")
	s := configMaps(t)
	s.put("changed", "revived", "still")
	backup, err := plane.Snapshot(t.Context())
	rig.Must(t, err)
	for range 30 { // So that the server's own writes do not catch up.
		s.put("changed")
	}
	s.remove("revived")
	s.put("undone")
	all := viewers(t, s, path, "ADDED changed", "ADDED still", "ADDED undone")
	noMemory := unknown.watch(s.Path()+"?watch=1&resourceVersion="+unknown.list(s.Path(), api.JSON), api.JSON)
	rig.Must(t, plane.Restore(t.Context(), backup, 0))
	noMemory.want("ERROR 410", "END")
	wantDifference(t, s, all, "DELETED undone", "MODIFIED changed", "ADDED revived")
}

func TestHistoryPastTheMemoryIsA410(t *testing.T) {
	shortParallel(t)
	healed, path := behindFaults(t, 100<<10)
	small, large, growing := configMaps(t), configMaps(t), configMaps(t)
	bulk := strings.Repeat("x", 200<<10)
	large.putData("bulk", bulk)
	watches := map[*collection]*watch{}
	for _, s := range []*collection{small, large, growing} {
		s.put("gone")
		watches[s] = healed.watch(s.Path()+"?watch=1&resourceVersion="+healed.list(s.Path(), api.JSON), api.JSON)
	}
	growing.putData("bulk", bulk)
	watches[growing].want("ADDED bulk")

	path.Away(func() {
		for s := range watches {
			s.remove("gone")
			// The first may be for a replay, which a watch can do without.
			path.Inject(faults.ExpiredEvent(), faults.Namespace(s.Namespace), faults.Times(2), faults.Matching(func(r faults.Request) bool {
				return r.Verb == faults.VerbWatch && r.ResourceVersion != ""
			}))
		}
	})
	watches[small].want("DELETED gone")
	watches[large].want("ERROR 410", "END")
	watches[growing].want("ERROR 410", "END")
}
