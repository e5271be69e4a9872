package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/steadywatch/steadywatch/ctrlcache"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Size              int `json:"size,omitempty"`
}

func (w *widget) DeepCopyObject() runtime.Object { return &widget{w.TypeMeta, *w.DeepCopy(), w.Size} }

type widgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []widget `json:"items"`
}

func (l *widgetList) DeepCopyObject() runtime.Object {
	copied := &widgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, w := range l.Items {
		copied.Items = append(copied.Items, *w.DeepCopyObject().(*widget))
	}
	return copied
}

// A form is one of the three ways to hold a widget.
type form struct {
	object client.Object
	list   client.ObjectList
}

var forms = map[string]form{
	"typed":        {new(widget), new(widgetList)},
	"unstructured": {new(unstructured.Unstructured), new(unstructured.UnstructuredList)},
	"metadata":     {new(metav1.PartialObjectMetadata), new(metav1.PartialObjectMetadataList)},
}

// A fixture is a kind and a namespace that no other test has. The CRD is not installed.
type fixture struct {
	*testing.T
	form
	crd       controlplane.CRD
	kind      schema.GroupVersionKind
	scheme    *runtime.Scheme
	namespace string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return newSerialFixture(t)
}

func newSerialFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{T: t, form: forms["typed"], crd: controlplane.NewCRD("Widget"), scheme: runtime.NewScheme(), namespace: plane.Namespace(t)}
	version := f.crd.Resource().GroupVersion()
	f.kind = version.WithKind("Widget")
	f.scheme.AddKnownTypeWithName(f.kind, new(widget))
	f.scheme.AddKnownTypeWithName(version.WithKind("WidgetList"), new(widgetList))
	metav1.AddToGroupVersion(f.scheme, version)
	rig.Must(t, corev1.AddToScheme(f.scheme))
	return f
}

func (f *fixture) newObject() client.Object {
	obj := f.object.DeepCopyObject().(client.Object)
	obj.GetObjectKind().SetGroupVersionKind(f.kind)
	return obj
}

func (f *fixture) newList() client.ObjectList {
	list := f.list.DeepCopyObject().(client.ObjectList)
	list.GetObjectKind().SetGroupVersionKind(f.kind.GroupVersion().WithKind("WidgetList"))
	return list
}

func (f *fixture) install() { f.Helper(); plane.InstallCRD(f, f.crd) }
func (f *fixture) remove()  { f.Helper(); plane.RemoveCRD(f, f.crd) }

// key is where create puts a widget.
func (f *fixture) key(name string) client.ObjectKey {
	if f.crd.ClusterScoped {
		return client.ObjectKey{Name: name}
	}
	return client.ObjectKey{Namespace: f.namespace, Name: name}
}

func (f *fixture) create(name string, edits ...func(*unstructured.Unstructured)) *unstructured.Unstructured {
	f.Helper()
	obj := new(unstructured.Unstructured)
	obj.SetGroupVersionKind(f.crd.Resource().GroupVersion().WithKind("Widget"))
	obj.SetName(name)
	obj.SetNamespace(f.key(name).Namespace)
	for _, edit := range edits {
		edit(obj)
	}
	created, err := plane.Dynamic.Resource(f.crd.Resource()).Namespace(obj.GetNamespace()).Create(f.Context(), obj, metav1.CreateOptions{})
	rig.Must(f, err)
	return created
}

func in(namespace string) func(*unstructured.Unstructured) {
	return func(obj *unstructured.Unstructured) { obj.SetNamespace(namespace) }
}

func colored(color string) func(*unstructured.Unstructured) {
	return func(obj *unstructured.Unstructured) { obj.SetLabels(map[string]string{"color": color}) }
}

func colorOf(obj client.Object) []string { return []string{obj.GetLabels()["color"]} }

// managerOptions serve nothing. Their client reads all forms from the cache.
func (f *fixture) managerOptions(opts cache.Options) ctrl.Options {
	options := ctrl.Options{NewCache: ctrlcache.New, Scheme: f.scheme, Cache: opts}
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	options.Client.Cache = &client.CacheOptions{Unstructured: true}
	return options
}

func (f *fixture) newManager(cfg *rest.Config, opts cache.Options) ctrl.Manager {
	f.Helper()
	mgr, err := ctrl.NewManager(cfg, f.managerOptions(opts))
	rig.Must(f, err)
	return mgr
}

