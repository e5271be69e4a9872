package library_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// Each test here is a failure that users of another client met in the field.

func TestFailedFirstWatchIsRetriedWithoutReplay(t *testing.T) {
	shortParallel(t)
	target, w := newTarget(t, rig.ConfigMaps)
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	rig.Must(t, w.Create(t.Context(), "old", nil))
	first := proxy.Inject(faults.Reset(), faults.Watches(), faults.Once())
	f := rig.Follow(t, proxy.Config(), rig.Options[corev1.ConfigMap](target))
	proxy.AwaitFired(first, 1)
	f.AwaitLive(t)
	proxy.AwaitWatch()

	synced := time.Now()
	want := []string{"ADDED old initial"}
	for _, name := range []string{"a", "b", "c"} {
		proxy.AwaitFired(proxy.Inject(faults.Reset(), faults.Watches(), faults.Once()), 1)
		rig.Must(t, w.Create(t.Context(), name, nil))
		want = append(want, "ADDED "+name)
		wantEvents(t, f, want...)
	}
	for _, r := range proxy.Matching(synced, rig.IsServedWatch) {
		if r.IsStreamingList() || r.ResourceVersion == "" || r.ResourceVersion == "0" {
			t.Errorf("a reconnect asked for every object again: %s", r.Query.Encode())
		}
	}
}

func TestMetadataOnlyWatchIsReopenedAfterTheServersTimeout(t *testing.T) {
	t.Parallel()
	target, w := newWidgets(t)
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	opts := rig.Options[metav1.PartialObjectMetadata](target)
	opts.MaxSilence = 6 * time.Second
	f := rig.Follow(t, proxy.Config(), opts)

	proxy.AwaitRequests(3, time.Time{}, func(r faults.Request) bool { return rig.IsServedWatch(r) && r.EndedBy == faults.ByServer })
	rig.Must(t, w.Create(t.Context(), "late", nil))
	wantEvents(t, f, "ADDED late")
}

func TestExpiredVersionIsHealedAndDoesNotEndRun(t *testing.T) {
	shortParallel(t)
	ctx := t.Context()
	namespace := plane.Namespace(t)
	pods := plane.Client.CoreV1().Pods(namespace)
	create := func(name string) {
		_, err := pods.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
		}, metav1.CreateOptions{})
		rig.Must(t, err)
	}
	create("first")
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	f := rig.Follow(t, proxy.Config(), steadywatch.Options[corev1.Pod]{Resources: []string{"po"}, Namespaces: []string{namespace}})
	f.AwaitLive(t)

	proxy.Gap(faults.ExpiredEvent(), func() {
		create("second")
		rig.Must(t, pods.Delete(ctx, "first", metav1.DeleteOptions{}))
	})
	f.AwaitEvents(t, 3)
	create("third")
	wantEvents(t, f, "ADDED first initial", "ADDED second inferred", "DELETED first inferred", "ADDED third")
}

func TestStatusInTheStreamIsNotTakenForAnObject(t *testing.T) {
	shortParallel(t)
	// A Status has "status": "Failure", which does not decode as this.
	type widgetWithStatus struct {
		Status struct{ Ready bool } `json:"status"`
	}
	target, w := newWidgets(t)
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	rig.Must(t, w.Create(t.Context(), "unchanged", nil))
	opts := rig.Options[widgetWithStatus](target)
	opts.SendSynced = true
	f := rig.Follow(t, proxy.Config(), opts)
	f.AwaitEvents(t, 2)
	proxy.AwaitWatch()

	proxy.Inject(faults.ExpiredEvent())
	f.AwaitEvents(t, 3)
	rig.Must(t, w.Create(t.Context(), "later", nil))
	wantEvents(t, f, "ADDED unchanged initial", "SYNCED", "SYNCED", "ADDED later")
	testkit.Equal(t, len(proxy.Matching(time.Time{}, rig.IsExpired)), 1, "number of 410s")
}
