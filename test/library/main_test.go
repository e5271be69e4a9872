// Package library_test tests the Watcher and the Healer on a real control plane.
//
// All tests share one, so that their waits overlap. Those that restart or compact
// it, or measure the whole process, do not call t.Parallel, so they have it to
// themselves before the others begin. The others all begin at the same moment, so
// they limit their work with shortParallel, ownPlane and stagger. Otherwise the
// server answers too late for the tests that measure time.
package library_test

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) {
	runtime.MemProfileRate = 32 << 10 // The slow handler's heap is estimated from the profile: within 1 MiB, not the default's 5.
	rig.Main(m, func(s *rig.Suite) {
		// The tests mostly wait. With one for each core, they would not end in time.
		s.Must(flag.Set("test.parallel", "256"))
		plane = s.Plane(controlplane.Options{})
	})
}

var shortTests = make(rig.Limit, 4)

// shortParallel is t.Parallel for a test that works more than it waits. Only a few
// of those run at a time, so it must have no parallel subtests.
func shortParallel(t *testing.T) {
	t.Helper()
	t.Parallel()
	t.Cleanup(shortTests.Acquire())
}

var starting sync.Mutex

// ownPlane starts one control plane at a time, since each keeps a core busy for seconds.
func ownPlane(t *testing.T, opts controlplane.Options) *controlplane.ControlPlane {
	t.Helper()
	starting.Lock()
	defer starting.Unlock()
	return controlplane.New(t, opts)
}

func newTarget(t *testing.T, kind rig.Kind) (rig.Target, *rig.Writer) {
	t.Helper()
	target := rig.NewTarget(t, plane, kind)
	return target, rig.NewWriter(plane, target)
}

func newWidgets(t *testing.T) (rig.Target, *rig.Writer) {
	t.Helper()
	crd := controlplane.NewCRD("Widget")
	plane.InstallCRD(t, crd)
	return newTarget(t, rig.Custom(crd))
}

// wantEvents waits for as many events as are wanted, and compares all that have
// come, as lines such as "ADDED a initial". To show that something is not
// delivered, a test wants a later event.
func wantEvents[T any](t *testing.T, f *rig.Follower[T], want ...string) []steadywatch.Event[T] {
	t.Helper()
	events := f.AwaitEvents(t, len(want))
	var got []string
	for _, e := range events {
		line := string(e.Type) + " " + e.Name
		if e.Initial {
			line += " initial"
		}
		if e.Inferred {
			line += " inferred"
		}
		if e.Err != nil {
			line += " undecodable"
		}
		got = append(got, strings.TrimSpace(line))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("events (-want +got):\n%s", diff)
	}
	return events
}

func data(value string) map[string]any {
	return map[string]any{"data": map[string]any{"key": value}}
}

// awaitWarning waits for a warning that has all of the words.
func awaitWarning[T any](t *testing.T, f *rig.Follower[T], words ...string) {
	t.Helper()
	rig.Await(t, func() error {
		for _, line := range f.Warnings() {
			if hasAll(line, words...) {
				return nil
			}
		}
		return fmt.Errorf("no warning has all of %q", words)
	})
}

func hasAll(text string, words ...string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