// startCache starts the cache of a manager, and nothing else.
func (f *fixture) startCache(cfg *rest.Config, opts cache.Options) cache.Cache {
	f.Helper()
	c := f.newManager(cfg, opts).GetCache()
	run(f.T, c.Start)
	c.WaitForCacheSync(f.Context())
	return c
}

// run calls start until stop, or the end of the test.
func run(t *testing.T, start func(context.Context) error) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

// briefly is for a call that may wait, and must fail or is made again.
func (f *fixture) briefly() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), 500*time.Millisecond)
	f.Cleanup(cancel)
	return ctx
}

func sameNames(want, got []string) error {
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(func(a, b string) bool { return a < b }), cmpopts.EquateEmpty()); diff != "" {
		return fmt.Errorf("(-want +got):\n%s", diff)
	}
	return nil
}

func (f *fixture) awaitList(from client.Reader, want []string, opts ...client.ListOption) {
	f.Helper()
	rig.Await(f, func() error {
		var got []string
		list := f.newList()
		if err := from.List(f.briefly(), list, opts...); err != nil {
			return err
		}
		rig.Must(f, meta.EachListItem(list, func(obj runtime.Object) error {
			got = append(got, obj.(client.Object).GetName())
			return nil
		}))
		return sameNames(want, got)
	})
}

func (f *fixture) readsAsAbsent(from client.Reader) error {
	ctx, cancel := context.WithTimeout(f.Context(), rig.Timeout)
	defer cancel()
	get, list := from.Get(ctx, f.key("any"), f.newObject()), from.List(ctx, f.newList())
	if !meta.IsNoMatchError(get) || !meta.IsNoMatchError(list) {
		return fmt.Errorf("want no match, but Get says %w, and List %w", get, list)
	}
	return nil
}

func (f *fixture) awaitState(c cache.Cache, want ctrlcache.State) (got ctrlcache.KindStatus) {
	f.Helper()
	rig.Await(f, func() error {
		all, err := ctrlcache.Status(c)
		i := slices.IndexFunc(all, func(s ctrlcache.KindStatus) bool { return s.Kind == f.kind && s.State == want })
		if i < 0 {
			return fmt.Errorf("the status is %v with error %w, want %s", all, err, want)
		}
		got = all[i]
		return nil
	})
	return got
}

// A mirror is a handler that keeps the version of each object, and fails the test for an event
// that does not follow from the others.
type mirror struct {
	t            *testing.T
	registration toolscache.ResourceEventHandlerRegistration

	mu       sync.Mutex
	versions map[string]string
	events   int
}

func newMirror(t *testing.T, c cache.Cache, of client.Object) *mirror {
	t.Helper()
	informer, err := c.GetInformer(t.Context(), of, cache.BlockUntilSynced(false))
	rig.Must(t, err)
	m := &mirror{t: t, versions: map[string]string{}}
	m.registration, err = informer.AddEventHandler(m)
	rig.Must(t, err)
	return m
}

func (m *mirror) OnAdd(obj any, _ bool) { m.note("add", obj) }
func (m *mirror) OnUpdate(_, obj any)   { m.note("update", obj) }
func (m *mirror) OnDelete(obj any)      { m.note("delete", obj) }

func (m *mirror) note(event string, obj any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	name := obj.(client.Object).GetName()
	if _, known := m.versions[name]; known == (event == "add") {
		m.t.Errorf("a handler got an %s of %s, which it knows: %t", event, name, known)
	}
	m.events++
	if m.versions[name] = obj.(client.Object).GetResourceVersion(); event == "delete" {
		delete(m.versions, name)
	}
}

func (m *mirror) contents() map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.versions)
}

func (m *mirror) await(names ...string) {
	m.t.Helper()
	rig.Await(m.t, func() error { return sameNames(names, slices.Collect(maps.Keys(m.contents()))) })
}

// requests is a reconciler that only notes what it is asked.
type requests struct{ sync.Map }

func (r *requests) Reconcile(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
	r.Store(request.NamespacedName, true)
	return ctrl.Result{}, nil
}

// await takes a request, so that it can be awaited again.
func (r *requests) await(t *testing.T, key client.ObjectKey) {
	t.Helper()
	rig.Await(t, func() error {
		if _, ok := r.LoadAndDelete(key); !ok {
			return fmt.Errorf("%s is not reconciled", key)
		}
		return nil
	})
}
