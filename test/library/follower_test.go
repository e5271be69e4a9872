package library_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

type (
	options  = steadywatch.Options[unstructured.Unstructured]
	follower = rig.Follower[unstructured.Unstructured]
)

func create(t *testing.T, kind rig.Kind, namespace, name string) {
	t.Helper()
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind.Resource.GroupVersion().WithKind(kind.Name))
	object.SetName(name)
	_, err := plane.Dynamic.Resource(kind.Resource).Namespace(namespace).Create(t.Context(), object, metav1.CreateOptions{})
	rig.Must(t, err)
}

// An eventReader checks a follower's events a few at a time.
type eventReader struct {
	*follower
	t       *testing.T
	checked int
}

// next waits for events such as "ADDED a initial", and returns the last. Whether
// one is inferred depends on a race with the server, and is left out.
func (s *eventReader) next(want ...string) steadywatch.Event[unstructured.Unstructured] {
	s.t.Helper()
	events := s.AwaitEvents(s.t, s.checked+len(want))[s.checked:]
	s.checked += len(events)
	var got []string
	for _, e := range events {
		line := fmt.Sprint(e.Type, " ", e.Name)
		if e.Initial {
			line += " initial"
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Fatalf("events (-want +got):\n%s", diff)
	}
	return events[len(events)-1]
}

func readEvents(t *testing.T, f *follower) *eventReader {
	t.Helper()
	return &eventReader{follower: f, t: t}
}

// awaitProbe waits until a health route answers with the code and all the words.
func awaitProbe(t *testing.T, f *follower, path string, code int, words ...string) {
	t.Helper()
	rig.Await(t, func() error {
		w := httptest.NewRecorder()
		f.Handler().ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if w.Code != code || !hasAll(w.Body.String(), words...) {
			return fmt.Errorf("%s answers %d %q, want %d with %q", path, w.Code, w.Body, code, words)
		}
		return nil
	})
}

func awaitUnready(t *testing.T, f *follower, words ...string) {
	t.Helper()
	awaitProbe(t, f, "/readyz", http.StatusServiceUnavailable, words...)
}

func awaitReady(t *testing.T, f *follower) {
	t.Helper()
	awaitProbe(t, f, "/readyz", http.StatusOK)
}

// installAll installs CRDs at the same time.
func installAll(t *testing.T, crds []controlplane.CRD) {
	t.Helper()
	var wg sync.WaitGroup
	for _, crd := range crds {
		wg.Go(func() { plane.InstallCRD(t, crd) })
	}
	wg.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

// manyCRDs describes n kinds in one new group, and spells them.
func manyCRDs(n int) (crds []controlplane.CRD, names []string) {
	crd := controlplane.NewCRD("")
	for i := range n {
		crd.Kind = fmt.Sprint("Part", i)
		crds, names = append(crds, crd), append(names, crd.Name())
	}
	return crds, names
}
