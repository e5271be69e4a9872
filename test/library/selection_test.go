package library_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/rig"
)

func label(value string) map[string]any {
	return map[string]any{"metadata": map[string]any{"labels": map[string]string{"tier": value}}}
}

func TestLeavingALabelSelectorIsDeleted(t *testing.T) {
	shortParallel(t)
	ctx := t.Context()
	target, w := newTarget(t, rig.ConfigMaps)
	rig.Must(t, w.Create(ctx, "a", nil))
	rig.Must(t, w.Create(ctx, "outside", nil))
	rig.Must(t, w.Patch(ctx, "a", label("web")))
	opts := rig.Options[corev1.ConfigMap](target)
	opts.LabelSelector = "tier in (web, api)"
	f := rig.Follow(t, plane.Config(), opts)
	f.AwaitLive(t)

	for _, tier := range []string{"api", "db", "cache"} {
		rig.Must(t, w.Patch(ctx, "a", label(tier)))
	}
	rig.Must(t, w.Delete(ctx, "outside"))
	rig.Must(t, w.Patch(ctx, "a", label("web")))
	events := wantEvents(t, f, "ADDED a initial", "MODIFIED a", "DELETED a", "ADDED a")
	testkit.Equal(t, events[3].UID, events[0].UID, "UID after coming back")
}

func TestFieldSelector(t *testing.T) {
	shortParallel(t)
	target, w := newTarget(t, rig.ConfigMaps)
	rig.Must(t, w.Seed(t.Context()))
	opts := rig.Options[metav1.PartialObjectMetadata](target)
	opts.FieldSelector = "metadata.name=reborn"
	f := rig.Follow(t, plane.Config(), opts)
	f.AwaitLive(t)
	rig.Must(t, w.Round(t.Context()))
	wantEvents(t, f, "ADDED reborn initial", "DELETED reborn", "ADDED reborn")
}

func TestUnsupportedFieldSelectorEndsRun(t *testing.T) {
	shortParallel(t)
	target, _ := newTarget(t, rig.ConfigMaps)
	opts := rig.Options[corev1.ConfigMap](target)
	opts.FieldSelector = "spec.color=red"
	if err := rig.Follow(t, plane.Config(), opts).AwaitEnd(t); err == nil || !strings.Contains(err.Error(), "spec.color") {
		t.Errorf("Run returned %v, want an error that names the field", err)
	}
}

func TestNoNamespaceMeansAll(t *testing.T) {
	shortParallel(t)
	here, first := newWidgets(t)
	there, second := newTarget(t, here.Kind)
	rig.Must(t, first.Create(t.Context(), "a", nil))
	f := rig.Follow(t, plane.Config(), rig.Options[widget](rig.Target{Kind: here.Kind}))
	f.AwaitLive(t)
	rig.Must(t, second.Create(t.Context(), "a", nil))
	events := wantEvents(t, f, "ADDED a initial", "ADDED a")
	testkit.Equal(t, []string{events[0].Namespace, events[1].Namespace}, []string{here.Namespace, there.Namespace}, "namespaces")
}

func TestEveryKindOfResource(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.Kind{rig.ClusterRoles, rig.Events} {
		t.Run(kind.Name, func(t *testing.T) {
			shortParallel(t)
			target, w := newTarget(t, kind)
			rig.Must(t, w.Seed(t.Context()))
			before := len(w.Written())
			f := rig.Follow(t, plane.Config(), rig.Options[body](target))
			f.AwaitLive(t)
			rig.Must(t, w.Round(t.Context()))
			rig.Must(t, check.Lossless(rig.CatchUp(t, f, w, before)))
		})
	}
}

func TestForbiddenIsSaidAndRetried(t *testing.T) {
	shortParallel(t)
	target, w := newTarget(t, rig.ConfigMaps)
	rig.Must(t, w.Create(t.Context(), "a", nil))
	user := plane.User(t)
	user.Grant(t, target.Namespace, target.Kind.Resource.GroupResource(), "list")
	f := rig.Follow(t, user.Config(t), rig.Options[corev1.ConfigMap](target))

	awaitWarning(t, f, "forbidden", "watch", "configmaps", target.Namespace)
	user.Grant(t, target.Namespace, target.Kind.Resource.GroupResource(), "watch")
	f.AwaitLive(t)
	rig.Must(t, w.Delete(t.Context(), "a"))
	wantEvents(t, f, "ADDED a initial", "DELETED a")
}
