package library_test

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestKeepObjects(t *testing.T) {
	shortParallel(t)
	ctx := t.Context()
	target, w := newTarget(t, rig.ConfigMaps)
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	rig.Must(t, w.Create(ctx, "a", data("a1")))
	opts := rig.Options[corev1.ConfigMap](target)
	forgetting := rig.Follow(t, proxy.Config(), opts)
	opts.KeepObjects = true
	keeping := rig.Follow(t, proxy.Config(), opts)
	forgetting.AwaitLive(t)
	keeping.AwaitLive(t)

	rig.Must(t, w.Create(ctx, "b", data("b1")))
	rig.Must(t, w.Patch(ctx, "a", data("a2")))
	forgetting.AwaitEvents(t, 3)
	keeping.AwaitEvents(t, 3)
	proxy.Gap(faults.ExpiredEvent(), func() {
		rig.Must(t, w.Patch(ctx, "a", data("a3")))
		rig.Must(t, w.Delete(ctx, "b"))
	})

	eventReader := []string{"ADDED a initial", "ADDED b", "MODIFIED a", "MODIFIED a inferred", "DELETED b inferred"}
	testkit.Equal(t, bodies(wantEvents(t, keeping, eventReader...)), []string{"nil → a1", "nil → b1", "a1 → a2", "a2 → a3", "b1 → b1"}, "bodies with KeepObjects")

	testkit.Equal(t, bodies(wantEvents(t, forgetting, eventReader...)), []string{"nil → a1", "nil → b1", "nil → a2", "nil → a3", "nil → "}, "bodies without")

	keeping.AwaitLive(t)
	get := func(f *rig.Follower[corev1.ConfigMap], name string) string {
		object, ok := f.Get(target.Namespace, name)
		testkit.Equal(t, ok, object != nil, "whether Get found "+name)
		return value(object)
	}
	testkit.Equal(t, []string{get(keeping, "a"), get(keeping, "b"), get(forgetting, "a")}, []string{"a3", "nil", "nil"}, "Get")
	list := keeping.List()
	if len(list) != 1 || value(list[0]) != "a3" {
		t.Fatalf("List returned %v, want a alone", list)
	}
	list[0].Data["key"] = "overwritten"
	testkit.Equal(t, get(keeping, "a"), "a3", "Get after a change to a copy")
}

func bodies(events []steadywatch.Event[corev1.ConfigMap]) []string {
	var lines []string
	for _, e := range events {
		lines = append(lines, value(e.Old)+" → "+value(e.Object))
	}
	return lines
}

func value(object *corev1.ConfigMap) string {
	if object == nil {
		return "nil"
	}
	return object.Data["key"]
}

func TestAWarmStartWithATransform(t *testing.T) {
	shortParallel(t)
	ctx := t.Context()
	target, w := newTarget(t, rig.ConfigMaps)
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	store := testkit.Value(filestore.Open(t.TempDir()))
	t.Cleanup(func() { rig.Must(t, store.Close()) })
	opts := rig.Options[corev1.ConfigMap](target)
	opts.Store, opts.KeepObjects, opts.Replay = store, true, true
	opts.Transform = func(m *corev1.ConfigMap) { m.ManagedFields = nil }
	opts.Indexes = map[string]func(*corev1.ConfigMap) []string{"value": func(m *corev1.ConfigMap) []string { return []string{value(m)} }}
	rig.Must(t, w.Create(ctx, "a", data("old")))
	first := rig.Follow(t, proxy.Config(), opts)
	first.AwaitLive(t)
	_ = first.Stop()
	want := testkit.Value(plane.Client.CoreV1().ConfigMaps(target.Namespace).Get(ctx, "a", metav1.GetOptions{}))
	want.ManagedFields, want.APIVersion, want.Kind = nil, "v1", "ConfigMap"

	rig.Must(t, w.Patch(ctx, "a", data("new")))
	outage := proxy.Inject(faults.Status(http.StatusServiceUnavailable))
	second := rig.Follow(t, proxy.Config(), opts)
	second.Lister().Wait(ctx)
	testkit.Equal(t, testkit.Value(second.Lister().ByIndex("value", "old")), []*corev1.ConfigMap{want}, "during the outage")

	outage.Lift()
	second.AwaitLive(t)
	testkit.Equal(t, bodies(wantEvents(t, second, "ADDED a", "MODIFIED a")), []string{"nil → old", "old → new"}, "bodies")
	testkit.Equal(t, len(testkit.Value(second.Lister().ByIndex("value", "new"))), 1, "objects with the new value")
}
