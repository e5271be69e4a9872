package controller

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A standby has only the informers of its indexes until it leads.
func TestStandbyTakesOver(t *testing.T) {
	f := newFixture(t)
	replica := func() (_ ctrl.Manager, _ *requests, stop func()) {
		options := f.managerOptions(cache.Options{SyncPeriod: new(time.Second)})
		options.LeaderElection, options.LeaderElectionReleaseOnCancel, options.RetryPeriod = true, true, new(200*time.Millisecond)
		options.LeaderElectionNamespace, options.LeaderElectionID = f.namespace, "operator"
		mgr, widgets := testkit.Value(ctrl.NewManager(plane.Config(), options)), new(requests)
		rig.Must(t, mgr.GetFieldIndexer().IndexField(t.Context(), f.newObject(), "color", colorOf))
		rig.Must(t, ctrl.NewControllerManagedBy(mgr).For(f.newObject()).Complete(widgets))
		return mgr, widgets, run(t, mgr.Start)
	}
	leader, ofLeader, stopLeader := replica()
	<-leader.Elected()
	standby, ofStandby, _ := replica()
	f.awaitState(standby.GetCache(), ctrlcache.Absent)
	rig.Must(t, errors.Join(f.probe(ctrlcache.Ready(standby.GetCache())), f.probe(ctrlcache.Live(standby.GetCache()))))

	f.install()
	f.create("a")
	ofLeader.await(t, f.key("a"))
	f.awaitList(standby.GetClient(), []string{"a"})
	stopLeader()
	for range 3 { // Only SyncPeriod brings the last.
		ofStandby.await(t, f.key("a"))
	}
}

func TestObjectThatStopsARunningInformerIsReported(t *testing.T) {
	f := newFixture(t)
	f.install()
	c := f.startCache(plane.Config(), cache.Options{})
	f.awaitList(c, nil)
	f.create("bad", func(obj *unstructured.Unstructured) { obj.Object["size"] = "large" })
	f.create("good")
	testkit.Mentions(t, f.awaitState(c, ctrlcache.Failing).Err, "cannot unmarshal string")
	rig.Must(t, plane.Dynamic.Resource(f.crd.Resource()).Namespace(f.namespace).Delete(t.Context(), "bad", metav1.DeleteOptions{}))
	f.awaitList(c, []string{"good"})
}
