package discovery

import (
	"slices"
	"strings"
	"testing"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

func TestSpellings(t *testing.T) {
	unwatchable := clusterWide("metrics.k8s.io/v1beta1", "interpretations", "Reading")
	unwatchable.watchable = false
	widget := namespaced("example.com/v2", "widgets", "Widget", "wd")
	widget.categories = []string{"all"}
	custom := []served{
		widget, namespaced("example.com/v1", "widgets", "Widget", "wd"), unwatchable,
		namespaced("a.example/v1", "gears", "Gear"), namespaced("b.example/v1", "gears", "Gear"),
		namespaced("serving.example/v1", "services", "Service"), namespaced("v1.example/edge", "cogs", "Cog", "widgets"),
	}
	for _, c := range []struct {
		spelling string
		typ      Type
		want     string // a resource, or a part of the error
		waits    bool
	}{
		{spelling: "po", want: "v1 pods"},
		{spelling: "Pod", want: "v1 pods"},
		{spelling: "pods.v1.", want: "v1 pods"},
		{spelling: "events", want: "v1 events"},
		{spelling: "ev.events.k8s.io", want: "events.k8s.io/v1 events"},
		{spelling: "Deployment.v1.apps", want: "apps/v1 deployments"},
		{spelling: "storageclass.storage", want: "storage.k8s.io/v1 storageclasses"},
		{spelling: "services", want: "v1 services"},
		{spelling: "services.serving.example", want: "serving.example/v1 services"},
		{spelling: "wd", want: "example.com/v2 widgets"},
		{spelling: "widgets", want: "example.com/v2 widgets"},
		{spelling: "widgets.v1.example.com", want: "example.com/v1 widgets"},
		{spelling: "cogs.v1.example", want: "v1.example/edge cogs"},
		{spelling: "cogs.edge.v1.example", want: "v1.example/edge cogs"},
		{spelling: "events", typ: Type{"events", "v1", "Event"}, want: "events.k8s.io/v1 events"},
		{spelling: "hpa", typ: Type{"autoscaling", "v1", "HorizontalPodAutoscaler"}, want: "autoscaling/v1 horizontalpodautoscalers"},
		{spelling: "cm", typ: Type{"core", "v1", "Pod"}, want: "wrong kind: configmaps holds ConfigMap"},
		{spelling: "services.serving.example", typ: Type{"core", "v1", "Service"}, want: "wrong kind"},
		{spelling: "hpa.v2.autoscaling", typ: Type{"autoscaling", "v1", "HorizontalPodAutoscaler"}, want: "wrong version"},
		{spelling: "gears", want: "ambiguous: name one of gears.a.example, gears.b.example"},
		{spelling: "interpretations", want: "cannot be watched"},
		{spelling: "all", want: "is a category"},
		{spelling: "pdos", want: `did you mean "pods"`, waits: true},
		{spelling: "widgets.exmaple.com", want: `did you mean "widgets.example.com"`, waits: true},
		{spelling: "deployments.extensions", want: `did you mean "deployments.apps"`, waits: true},
		{spelling: "flibbertigibbets", want: `"flibbertigibbets"; waiting`, waits: true},
		{spelling: "widgets.v3.example.com", want: "at v2, but not at v3", waits: true},
	} {
		q, err := Parse(c.spelling)
		if err != nil {
			t.Fatal(err)
		}
		r, err := c.typ.choose(q, builtins, true)
		if api.CauseOf(err) == api.NotFound {
			r, err = c.typ.choose(q, slices.Concat(builtins, custom), false)
		}
		got := r.GroupVersion().String() + " " + r.Resource
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) || c.waits != (api.CauseOf(err) == api.NotFound) {
			t.Errorf("%s: got %q and %v, want %q (waits: %v)", c.spelling, got, err, c.want, c.waits)
		}
	}
}

func TestWhatCannotBeAResourceIsRefused(t *testing.T) {
	for _, spelling := range []string{"", " pods", "pods/log", "pods,cm", "../secrets", "a..b", "pods?x=1", strings.Repeat("a", 500)} {
		if _, err := Parse(spelling); err == nil {
			t.Errorf("%q was accepted", spelling)
		}
	}
}

func TestOnlyAVersionThatTheUserChoseIsKept(t *testing.T) {
	for _, c := range []struct{ spelling, found, want string }{
		{"cogs.example.com", "example.com/v1", ""},
		{"cogs.v1.example.com", "example.com/v1", "v1"},
		{"cogs.edge.example.com", "example.com/edge", "edge"},
		{"cogs.v1.example", "v1.example/v1", ""},
	} {
		q, err := Parse(c.spelling)
		if got := q.narrowedTo(namespaced(c.found, "cogs", "Cog").Resource).version; err != nil || got != c.want {
			t.Errorf("%s found at %s: got %q and %v, want %q", c.spelling, c.found, got, err, c.want)
		}
	}
}
