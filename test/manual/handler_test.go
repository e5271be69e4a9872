package manual_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/steadywatchtest"
)

// isTestHandler is for the sample that is a test itself, and stands below word for word.
func isTestHandler(r *reader, s sample) {
	if !strings.Contains(read(r.t, "test/manual/handler_test.go"), "\n"+s.text+"\n") {
		r.t.Errorf("the sample at %s differs from TestHandler", s.place)
	}
}

func TestHandler(t *testing.T) {
	server := steadywatchtest.NewServer(t)
	w, err := steadywatch.New(server.Config(), steadywatch.Options[corev1.Pod]{Resources: []string{"pods"}})
	if err != nil {
		t.Fatal(err)
	}
	var last steadywatch.Event[corev1.Pod]
	steadywatchtest.Start(t, w, func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
		last = e
		return nil
	})

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	server.Put(pod)
	server.Wait(w) // until the handler has returned nil for every change

	server.Gap(func() { server.Delete(pod) }) // the history is lost
	server.Wait(w)
	if last.Type != steadywatch.Deleted || !last.Inferred {
		t.Errorf("got %+v", last)
	}
}
