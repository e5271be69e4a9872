package library_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// twenty returns as many names in order, each with a prefix and a suffix.
func twenty(prefix, suffix string) (lines []string) {
	for i := range 20 {
		lines = append(lines, fmt.Sprintf("%se%02d%s", prefix, i, suffix))
	}
	return lines
}

func createTwenty(t *testing.T, w *rig.Writer) {
	t.Helper()
	for _, name := range twenty("", "") {
		rig.Must(t, w.Create(t.Context(), name, nil))
	}
}

func TestEventsInAnEtcdOfTheirOwn(t *testing.T) {
	t.Parallel()
	own := ownPlane(t, controlplane.Options{EventsEtcd: true})
	rig.Must(t, own.AdvanceEvents(t.Context(), 1000))

	t.Run("come before their namespace leaves", func(t *testing.T) {
		namespace := own.CreateNamespace(t, metav1.ObjectMeta{GenerateName: "test-", Labels: map[string]string{"team": "a"}})
		f := rig.Follow(t, own.Config(), options{Resources: []string{"events"}, NamespaceSelector: "team=a"})
		f.AwaitLive(t)
		release := f.Block()
		defer release()
		createTwenty(t, rig.NewWriter(own, rig.Target{Kind: rig.Events, Namespace: namespace}))
		_, err := own.Client.CoreV1().Namespaces().Patch(t.Context(), namespace, types.MergePatchType, []byte(`{"metadata":{"labels":null}}`), metav1.PatchOptions{})
		rig.Must(t, err)
		rig.Await(t, func() error {
			if namespaces := f.Status()[1]; namespaces.Objects > 0 {
				return fmt.Errorf("%d namespaces are selected", namespaces.Objects)
			}
			return nil
		})
		release()
		wantEvents(t, f, slices.Concat(twenty("ADDED ", ""), twenty("DELETED ", " inferred"))...)
	})

	// This is last, since the server goes on using the lease that it ends.
	t.Run("expire at one version, and all come through a cut", func(t *testing.T) {
		target := rig.NewTarget(t, own, rig.Events)
		createTwenty(t, rig.NewWriter(own, target))
		path := rig.NewProxy(t, own.Config(), faults.Options{})
		f := rig.Follow(t, path.Config(), rig.Options[metav1.PartialObjectMetadata](target))
		f.AwaitLive(t)
		path.AwaitWatch()
		cut := path.Inject(faults.Cut(1500), faults.Watches(), faults.Interrupt(), faults.Times(2))
		rig.Must(t, own.ExpireEvents(t.Context()))

		events := wantEvents(t, f, slices.Concat(twenty("ADDED ", " initial"), twenty("DELETED ", ""))...)
		testkit.Equal(t, events[39].ResourceVersion, events[20].ResourceVersion, "the last deletion's version")
		testkit.Equal(t, cut.Fired() > 0, true, "the watch was cut")
		testkit.Equal(t, f.Stats()[0].Audits, 0, "audits")
	})
}

// The client's own timeout ends its first watch after a part of the deletions.
func TestAHealerPassesOnEachDeletionOfAVersionOnce(t *testing.T) {
	t.Parallel()
	for _, memory := range []int64{0, 64 << 20} {
		t.Run(fmt.Sprint("memory=", memory), func(t *testing.T) {
			shortParallel(t)
			c, path := behindFaults(t, memory)
			s := configMaps(t)
			s.put(twenty("", "")...)
			version := c.list(s.Path(), api.JSON)
			rig.Must(t, plane.DeleteTogether(t.Context(), s.Kind.Resource, s.Namespace, twenty("", "")...))
			stall := path.Inject(faults.StallAfter(1500), faults.Watches(), faults.Once())

			var names []string
			for deadline := time.Now().Add(rig.Timeout); len(names) < 20 && time.Now().Before(deadline); {
				w := c.watch(s.Path()+"?watch=true&timeoutSeconds=3&resourceVersion="+version, api.JSON)
				for e, ok := w.next(); ok; e, ok = w.next() {
					names, version = append(names, e.subject().GetName()), e.subject().GetResourceVersion()
				}
			}
			testkit.Equal(t, names, twenty("", ""), "deletions")
			testkit.Equal(t, stall.Fired(), 1, "stalls")
		})
	}
}
