package servers_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// With -v, this prints the cost of each wait, and how soon it ends.
func TestALateCRDIsWaitedForWithinTheBudget(t *testing.T) {
	t.Parallel()
	plane := ownPlane(t, controlplane.Options{})
	var counting sync.WaitGroup // A new CRD would wake the searches that are being counted.
	definitions := schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
	for name, c := range map[string]struct {
		mayWatchCRDs, byKind, stale bool
		others, streams             int // absent resources; streams under which the CRD is first deleted
	}{
		"with the right":                  {mayWatchCRDs: true},
		"with the right, by kind":         {mayWatchCRDs: true, byKind: true},
		"with the right, fifty and stale": {mayWatchCRDs: true, stale: true, others: 49},
		"with the right, deleted":         {mayWatchCRDs: true, streams: 200},
		"without":                         {},
		"without, by kind":                {byKind: true},
		"without, fifty":                  {others: 49},
		"without, stale":                  {stale: true},
		"without, deleted":                {streams: 200},
	} {
		t.Run(name, func(t *testing.T) {
			counting.Add(1)
			counted := sync.OnceFunc(counting.Done)
			defer counted()
			t.Parallel()
			crd, user := controlplane.NewCRD(""), plane.User(t)
			crd.Kind = "K" + crd.Group[:9] // No other test has it.
			user.Grant(t, "", schema.GroupResource{Group: crd.Group, Resource: "*"}, "list", "watch")
			if c.mayWatchCRDs {
				user.Grant(t, "", definitions, "list", "watch")
			}
			proxy := rig.NewProxy(t, user.Config(t), faults.Options{})
			if c.stale {
				proxy.Inject(faults.StaleDiscovery(crd.Group))
			}
			opts := steadywatch.Options[unstructured.Unstructured]{Resources: []string{crd.Name()}}
			if c.byKind {
				opts.Resources[0] = crd.Kind
			}
			for i := range c.others {
				opts.Resources = append(opts.Resources, fmt.Sprint("other", i, "s.", crd.Group))
			}
			for i := range c.streams {
				opts.Namespaces = append(opts.Namespaces, fmt.Sprint("team-", i))
			}
			if c.streams > 0 {
				plane.InstallCRD(t, crd)
			}
			f := rig.Follow(t, proxy.Config(), opts)
			if c.streams > 0 {
				f.AwaitLive(t)
				plane.RemoveCRD(t, crd)
			}

			time.Sleep(35 * time.Second) // For 30 s after a watch's 404, other backends are tried.
			from := time.Now()
			time.Sleep(time.Minute)
			idle := proxy.Matching(from, func(faults.Request) bool { return true })
			rig.Must(t, check.PoliteWhenAllIdle(record.Requests(idle), from))
			for _, r := range idle {
				testkit.Equal(t, r.Connection, idle[0].Connection, "the connection of "+r.Path)
			}

			counted()
			counting.Wait()
			time.Sleep(rand.N(10 * time.Second)) // Vary the time until the next poll.
			created := time.Now()
			plane.InstallCRD(t, crd)
			served := time.Now()
			first := proxy.AwaitRequests(1, created, func(r faults.Request) bool { return rig.IsServedWatch(r) && r.Resource.Group == crd.Group })[0]
			rig.Await(t, func() error {
				for _, s := range f.Status()[:max(c.streams, 1)] {
					if !s.Live {
						return fmt.Errorf("%s is not live: %w", s.Name, s.Err)
					}
				}
				return nil
			})
			t.Logf("%d requests a minute; served %.1f s after the CRD, watched after %.1f s, and all live after %.1f s",
				len(idle), served.Sub(created).Seconds(), first.Start.Sub(created).Seconds(), time.Since(created).Seconds())

			asked := proxy.Matching(time.Time{}, func(r faults.Request) bool { return r.Resource.GroupResource() == definitions })
			if !c.mayWatchCRDs {
				testkit.Equal(t, len(asked), 1, "requests for CRDs")
			}
			for _, r := range asked {
				testkit.Equal(t, r.Status == http.StatusOK, c.mayWatchCRDs, "CRDs are served")
			}
		})
	}
}
