//nolint:thelper // The function literals are the bodies of tests.
package steadywatchtest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/steadywatchtest"
)

func job(name string) batchv1.Job {
	return batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"app": "web"}}}
}

func TestEveryKindOfT(t *testing.T) {
	type own struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	const protobuf, asJSON = "application/vnd.kubernetes.protobuf", "application/json"
	t.Run("typed", kindOfT[batchv1.Job](protobuf))
	t.Run("metadata", kindOfT[metav1.PartialObjectMetadata](protobuf))
	t.Run("own", kindOfT[own](asJSON))
	t.Run("unstructured", kindOfT[unstructured.Unstructured](asJSON))
	t.Run("raw", kindOfT[json.RawMessage](asJSON))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func kindOfT[T any](contentType string) func(*testing.T) {
	return func(t *testing.T) {
		bothClocks(t, func(t *testing.T) {
			server := steadywatchtest.NewServer(t)
			cfg := server.Config()
			cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					response, err := next.RoundTrip(r)
					if err == nil && r.URL.Query().Has("watch") && !strings.HasPrefix(response.Header.Get("Content-Type"), contentType) {
						t.Errorf("a watch came as %s", response.Header.Get("Content-Type"))
					}
					return response, err
				})
			})
			server.Put(job("listed"))
			f := followAt(t, server, cfg, steadywatch.Options[T]{Resources: []string{"jobs"}})
			events := f.expect("ADDED shop/listed initial")
			server.Put(job("watched"))
			for _, e := range append(events, f.expect("ADDED shop/watched")...) {
				var got batchv1.Job
				testkit.Must(t, json.Unmarshal(testkit.Value(json.Marshal(e.Object)), &got))
				testkit.Equal(t, got.Labels["app"], "web")
			}
		})
	}
}

func TestEveryFormOfObject(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		f := follow(t, server, steadywatch.Options[batchv1.Job]{Resources: []string{"jobs"}})
		f.expect()
		raw := json.RawMessage(`{"apiVersion":"batch/v1","kind":"Job","metadata":{"namespace":"shop","name":"a","labels":{"app":"web"}}}`)
		var u unstructured.Unstructured
		var partial metav1.PartialObjectMetadata
		testkit.Must(t, errors.Join(u.UnmarshalJSON(raw), json.Unmarshal(raw, &partial)))
		forms := []any{job("a"), new(job("a")), raw, u, &u, u.Object, partial}
		for _, form := range forms {
			server.Put(form)
			server.Put(forms...) // They are all equal.
			server.Delete(form)
			f.expect("ADDED shop/a", "DELETED shop/a")
		}
	})
}

// Each type of k8s.io/api that can be listed is put with no TypeMeta, at each of its versions.
func TestEveryBuiltInKind(t *testing.T) {
	t.Parallel()
	kinds := 0
	for kind, typ := range scheme.Scheme.AllKnownTypes() {
		o, named := reflect.New(typ).Interface().(metav1.Object)
		if !named || !scheme.Scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) {
			continue
		}
		kinds++
		synctest.Test(t, func(t *testing.T) {
			server := steadywatchtest.NewServer(t)
			if kind.Version != "v1" || kind.Group == "autoscaling" {
				server.Install(steadywatchtest.Resource{Group: kind.Group, Version: kind.Version, Kind: kind.Kind})
			}
			f := follow(t, server, steadywatch.Options[unstructured.Unstructured]{
				Resources: []string{kind.Kind + "." + kind.Version + "." + kind.Group}, FieldSelector: "metadata.name=a",
			})
			f.expect()
			o.SetName("a")
			want := "ADDED a"
			if namespaced(t, server, kind) {
				o.SetNamespace("shop")
				want = "ADDED shop/a"
			}
			server.Put(o)
			testkit.Equal(t, f.expect(want)[0].Object.GroupVersionKind(), kind)
		})
	}
	if kinds < 100 {
		t.Errorf("only %d kinds", kinds)
	}
}

// namespaced asks discovery. The scopes are compared with a real server's in test/library.
func namespaced(t *testing.T, server *steadywatchtest.Server, kind schema.GroupVersionKind) bool {
	t.Helper()
	cfg, prefix := server.Config(), "/apis/"
	if kind.Group == "" {
		prefix = "/api/"
	}
	request := testkit.Value(http.NewRequestWithContext(t.Context(), http.MethodGet, cfg.Host+prefix+kind.GroupVersion().String(), nil))
	response, err := cfg.Transport.RoundTrip(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	var list metav1.APIResourceList
	testkit.Must(t, json.NewDecoder(response.Body).Decode(&list))
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind && r.Namespaced })
}

