package library_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/rig"
)

// body is a user's own struct, and what every other T is turned into for
// comparison.
type body struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Data            map[string]string `json:"data"`
}

func TestEveryKindOfT(t *testing.T) {
	t.Parallel()
	const asProtobuf, asJSON, asEither = "application/vnd.kubernetes.protobuf", "application/json", ""
	for name, test := range map[string]func(*testing.T){
		"built-in":     kindOfT[corev1.ConfigMap](asProtobuf, true),
		"own struct":   kindOfT[body](asJSON, true),
		"unstructured": kindOfT[unstructured.Unstructured](asJSON, true),
		"raw":          kindOfT[json.RawMessage](asJSON, true),
		"metadata":     kindOfT[metav1.PartialObjectMetadata](asEither, false),
	} {
		t.Run(name, test)
	}
}

func kindOfT[T any](contentType string, hasData bool) func(*testing.T) {
	return func(t *testing.T) { //nolint:thelper // it is the body of a test
		shortParallel(t)
		ctx := t.Context()
		target, w := newTarget(t, rig.ConfigMaps)
		var answers testkit.Log
		cfg := plane.Config()
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchContentTypes{next, &answers} })

		rig.Must(t, w.Create(ctx, "a", data("één")))
		f := rig.Follow(t, cfg, rig.Options[T](target))
		f.AwaitLive(t)
		rig.Must(t, w.Patch(ctx, "a", data("二")))
		rig.Must(t, w.Delete(ctx, "a"))

		events := wantEvents(t, f, "ADDED a initial", "MODIFIED a", "DELETED a")
		rig.Must(t, check.Lossless(rig.CatchUp(t, f, w, 1)))
		for i, value := range []string{"één", "二", "二"} {
			e := events[i]
			var got body
			text, err := json.Marshal(e.Object)
			rig.Must(t, err)
			rig.Must(t, json.Unmarshal(text, &got))

			testkit.Equal(t, e.Resource, target.Kind.Resource, "resource")
			testkit.Equal(t, got.TypeMeta, metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, "type")
			testkit.Equal(t, []string{got.Metadata.Namespace, got.Metadata.Name, string(got.Metadata.UID), got.Metadata.ResourceVersion}, []string{e.Namespace, e.Name, string(e.UID), e.ResourceVersion}, "identity in the body")

			if !hasData {
				value = ""
			}
			testkit.Equal(t, got.Data["key"], value, "data")
		}
		if got := answers.Lines(""); len(got) == 0 || slices.ContainsFunc(got, func(s string) bool { return !strings.HasPrefix(s, contentType) }) {
			t.Errorf("the watches came as %q, want %s", got, contentType)
		}
	}
}

// watchContentTypes logs the content type of each watch that is served.
type watchContentTypes struct {
	next http.RoundTripper
	log  *testkit.Log
}

func (w watchContentTypes) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusOK && r.URL.Query().Has("watch") {
		_, _ = w.log.Write([]byte(response.Header.Get("Content-Type") + "\n"))
	}
	return response, err
}

func TestIDIsTheSameInEveryRepresentation(t *testing.T) {
	shortParallel(t)
	target, w := newTarget(t, rig.ConfigMaps)
	rig.Must(t, w.Seed(t.Context()))
	before := len(w.Written())
	typed := rig.Follow(t, plane.Config(), rig.Options[corev1.ConfigMap](target))
	metadata := rig.Follow(t, plane.Config(), rig.Options[metav1.PartialObjectMetadata](target))
	typed.AwaitLive(t)
	metadata.AwaitLive(t)
	rig.Must(t, w.Round(t.Context()))
	testkit.Equal(t, rig.CatchUp(t, metadata, w, before).Delivered[before:], rig.CatchUp(t, typed, w, before).Delivered[before:], "events")
}

func TestWrongKindEndsRun(t *testing.T) {
	shortParallel(t)
	target, w := newTarget(t, rig.ConfigMaps)
	rig.Must(t, w.Create(t.Context(), "a", nil))
	f := rig.Follow(t, plane.Config(), rig.Options[corev1.Secret](target))
	if err := f.AwaitEnd(t); err == nil || !strings.Contains(err.Error(), "Secret") || !strings.Contains(err.Error(), "ConfigMap") {
		t.Errorf("Run returned %v, want an error that names both kinds", err)
	}
	testkit.Equal(t, len(f.Events.All()), 0, "number of events")
}

type widget struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Size     int               `json:"size"`
}

func TestUndecodableObjectIsOneEventWithErr(t *testing.T) {
	shortParallel(t)
	ctx := t.Context()
	target, w := newWidgets(t)
	size := func(value any) map[string]any { return map[string]any{"size": value} }
	rig.Must(t, w.Create(ctx, "listed", size("large")))
	full := rig.Follow(t, plane.Config(), rig.Options[widget](target))
	metadata := rig.Follow(t, plane.Config(), rig.Options[metav1.PartialObjectMetadata](target))
	full.AwaitLive(t)
	metadata.AwaitLive(t)

	rig.Must(t, w.Create(ctx, "watched", size("small")))
	rig.Must(t, w.Create(ctx, "good", size(1)))
	rig.Must(t, w.Patch(ctx, "listed", size(2)))
	rig.Must(t, w.Delete(ctx, "watched"))
	rig.Must(t, w.Create(ctx, "watched", size(3)))

	events := wantEvents(t, full, "ADDED listed initial undecodable", "ADDED watched undecodable", "ADDED good",
		"MODIFIED listed", "DELETED watched undecodable", "ADDED watched")
	testkit.Equal(t, events[1].Object.Metadata.Name, "watched", "name in the undecodable object")
	testkit.Equal(t, events[3].Object.Size, 2, "corrected size")
	rig.Must(t, check.Lossless(rig.CatchUp(t, full, w, 1)))
	wantEvents(t, metadata, "ADDED listed initial", "ADDED watched", "ADDED good", "MODIFIED listed", "DELETED watched", "ADDED watched")
}
