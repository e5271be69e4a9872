package servers_test

import (
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestIdleStreamsShareOneBudget(t *testing.T) {
	t.Parallel()
	for _, streams := range []int{10, 200} {
		t.Run(strconv.Itoa(streams), func(t *testing.T) {
			t.Parallel()
			proxy := rig.NewProxy(t, sharedPlane().Config(), faults.Options{})
			opts := steadywatch.Options[corev1.ConfigMap]{Resources: []string{"configmaps"}}
			for range streams {
				opts.Namespaces = append(opts.Namespaces, sharedPlane().Namespace(t))
			}
			f := rig.Follow(t, proxy.Config(), opts)
			if streams > 10 && controlplane.Before("1.31") {
				f.Promise = check.LongestWatch
			}
			f.AwaitLive(t)
			proxy.AwaitRequests(streams, time.Time{}, func(r faults.Request) bool { return rig.IsServedWatch(r) && !r.IsStreamingList() })

			from := time.Now()
			rig.Must(t, rig.Sleep(t.Context(), 150*time.Second)) // time for two bookmarks
			t.Logf("%d requests in 150 s", len(proxy.Matching(from, func(faults.Request) bool { return true })))
			rig.Must(t, check.PoliteWhenAllIdle(record.Requests(proxy.Requests()), from))
			rig.Must(t, f.Loud())
			testkit.Equal(t, f.Warnings(), nil, "warnings")
			for _, s := range f.Status() {
				testkit.Equal(t, s.Live, true, s.Name)
			}
		})
	}
}

// Each new watch of Events makes etcd read every revision since the watch's position.
func TestAnIdleStreamOfEventsKeepsItsWatch(t *testing.T) {
	t.Parallel()
	plane := sharedPlane()
	target, proxy := rig.NewTarget(t, plane, rig.Events), rig.NewProxy(t, plane.Config(), faults.Options{})
	f := rig.Follow(t, proxy.Config(), rig.Options[corev1.Event](target))
	f.AwaitLive(t)
	others := rig.NewWriter(plane, rig.NewTarget(t, plane, rig.ConfigMaps))
	rig.Must(t, others.Seed(t.Context()))
	stopWrites := others.Churn(t.Context(), 200*time.Millisecond)
	rig.Must(t, rig.Sleep(t.Context(), time.Minute))
	from := time.Now()
	rig.Must(t, rig.Sleep(t.Context(), 90*time.Second))
	rig.Must(t, stopWrites())
	testkit.Equal(t, len(proxy.Matching(from, rig.IsServedWatch)), 0, "new watches")

	writer := rig.NewWriter(plane, target)
	rig.Must(t, writer.Create(t.Context(), "first", nil))
	rig.Must(t, check.Lossless(rig.CatchUp(t, f, writer, 0)))
}

// A node may list and watch Pods only with its own name in the field selector.
func TestTheRightsOfANodeAreEnough(t *testing.T) {
	t.Parallel()
	if controlplane.Before("1.32") {
		t.Skip("a node may read all Pods before 1.32")
	}
	plane := ownPlane(t, controlplane.Options{Flags: []string{"--authorization-mode=Node"}})
	node := plane.Config()
	node.Impersonate = rest.ImpersonationConfig{UserName: "system:node:n1", Groups: []string{"system:nodes"}}
	proxy := rig.NewProxy(t, node, faults.Options{})
	forbidden := func(r faults.Request) bool { return r.Status == http.StatusForbidden }

	f := rig.Follow(t, proxy.Config(), steadywatch.Options[corev1.Pod]{
		Resources: []string{"pods"}, FieldSelector: "spec.nodeName=n1", AuditEvery: 5 * time.Second,
	})
	f.AwaitLive(t)
	_, err := plane.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       corev1.PodSpec{NodeName: "n1", Containers: []corev1.Container{{Name: "web", Image: "none"}}},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	f.AwaitEvents(t, 1)
	proxy.AwaitFired(proxy.Inject(faults.Reset(), faults.Once()), 1)
	audits := f.Stats()[0].Audits
	rig.Must(t, rig.Sleep(t.Context(), time.Minute)) // time for each kind of version read
	if more := f.Stats()[0].Audits - audits; more < 3 {
		t.Errorf("%d audits in the minute after a cut connection", more)
	}
	testkit.Equal(t, slices.ContainsFunc(proxy.Requests(), forbidden), false, "a request was refused")

	all := rig.Follow(t, proxy.Config(), steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}})
	proxy.AwaitRequests(1, time.Time{}, forbidden)
	testkit.Equal(t, len(all.Delivered()), 0, "Pods seen without the selector")
}
