package library_test

import (
	"context"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestWatchersAndAHealerShareACluster(t *testing.T) {
	t.Parallel()
	crd, namespace := controlplane.NewCRD("Widget"), plane.Namespace(t)
	plane.InstallCRD(t, crd)
	path := rig.NewProxy(t, plane.Config(), faults.Options{})
	cluster, err := steadywatch.NewCluster(path.Config(), steadywatch.ClusterOptions{})
	rig.Must(t, err)

	added := make(chan string, 1)
	start := func() (stop func()) {
		w, err := steadywatch.NewWatcher(cluster, steadywatch.Options[metav1.PartialObjectMetadata]{
			Resources: []string{crd.Resource().GroupResource().String()}, Namespaces: []string{namespace},
		})
		rig.Must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			_ = w.Run(ctx, func(_ context.Context, e steadywatch.Event[metav1.PartialObjectMetadata]) error { // It ends with ctx.
				added <- e.Name
				return nil
			})
		})
		t.Cleanup(running.Wait)
		if !w.WaitForSync(ctx) {
			t.Fatalf("not synced: %+v", w.Status())
		}
		return func() { cancel(); running.Wait() }
	}
	stopFirst := start()
	defer start()()
	healer, err := cluster.NewHealer(steadywatch.HealOptions{})
	rig.Must(t, err)
	_, err = dynamic.NewForConfigOrDie(healer.Config()).Resource(crd.Resource()).Namespace(namespace).List(t.Context(), metav1.ListOptions{})
	rig.Must(t, err)
	rig.Must(t, healer.Close())
	stopFirst()

	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(crd.Resource().GroupVersion().WithKind(crd.Kind))
	widget.SetName("bolt")
	_, err = dynamic.NewForConfigOrDie(plane.Config()).Resource(crd.Resource()).Namespace(namespace).Create(t.Context(), widget, metav1.CreateOptions{})
	rig.Must(t, err)
	select {
	case <-added:
	case <-time.After(time.Minute):
		t.Error("the second watcher got no event after the others had stopped")
	}
	for _, r := range path.Requests() {
		if r.Connection != 1 {
			t.Errorf("%s %s used connection %d", r.Verb, r.Path, r.Connection)
		}
	}
}
