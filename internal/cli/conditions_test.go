package cli

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// In version 1 of the expressions, an absent field made a whole condition false.
func TestFilterStateOfAnOlderVersionLosesAndAddsNoEvent(t *testing.T) {
	for _, c := range []struct {
		source    string
		first     func(team string, labelled bool) bool
		compacted bool
		want      string
	}{
		{`object.metadata.labels.team != "infra"`, func(team string, labelled bool) bool { return labelled && team != "infra" }, false, "pod/moves\npod/new\n"},
		{`object.metadata.labels.team == "web"`, func(team string, _ bool) bool { return team == "web" }, true, "pod/moves\n"},
		// Only the history could tell that bare was true before. For stays, the filter state does.
		{`object.metadata.labels.team != "infra"`, func(team string, labelled bool) bool { return labelled && team != "infra" }, true, "pod/bare\npod/moves\npod/new\n"},
	} {
		t.Run(c.source, func(t *testing.T) {
			t.Parallel()
			sim, dir := simapi.New(), t.TempDir()
			server := httptest.NewServer(sim)
			defer server.Close()
			put := func(name, labels string) { sim.Put(simapi.Pods, "shop/"+name, `{"metadata":{"labels":{`+labels+`}}}`) }
			put("bare", ``)
			put("moves", `"team":"infra"`)
			put("stays", `"team":"web"`)
			saveFilterState(t, server.URL, filepath.Join(dir, "state"), c.source, c.first)

			put("bare", `"x":"y"`)
			put("stays", `"team":"web","x":"y"`)
			put("moves", `"team":"web"`)
			put("new", ``)
			if c.compacted {
				sim.Compact()
			}
			cmd := exec.CommandContext(t.Context(), "steadywatch", "follow", "pods", "-n", "shop", "-o", "name", "--kubeconfig", os.DevNull, "--server", server.URL, "--state=state", "--exit-on-sync", "--when", c.source)
			cmd.Dir = dir
			if out, err := cmd.Output(); err != nil || string(out) != c.want {
				t.Errorf("it printed %q (%v), want %q", out, err, c.want)
			}
		})
	}
}

func saveFilterState(t *testing.T, host, dir, source string, first func(team string, labelled bool) bool) {
	t.Helper()
	store, err := filestore.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	w, err := steadywatch.New(&rest.Config{Host: host}, steadywatch.Options[corev1.Pod]{
		Resources: []string{"pods"}, Namespaces: []string{"shop"}, Store: store, SendSynced: true,
		FilterVersion: fmt.Sprintf("%.16x", sha256.Sum256([]byte("1:"+source))),
		When: func(p *corev1.Pod) bool {
			team, labelled := p.Labels["team"]
			return first(team, labelled)
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err = w.Run(ctx, func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
		if e.Type == steadywatch.Synced {
			stop()
		}
		return nil
	})
	if ctx.Err() == nil {
		t.Fatal(err)
	}
}
