package controller

import (
	"errors"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestCRDComesLateGoesAndComesBack(t *testing.T) {
	t.Parallel()
	for name, form := range forms {
		for _, layout := range []string{"all namespaces", "DefaultNamespaces", "ByObject.Namespaces", "cluster-scoped"} {
			t.Run(name+"/"+layout, func(t *testing.T) {
				f := newFixture(t)
				f.form, f.crd.ClusterScoped = form, layout == "cluster-scoped"
				comesLateGoesAndComesBack(f, layout)
			})
		}
	}
}

func comesLateGoesAndComesBack(f *fixture, layout string) {
	byObject := cache.ByObject{
		Label:     testkit.Value(labels.Parse("color")),
		Transform: func(obj any) (any, error) { obj.(client.Object).SetGenerateName("transformed"); return obj, nil },
	}
	var opts cache.Options
	switch two := (map[string]cache.Config{f.namespace: {}, plane.Namespace(f): {}}); layout {
	case "ByObject.Namespaces":
		byObject.Namespaces = two
	case "DefaultNamespaces", "cluster-scoped":
		opts.DefaultNamespaces = two
	}
	opts.ByObject = map[client.Object]cache.ByObject{f.newObject(): byObject}
	mgr := f.newManager(plane.Config(), opts)
	c, reader := mgr.GetCache(), mgr.GetClient()
	rig.Must(f, mgr.GetFieldIndexer().IndexField(f.Context(), f.newObject(), "color", colorOf))
	var widgets, configMaps requests
	rig.Must(f, ctrl.NewControllerManagedBy(mgr).Named("widgets").For(f.newObject()).Complete(&widgets))
	rig.Must(f, ctrl.NewControllerManagedBy(mgr).For(new(corev1.ConfigMap)).Owns(f.newObject()).Complete(&configMaps))
	handler := newMirror(f.T, c, f.newObject())
	run(f.T, mgr.Start)

	owner, err := plane.Client.CoreV1().ConfigMaps(f.namespace).Create(f.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, metav1.CreateOptions{})
	rig.Must(f, err)
	configMaps.await(f.T, client.ObjectKeyFromObject(owner))
	owned := func(obj *unstructured.Unstructured) {
		obj.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))})
	}

	for _, round := range []string{"first", "second"} {
		rig.Must(f, f.readsAsAbsent(reader))
		if err := f.awaitState(c, ctrlcache.Absent).Err; !meta.IsNoMatchError(err) {
			f.Errorf("the cause of the absence is %v", err)
		}
		red, blue := round+"-red", round+"-blue"
		f.install()
		installed := time.Now()
		f.create("unselected")
		if layout == "DefaultNamespaces" || layout == "ByObject.Namespaces" {
			f.create("elsewhere", colored("red"), in("default"))
		}
		f.create(red, colored("red"), owned)
		f.create(blue, colored("blue"))
		widgets.await(f.T, f.key(red))
		f.Log("reconciled after", time.Since(installed))
		configMaps.await(f.T, client.ObjectKey{Namespace: f.key("").Namespace, Name: "owner"})
		handler.await(red, blue)
		f.awaitList(reader, []string{red, blue})
		f.awaitList(reader, []string{red}, client.MatchingFields{"color": "red"})
		got := f.newObject()
		rig.Must(f, reader.Get(f.Context(), f.key(red), got))
		testkit.Equal(f, got.GetGenerateName(), "transformed")
		f.awaitState(c, ctrlcache.Watching)

		f.remove()
		removed := time.Now()
		f.awaitState(c, ctrlcache.Absent)
		f.Log("absent after", time.Since(removed))
		handler.await()
	}
	rig.Must(f, f.readsAsAbsent(reader))
	rig.Await(f, func() error {
		if _, err := mgr.GetRESTMapper().RESTMapping(f.kind.GroupKind(), f.kind.Version); !meta.IsNoMatchError(err) {
			return errors.Join(errors.New("the manager's mapper still has the kind"), err)
		}
		return nil
	})
}

// The cache is away meanwhile, so it sees no deletion, and perhaps no 404.
func TestCRDIsReplaced(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, after, limited bool }{
		"same scope":                    {},
		"to the cluster":                {after: true},
		"to the cluster, when limited":  {after: true, limited: true},
		"to namespaces":                 {before: true},
		"to namespaces, of which a few": {before: true, limited: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.crd.ClusterScoped = c.before
			f.install()
			f.create("old")
			var opts cache.Options
			if c.limited {
				opts.DefaultNamespaces = map[string]cache.Config{f.namespace: {}}
			}
			proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
			mgr := f.newManager(proxy.Config(), opts)
			var owners requests
			rig.Must(t, ctrl.NewControllerManagedBy(mgr).Named("widgets").For(f.newObject()).Owns(new(corev1.Secret)).Complete(&owners))
			handler := newMirror(t, mgr.GetCache(), f.newObject())
			run(t, mgr.Start)
			owners.await(t, f.key("old"))

			proxy.Away(func() {
				f.remove()
				f.crd.ClusterScoped = c.after
				f.install()
				f.create("new")
				if c.limited && !c.after {
					f.create("elsewhere", in("default"))
				}
			})
			handler.await("new")
			rig.Await(t, func() error { return mgr.GetClient().Get(t.Context(), f.key("new"), f.newObject()) })
			f.awaitList(mgr.GetClient(), []string{"new"})

			// Owns takes the owner's scope from the manager's mapper.
			_, err := plane.Client.CoreV1().Secrets(f.namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Name: "owned", OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(&metav1.ObjectMeta{Name: "owner", UID: "1"}, f.kind)},
			}}, metav1.CreateOptions{})
			rig.Must(t, err)
			owners.await(t, f.key("owner"))
		})
	}
}

