package library_test

import (
	"log/slog"
	"net/http"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// etcd still has the change, but not the object as it was before. A Healer with no
// memory shows what the engine makes of that: it passes on an expiry, and retries
// all else.
func TestACompactionAtTheNextChangeIsAnExpiry(t *testing.T) {
	ctx := t.Context()
	target, w := newTarget(t, rig.Events)
	rig.Must(t, w.Create(ctx, "a", nil))
	rig.Must(t, w.Modify(ctx, "a", 0))
	change, err := strconv.ParseInt(w.Written()[1].ResourceVersion, 10, 64)
	rig.Must(t, err)
	rig.Must(t, plane.CompactBefore(ctx, change))

	firstError := func(cfg *rest.Config) int32 {
		watch, err := dynamic.NewForConfigOrDie(cfg).Resource(target.Kind.Resource).Namespace(target.Namespace).
			Watch(ctx, metav1.ListOptions{ResourceVersion: strconv.FormatInt(change-1, 10), TimeoutSeconds: new(int64(10))})
		rig.Must(t, err)
		defer watch.Stop()
		if status, ok := (<-watch.ResultChan()).Object.(*metav1.Status); ok {
			return status.Code
		}
		return 0
	}
	healer, err := steadywatch.NewHealer(plane.Config(), steadywatch.HealOptions{Logger: slog.New(slog.DiscardHandler)})
	rig.Must(t, err)
	defer healer.Close()

	testkit.Equal(t, firstError(plane.Config()), http.StatusInternalServerError, "the server's error")
	testkit.Equal(t, firstError(healer.Config()), http.StatusGone, "the Healer's error")
}
