package library_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kdiscovery "k8s.io/client-go/discovery"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestAWatchStartedBeforeItsCRDDeliversThoughDiscoveryLags(t *testing.T) {
	shortParallel(t)
	crds, names := manyCRDs(10)
	crd, namespace, user := crds[5], plane.Namespace(t), plane.User(t)
	user.Grant(t, namespace, crd.Resource().GroupResource(), "list", "watch") // and none on CRDs
	proxy := rig.NewProxy(t, user.Config(t), faults.Options{})
	lag := proxy.Inject(faults.StaleDiscovery(crd.Group))
	s := readEvents(t, rig.Follow(t, proxy.Config(), options{Resources: names[5:6], Namespaces: []string{namespace}, SkipExisting: true}))

	awaitUnready(t, s.follower, crd.Name(), "has no resource", "waiting")
	awaitProbe(t, s.follower, "/livez", http.StatusOK)
	if warnings := s.Warnings(); len(warnings) != 1 || !hasAll(warnings[0], crd.Name(), "waiting") {
		t.Errorf("want one warning that names the resource, got %q", warnings)
	}

	installAll(t, crds)
	create(t, rig.Custom(crd), namespace, "a")
	s.next("ADDED a")
	awaitReady(t, s.follower)

	_, _, _ = kdiscovery.NewDiscoveryClientForConfigOrDie(proxy.Config()).ServerGroupsAndResources() // Only to show that it still lags.
	proxy.AwaitFired(lag, 1)
	if asked := slices.DeleteFunc(proxy.Requests(), func(r faults.Request) bool { return r.Resource.Resource != "customresourcedefinitions" }); len(asked) > 1 {
		t.Errorf("the watcher asked %d times for CRDs, which it may not read", len(asked))
	}
}

func TestEverySpellingWaitsForItsCRD(t *testing.T) {
	shortParallel(t)
	crd, namespace := controlplane.NewCRD("Sprocket"), plane.Namespace(t)
	crd.ShortNames, crd.Versions = []string{"spk"}, []string{"v1beta2"}
	var readers []*eventReader
	for _, spelling := range []string{"sprockets", "Sprocket", "spk", crd.Name(), "sprocket.v1beta2." + crd.Group} {
		f := rig.Follow(t, plane.Config(), options{Resources: []string{spelling}})
		awaitUnready(t, f, spelling, "waiting")
		readers = append(readers, readEvents(t, f))
	}
	plane.InstallCRD(t, crd)
	create(t, rig.Custom(crd), namespace, "a")
	for _, s := range readers {
		s.next("ADDED a")
	}
	plane.RemoveCRD(t, crd)
}

// followCRD installs a CRD with one object, and follows it in that namespace.
func followCRD(t *testing.T, crd controlplane.CRD) (s *eventReader, namespace string) {
	t.Helper()
	namespace = plane.Namespace(t)
	plane.InstallCRD(t, crd)
	createIn(t, crd, namespace, "a")
	s = readEvents(t, rig.Follow(t, plane.Config(), options{Resources: []string{crd.Name()}, Namespaces: []string{namespace}}))
	s.next("ADDED a initial")
	awaitReady(t, s.follower)
	return s, namespace
}

func createIn(t *testing.T, crd controlplane.CRD, namespace, name string) {
	t.Helper()
	if crd.ClusterScoped {
		namespace = ""
	}
	create(t, rig.Custom(crd), namespace, name)
}

func TestAnUpdatedCRDRepeatsNothing(t *testing.T) {
	shortParallel(t)
	crd := controlplane.NewCRD("Widget")
	namespace := plane.Namespace(t)
	plane.InstallCRD(t, crd)
	createIn(t, crd, namespace, "a")
	proxy := rig.NewProxy(t, plane.Config(), faults.Options{})
	s := readEvents(t, rig.Follow(t, proxy.Config(), options{Resources: []string{crd.Name()}}))
	s.next("ADDED a initial")
	awaitReady(t, s.follower)

	updated := time.Now()
	crd.Versions = []string{"v1", "v2"}
	plane.InstallCRD(t, crd)
	proxy.AwaitRequests(1, updated, rig.IsServedWatch) // The update ends the open one.
	createIn(t, crd, namespace, "b")
	s.next("ADDED b")
}

func TestARecreatedCRD(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		wasWide, isWide bool
		kind, version   string
	}{
		"the same":          {false, false, "Widget", "v1"},
		"as cluster-scoped": {false, true, "Widget", "v1"},
		"as namespaced":     {true, false, "Widget", "v1"},
		"with another kind": {false, false, "WidGet", "v1"},
		"at a new version":  {false, false, "Widget", "v3"},
	} {
		t.Run(name, func(t *testing.T) {
			shortParallel(t)
			crd := controlplane.NewCRD("Widget")
			crd.ClusterScoped = c.wasWide
			s, namespace := followCRD(t, crd)
			plane.RemoveCRD(t, crd)
			s.next("DELETED a")
			awaitUnready(t, s.follower, crd.Name(), "waiting")

			crd.ClusterScoped, crd.Kind, crd.Versions = c.isWide, c.kind, []string{c.version}
			plane.InstallCRD(t, crd)
			if !c.isWide {
				createIn(t, crd, plane.Namespace(t), "elsewhere")
			}
			createIn(t, crd, namespace, "b")
			if e := s.next("ADDED b"); e.Object.GetKind() != c.kind || e.Resource != crd.Resource() {
				t.Errorf("got a %s of %v, want a %s of %v", e.Object.GetKind(), e.Resource, c.kind, crd.Resource())
			}
			awaitReady(t, s.follower)
		})
	}
}

