package library_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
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