func TestSelectors(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		f := follow(t, server, podOptions{
			Resources: []string{"po"}, Namespaces: []string{"shop"}, LabelSelector: "app=web", FieldSelector: "spec.hostNetwork=false",
		})
		f.expect()
		onHost := labelled(pod("shop", "host"), "web")
		onHost.Spec.HostNetwork = true
		server.Put(labelled(pod("other", "a"), "web"), labelled(pod("shop", "db"), "db"), onHost, labelled(pod("shop", "a"), "web"), pod("shop", "a"))
		f.expect("ADDED shop/a", "DELETED shop/a")
	})
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func TestNamespacesComeAndGo(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		server.Put(pod("shop", "a"))
		byName := follow(t, server, podOptions{Resources: []string{"pods"}, NamespaceSelector: corev1.LabelMetadataName + "=shop"})
		byName.expect("ADDED shop/a initial")
		f := follow(t, server, podOptions{Resources: []string{"pods"}, NamespaceSelector: "app=web"})
		f.expect()
		server.Put(labelled(namespace("shop"), "web"))
		f.expect("ADDED shop/a")
		server.Put(namespace("shop"))
		f.expect("DELETED shop/a inferred")
		server.Delete(namespace("shop"))
		byName.expect("DELETED shop/a")
	})
}

func TestAnotherUIDIsAnotherObject(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		f := follow(t, server, podOptions{Resources: []string{"pods"}})
		f.expect()
		again := pod("shop", "a")
		again.UID, again.CreationTimestamp = "mine", metav1.NewTime(time.Unix(1e9, 0))
		server.Put(pod("shop", "a"), again)
		added := f.expect("ADDED shop/a", "DELETED shop/a", "ADDED shop/a")[2].Object
		testkit.Equal(t, added.UID, again.UID)
		testkit.Equal(t, added.CreationTimestamp.Unix(), 1e9)
	})
}

func TestAGroupMayHaveSeveralVersions(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		server.Install(widgets)
		server.Install(steadywatchtest.Resource{Group: widgets.Group, Version: "v1alpha1", Kind: "Gateway", ShortNames: []string{"gw"}, ClusterScoped: true})
		f := follow(t, server, steadywatch.Options[json.RawMessage]{Resources: []string{"widgets", "gw"}})
		f.expect()
		server.Put(widget("a", 1))
		f.expect("ADDED shop/a")
		server.Put(json.RawMessage(`{"apiVersion":"example.com/v1alpha1","kind":"Gateway","metadata":{"name":"b"}}`))
		testkit.Equal(t, f.expect("ADDED b")[0].Resource.Resource, "gateways")
	})
}

func TestStartAfterARunThatFailed(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		server.Put(pod("shop", "a"))
		w := testkit.Value(steadywatch.New(server.Config(), podOptions{Resources: []string{"pods"}}))
		testkit.Mentions(t, w.Run(t.Context(), returning(steadywatch.Abort(errors.New("enough")))), "enough")
		steadywatchtest.Start(t, w, returning(nil))
		server.Wait(w)
	})
}

func TestStartDoesNotWaitForAHandlerThatWaitsForTheTest(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		server.Put(pod("shop", "a"))
		w := testkit.Value(steadywatch.New(server.Config(), podOptions{Resources: []string{"pods"}}))
		names := make(chan string)
		steadywatchtest.Start(t, w, func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
			names <- e.Name
			return nil
		})
		testkit.Must(t, w.Status()[0].Err) // It has not been reported as stuck.
		testkit.Equal(t, <-names, "a")
	})
}

func returning(err error) func(context.Context, steadywatch.Event[corev1.Pod]) error {
	return func(context.Context, steadywatch.Event[corev1.Pod]) error { return err }
}

// recorder takes the failures of a test.
type recorder struct {
	testing.TB
	log testkit.Log
}