func TestACRDThatLosesTheFollowedVersion(t *testing.T) {
	shortParallel(t)
	crd := controlplane.NewCRD("Widget")
	crd.Versions = []string{"v1", "v2"} // v1 is stored, and v2 preferred
	free, namespace := followCRD(t, crd)
	pinned := readEvents(t, rig.Follow(t, plane.Config(), options{Resources: []string{"widgets.v2." + crd.Group}}))
	pinned.next("ADDED a initial")
	if version := free.Status()[0].Resource.Version; version != "v2" {
		t.Fatalf("%s is followed, want the preferred v2", version)
	}

	crd.Versions = []string{"v1"}
	plane.InstallCRD(t, crd)
	awaitUnready(t, pinned.follower, "at v1, but not at v2")
	createIn(t, crd, namespace, "b")
	if e := free.next("ADDED b"); e.Resource.Version != "v1" {
		t.Errorf("the event is of %v, want v1", e.Resource)
	}

	crd.Versions = []string{"v1", "v2"}
	plane.InstallCRD(t, crd)
	pinned.next("ADDED b")
}

func TestABrokenAPIServiceInAnotherGroupStopsNothing(t *testing.T) {
	shortParallel(t)
	group := controlplane.NewCRD("").Group
	services := plane.Dynamic.Resource(schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"})
	_, err := services.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": "v1." + group},
		"spec": map[string]any{
			"group": group, "version": "v1", "groupPriorityMinimum": int64(20000), "versionPriority": int64(10),
			"service": map[string]any{"namespace": "default", "name": "absent"},
		},
	}}, metav1.CreateOptions{})
	rig.Must(t, err)
	rig.Await(t, func() error {
		if _, _, err := plane.Client.Discovery().ServerGroupsAndResources(); err == nil || !strings.Contains(err.Error(), group) {
			return fmt.Errorf("discovery of %s is not broken yet: %w", group, err)
		}
		return nil
	})

	crd := controlplane.NewCRD("Flange")
	s := readEvents(t, rig.Follow(t, plane.Config(), options{Resources: []string{"flange"}}))
	awaitUnready(t, s.follower, "waiting")
	plane.InstallCRD(t, crd)
	createIn(t, crd, plane.Namespace(t), "a")
	s.next("ADDED a")
	plane.RemoveCRD(t, crd)
}

func TestNamesThatCannotBeFollowed(t *testing.T) {
	shortParallel(t)
	one, other := controlplane.NewCRD("Gear"), controlplane.NewCRD("Gear")
	installAll(t, []controlplane.CRD{one, other})
	rig.Await(t, func() error {
		lists, _ := plane.Client.Discovery().ServerPreferredResources() // Another test breaks a group.
		if !hasAll(fmt.Sprint(lists), one.Group, other.Group) {
			return fmt.Errorf("/apis lacks %s or %s", one.Group, other.Group)
		}
		return nil
	})
	for spelling, words := range map[string][]string{
		"gears":             {"ambiguous", one.Name(), other.Name()},
		"componentstatuses": {"componentstatuses cannot be watched"},
		"tokenreviews":      {"tokenreviews.authentication.k8s.io cannot be watched"},
		"all":               {"category", "deployments.apps"},
	} {
		if err := rig.Follow(t, plane.Config(), options{Resources: []string{spelling}}).AwaitEnd(t); !hasAll(err.Error(), words...) {
			t.Errorf("%s: got %q, want %q", spelling, err, words)
		}
	}
	for spelling, meant := range map[string]string{"deploymnets": "deployments.apps", "geras." + one.Group: one.Name()} {
		awaitUnready(t, rig.Follow(t, plane.Config(), options{Resources: []string{spelling}}), fmt.Sprintf("did you mean %q", meant))
	}
}

func TestTheBuiltInTableAgreesWithTheServer(t *testing.T) {
	shortParallel(t)
	lists, err := plane.Client.Discovery().ServerPreferredResources()
	if !kdiscovery.IsGroupDiscoveryFailedError(err) {
		rig.Must(t, err)
	}
	// With its context ended, a finder can answer from the table alone.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	client, err := api.New(plane.Config(), rig.DefaultMaxSilence)
	rig.Must(t, err)
	defer client.Close()
	offline := discovery.NewCache(ctx, client, time.Second)
	defer offline.Close()
	find := func(name, group string) (api.Resource, error) {
		q, err := discovery.Parse(name + "." + group)
		rig.Must(t, err)
		return offline.Finder(q, discovery.Type{}, api.Selection{}, func() []string { return nil }).Find(ctx)
	}

	known := 0
	for _, list := range lists {
		gv, err := schema.ParseGroupVersion(list.GroupVersion)
		rig.Must(t, err)
		for _, r := range list.APIResources {
			if _, err := find(r.Name, gv.Group); err != nil {
				continue
			}
			known++
			want := api.Resource{GroupVersionResource: gv.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced}
			for _, name := range append([]string{r.Name, r.Kind}, r.ShortNames...) {
				if got, err := find(name, gv.Group); err != nil || got != want || !slices.Contains(r.Verbs, "watch") {
					t.Errorf("%s: got %+v and %v, want %+v, which has the verbs %v", name, got, err, want, r.Verbs)
				}
			}
		}
	}
	if want := 46; known < want {
		t.Errorf("the server has %d of the table's %d resources", known, want)
	}
}
