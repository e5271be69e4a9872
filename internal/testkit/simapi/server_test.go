package simapi_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// The tests read the server with client-go, which knows the real one.

func ok[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// drain describes the events of a watch until it ends.
func drain(w watch.Interface) string {
	var seen []string
	for e := range w.ResultChan() {
		if status, failed := e.Object.(*metav1.Status); failed {
			seen = append(seen, fmt.Sprint(e.Type, " ", status.Code))
			continue
		}
		o := ok(meta.Accessor(e.Object))
		seen = append(seen, fmt.Sprintf("%s %s@%s", e.Type, o.GetName(), o.GetResourceVersion()))
	}
	return strings.Join(seen, ", ")
}

func names(list runtime.Object) string {
	var all []string
	for _, item := range ok(meta.ExtractList(list)) {
		all = append(all, ok(meta.Accessor(item)).GetName())
	}
	return strings.Join(all, " ")
}

func protobufPods(s *simapi.Server, opts metav1.ListOptions) *rest.Request {
	scheme := runtime.NewScheme()
	cfg := ok(s.Config(), corev1.AddToScheme(scheme))
	cfg.APIPath, cfg.GroupVersion = "/api", &corev1.SchemeGroupVersion
	cfg.ContentType, cfg.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return ok(rest.RESTClientFor(cfg)).Get().Resource("pods").VersionedParams(&opts, runtime.NewParameterCodec(scheme))
}

func client(s *simapi.Server, r simapi.Resource) dynamic.ResourceInterface {
	return ok(dynamic.NewForConfig(s.Config())).Resource(r.GVR())
}

func TestEveryRepresentation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := simapi.New(), t.Context()
		s.Put(simapi.Pods, "shop/b", `{"metadata":{"labels":{"app":"x"}}}`)
		s.Put(simapi.Pods, "shop/a", `{"metadata":{"labels":{"app":"x"}}}`)
		partial := ok(metadata.NewForConfig(s.Config())).Resource(simapi.Pods.GVR())
		testkit.Equal(t, names(ok(client(s, simapi.Pods).List(ctx, metav1.ListOptions{}))), "a b")
		testkit.Equal(t, names(ok(partial.List(ctx, metav1.ListOptions{}))), "a b")
		testkit.Equal(t, names(ok(protobufPods(s, metav1.ListOptions{}).Do(ctx).Get())), "a b")

		opts := metav1.ListOptions{
			Watch: true, LabelSelector: "app=x", TimeoutSeconds: new(int64(10)), AllowWatchBookmarks: true,
			SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
		}
		seen, began := make(chan string), time.Now()
		for _, w := range []watch.Interface{
			ok(client(s, simapi.Pods).Watch(ctx, opts)), ok(partial.Watch(ctx, opts)), ok(protobufPods(s, opts).Watch(ctx)),
		} {
			go func() { seen <- drain(w) }()
		}
		s.Put(simapi.Pods, "shop/a")
		s.Put(simapi.Pods, "shop/b", `{"metadata":{"labels":null}}`)
		s.Put(simapi.Pods, "shop/c")
		for range 3 {
			testkit.Equal(t, <-seen, "ADDED a@7, ADDED b@6, BOOKMARK @7, MODIFIED a@8, DELETED b@9, BOOKMARK @10")
		}
		testkit.Equal(t, time.Since(began).String(), "10s")
	})
}

func TestPagesAreOneSnapshotUntilCompacted(t *testing.T) {
	s, ctx := simapi.New(), t.Context()
	s.Install(simapi.Widgets)
	for _, key := range []string{"shop/a", "shop/b", "shop/c"} {
		s.Put(simapi.Widgets, key)
	}
	widgets := client(s, simapi.Widgets)
	first := ok(widgets.List(ctx, metav1.ListOptions{Limit: 2}))
	s.Delete(simapi.Widgets, "shop/c")
	next := metav1.ListOptions{Limit: 2, Continue: first.GetContinue()}
	exact := metav1.ListOptions{ResourceVersion: first.GetResourceVersion(), ResourceVersionMatch: metav1.ResourceVersionMatchExact}
	testkit.Equal(t, names(first), "a b")
	testkit.Equal(t, names(ok(widgets.List(ctx, next))), "c")
	testkit.Equal(t, names(ok(widgets.List(ctx, exact))), "a b c")

	s.Compact()
	for _, opts := range []metav1.ListOptions{next, exact} {
		if _, err := widgets.List(ctx, opts); !apierrors.IsResourceExpired(err) {
			t.Errorf("List(%+v) = %v, want 410", opts, err)
		}
	}
}

func TestResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simapi.New()
		from := func(r simapi.Resource, version string) string {
			return drain(ok(client(s, r).Watch(t.Context(), metav1.ListOptions{
				ResourceVersion: version, TimeoutSeconds: new(int64(5)), AllowWatchBookmarks: true,
			})))
		}
		s.Put(simapi.Pods, "shop/a")
		backup := s.Snapshot()
		s.Put(simapi.Pods, "shop/a")
		s.Put(simapi.Pods, "shop/b")
		testkit.Equal(t, from(simapi.Pods, "7"), "ADDED b@8")
		s.Restart()
		testkit.Equal(t, from(simapi.Pods, "7"), "ERROR 410")
		testkit.Equal(t, from(simapi.Pods, "8"), "")

		s.Restore(backup)
		s.Put(simapi.Pods, "shop/c")
		testkit.Equal(t, from(simapi.Pods, "8"), "")
		var written []string
		for _, c := range s.Written(simapi.Pods, simapi.Selection{}) {
			written = append(written, fmt.Sprintf("%s %s@%s", c.Type, c.Name, c.ResourceVersion))
		}
		testkit.Equal(t, strings.Join(written, ", "), "ADDED a@6, MODIFIED a@7, ADDED b@8, DELETED b@6, MODIFIED a@6, ADDED c@7")

		minimal := simapi.Widgets
		minimal.Aggregated = true
		s.Install(minimal)
		testkit.Equal(t, from(minimal, s.Put(minimal, "shop/w")), "ADDED w@x9")
	})
}

func TestAnswers(t *testing.T) {
	const streaming = "/api/v1/pods?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"
	for _, tc := range []struct {
		path     string
		behavior simapi.Behavior
		want     int
	}{
		{"/apis/apps/v1", simapi.Behavior{}, 200},
		{"/apis/apps/v1", simapi.Behavior{BrokenGroups: []string{"apps"}}, 503},
		{"/apis/apps/v1", simapi.Behavior{HiddenGroups: []string{"apps"}}, 404},
		{"/apis/apps/v1/deployments", simapi.Behavior{HiddenGroups: []string{"apps"}}, 200},
		{"/apis/example.com/v1/widgets", simapi.Behavior{}, 404},
		{"/api/v1/namespaces/shop/nodes", simapi.Behavior{}, 404},
		{"/api/v1/pods?fieldSelector=spec.color%3Dred", simapi.Behavior{}, 400},
		{"/api/v1/pods?resourceVersion=99&resourceVersionMatch=NotOlderThan", simapi.Behavior{}, 504},
		{"/api/v1/pods?watch=1&resourceVersion=1", simapi.Behavior{GoneAsStatus: true}, 410},
		{"/api/v1/pods", simapi.Behavior{Token: "secret"}, 401},
		{"/api/v1/pods", simapi.Behavior{Refuse: simapi.Request.Forbidden}, 403},
		{streaming, simapi.Behavior{}, 200},
		{streaming, simapi.Behavior{NoStreamingLists: true}, 422},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := simapi.New()
			s.Set(func(b *simapi.Behavior) { *b = tc.behavior })
			resp, err := s.RoundTrip(ok(http.NewRequestWithContext(t.Context(), http.MethodGet, tc.path, nil)))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			if resp.StatusCode != tc.want {
				t.Errorf("GET %s with %+v = %d, want %d", tc.path, tc.behavior, resp.StatusCode, tc.want)
			}
		})
	}
}