func (r *recorder) Errorf(format string, args ...any) { fmt.Fprintf(&r.log, format+"\n", args...) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func failure(t *testing.T, test func(testing.TB)) string {
	t.Helper()
	r := &recorder{TB: t}
	var wg sync.WaitGroup
	wg.Go(func() { test(r) })
	wg.Wait()
	return r.log.String()
}

func TestMisuseFailsTheTest(t *testing.T) {
	t.Parallel()
	type (
		server   = *steadywatchtest.Server
		resource = steadywatchtest.Resource
		misuse   = func(testing.TB, server)
	)
	put := func(o any) misuse { return func(_ testing.TB, s server) { s.Put(o) } }
	raw := func(text string) misuse { return put(json.RawMessage(text)) }
	install := func(all ...resource) misuse {
		return func(_ testing.TB, s server) {
			for _, r := range all {
				s.Install(r)
			}
			s.Put(widget("a", 1))
		}
	}
	wait := func(resource string, handled error) misuse {
		return func(tb testing.TB, s server) {
			s.Put(pod("shop", "a"))
			w := testkit.Value(steadywatch.New(s.Config(), podOptions{Resources: []string{resource}, Logger: quiet}))
			steadywatchtest.Start(tb, w, returning(handled))
			s.Wait(w)
		}
	}
	for want, misuse := range map[string]misuse{
		"Put <nil>: the object is nil":   put(nil),
		"Put *v1.Pod: the object is nil": put((*corev1.Pod)(nil)),
		"items of a slice":               put([]*corev1.Pod{pod("shop", "a")}),
		"no metadata.name":               put(pod("shop", "")),
		"no metadata.namespace":          put(pod("", "a")),
		"may not contain '/'":            put(pod("shop", "a/b")),
		"RFC 1123":                       put(pod(`sh"op`, "a")),
		"cluster-scoped":                 put(corev1.Node{ObjectMeta: pod("shop", "a").ObjectMeta}),
		"its kind is unknown":            put(widget("a", 1)),
		"at v2, not v1":                  put(autoscalingv1.HorizontalPodAutoscaler{}),
		"call Install first":             raw(`{"apiVersion":"example.com/v1","kind":"Widget"}`),
		`unknown field "spec.node"`:      raw(`{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"a","name":"a"},"spec":{"node":"n"}}`),
		`"a" is no valid Pod`:            raw(`{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":"a","name":"a"},"spec":1}`),
		`unknown field "metadata.label"`: raw(`{"apiVersion":"apiregistration.k8s.io/v1","kind":"APIService","metadata":{"name":"a","label":{}}}`),

		"not a domain":                    install(resource{Version: "v1", Kind: "Widget"}),
		`invalid Version ""`:              install(resource{Group: "example.com", Kind: "Widget"}),
		"has widgets.example.com already": install(widgets, widgets),
		"2 groups have the kind Widget":   install(widgets, resource{Group: "example.org", Version: "v1", Kind: "Widget"}),
		"have been put already":           install(resource{Version: "v1", Kind: "Namespace"}),

		`there is no Pod "shop/a"`: func(_ testing.TB, s server) { s.Delete(pod("shop", "a")) },
		"the function is nil":      func(_ testing.TB, s server) { s.Gap(nil) },
		"is nil, or is not a":      func(_ testing.TB, s server) { s.Wait((*steadywatch.Watcher[corev1.Pod])(nil)) },
		"another Gap":              func(_ testing.TB, s server) { s.Gap(func() { s.Gap(func() {}) }) },
		"inside a Gap":             func(tb testing.TB, s server) { s.Gap(func() { wait("pods", nil)(tb, s) }) },
		"is Run running?": func(_ testing.TB, s server) {
			s.Wait(testkit.Value(steadywatch.New(s.Config(), podOptions{Resources: []string{"pods"}})))
		},

		"the database is down":         wait("pods", errors.New("the database is down")),
		"Run has returned: enough":     wait("pods", steadywatch.Abort(errors.New("enough"))),
		"Run has returned: wrong kind": wait("secrets", nil),
		`did you mean "pods"`:          wait("pdos", nil),
	} {
		synctest.Test(t, func(t *testing.T) {
			if got := failure(t, func(tb testing.TB) { misuse(tb, steadywatchtest.NewServer(tb)) }); !strings.Contains(got, want) {
				t.Errorf("the test failed with %q, want %q", got, want)
			}
		})
	}
}

func TestAWaitingWatcherFindsAResourceAtOnce(t *testing.T) {
	for range 20 { // Without the definition, a poll may be lucky.
		synctest.Test(t, func(t *testing.T) {
			server := steadywatchtest.NewServer(t)
			f := follow(t, server, steadywatch.Options[Widget]{Resources: []string{"widgets"}})
			time.Sleep(10 * time.Second)
			installed := time.Now()
			server.Install(widgets)
			server.Put(widget("a", 1))
			f.expect("ADDED shop/a")
			if took := time.Since(installed); took > 600*time.Millisecond {
				t.Errorf("it took %v", took)
			}
		})
	}
}