func TestVersionGoesAndComesBack(t *testing.T) {
	f := newFixture(t)
	f.crd.Versions = []string{"v2"}
	f.install()
	f.create("a")
	c := f.startCache(plane.Config(), cache.Options{})
	handler := newMirror(t, c, f.newObject())
	serve := func(served bool) {
		patch := `[{"op": "replace", "path": "/spec/versions/1/served", "value": ` + strconv.FormatBool(served) + `}]`
		crd := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}
		crd.SetName(f.crd.Name())
		rig.Must(t, testkit.Value(client.New(plane.Config(), client.Options{})).Patch(t.Context(), crd, client.RawPatch("application/json-patch+json", []byte(patch))))
	}
	f.awaitState(c, ctrlcache.Absent)
	f.crd.Versions = []string{"v2", "v1"}
	f.install()
	handler.await("a")

	serve(false) // The object stays, so the server sends no deletion.
	f.awaitState(c, ctrlcache.Absent)
	rig.Must(t, f.readsAsAbsent(c))
	handler.await()
	serve(true)
	handler.await("a")
}

func TestSlowHandlerMissesNoDeletion(t *testing.T) {
	f := newFixture(t)
	f.install()
	c := f.startCache(plane.Config(), cache.Options{})
	for _, name := range []string{"a", "b", "c"} {
		f.create(name)
	}
	handler := newMirror(t, c, f.newObject())
	handler.await("a", "b", "c")

	handler.mu.Lock()
	f.remove()
	f.awaitState(c, ctrlcache.Absent)
	f.install()
	f.create("b")
	handler.mu.Unlock()
	f.awaitState(c, ctrlcache.Watching)
	handler.await("b")
}

func TestRemovalWhileAbsent(t *testing.T) {
	f := newFixture(t)
	c := f.startCache(plane.Config(), cache.Options{ReaderFailOnMissingInformer: true})
	notCached := func() {
		t.Helper()
		if _, ok := errors.AsType[*cache.ErrResourceNotCached](c.List(t.Context(), f.newList())); !ok {
			t.Error("a read without an informer did not fail as not cached")
		}
	}
	notCached()
	first := testkit.Value(c.GetInformer(t.Context(), f.newObject()))
	rig.Must(t, f.readsAsAbsent(c))
	rig.Must(t, c.IndexField(t.Context(), f.newObject(), "color", colorOf))
	testkit.Mentions(t, c.IndexField(t.Context(), f.newObject(), "color", colorOf), "indexer conflict")
	ofRemovedInformer := newMirror(t, c, f.newObject())
	rig.Must(t, c.RemoveInformer(t.Context(), f.newObject()))
	testkit.Equal(t, first.IsStopped(), true)
	testkit.Equal(t, len(testkit.Value(ctrlcache.Status(c))), 0)
	notCached()

	second := testkit.Value(c.GetInformer(t.Context(), f.newObject()))
	kept, removedEarly, removedLate := newMirror(t, c, f.newObject()), newMirror(t, c, f.newObject()), newMirror(t, c, f.newObject())
	testkit.Equal(t, kept.registration.HasSynced(), true)
	for range 2 {
		rig.Must(t, second.RemoveEventHandler(removedEarly.registration))
	}
	f.install()
	f.create("a")
	removedLate.await("a")
	testkit.Mentions(t, c.List(t.Context(), f.newList(), client.MatchingFields{"color": ""}), "does not exist")
	rig.Must(t, second.RemoveEventHandler(removedLate.registration))
	f.remove()
	f.install()
	f.create("b")
	kept.await("b")
	removedLate.await("a")
	removedEarly.await()
	ofRemovedInformer.await()
}

func TestNamespacesForAClusterScopedKind(t *testing.T) {
	f := newFixture(t)
	f.crd.ClusterScoped = true
	opts := cache.Options{Scheme: f.scheme, ByObject: map[client.Object]cache.ByObject{f.newObject(): {Namespaces: map[string]cache.Config{"a": {}}}}}
	c := f.startCache(plane.Config(), opts)
	rig.Must(t, f.readsAsAbsent(c))
	f.install()
	testkit.Mentions(t, f.awaitState(c, ctrlcache.Failing).Err, "not namespaced")
	testkit.Mentions(t, c.List(t.Context(), f.newList()), "not namespaced")
	_, err := ctrlcache.New(plane.Config(), opts)
	testkit.Mentions(t, err, "not namespaced")
}
