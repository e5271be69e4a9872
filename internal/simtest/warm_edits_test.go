package simtest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// Between runs, the options are edited at random, objects change, and a run may have crashed at any commit.
func TestReadsAndAReplayedMapSurviveAnyEdits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			c, paged := newCluster(t, faults.Options{}), rapid.Bool().Draw(t, "paged")
			c.Set(func(b *simapi.Behavior) { b.NoStreamingLists, b.MaxPage = paged, 2 })
			c.Put(simapi.Namespaces, "shop", inTeam)
			c.Put(simapi.Namespaces, "bank", inTeam)
			keys, nodes, store := rapid.SampledFrom([]string{"shop/a", "shop/b", "bank/c", "bank/d", "zoo/e"}), map[string]string{}, newStore()
			for run := range rapid.IntRange(2, 5).Draw(t, "runs") {
				for _, key := range rapid.SliceOfN(keys, 0, 4).Draw(t, "puts") {
					nodes[key] = fmt.Sprint(run)
					c.Put(simapi.Pods, key, onNode(nodes[key]))
				}
				for _, key := range rapid.SliceOfN(keys, 0, 1).Draw(t, "deletions") {
					c.Delete(simapi.Pods, key)
					delete(nodes, key)
				}
				if rapid.Bool().Draw(t, "compacted") {
					c.Compact()
				}
				var commits testkit.List[*memoryStore]
				commits.Add(store.clone())
				runWithDrawnOptions(t, c, observedStore{store, func() { commits.Add(store.clone()) }}, nodes)
				if rapid.Bool().Draw(t, "crashed") {
					store = commits.All()[rapid.IntRange(0, 30).Draw(t, "commit")%len(commits.All())]
				}
			}
		})
	})
}

func runWithDrawnOptions(t *rapid.T, c *cluster, store steadywatch.Store, nodes map[string]string) {
	opts := placedOptions{Store: store, Resources: []string{rapid.SampledFrom([]string{"pods", "po"}).Draw(t, "spelling")}}
	scope := rapid.SampledFrom([]string{"shop bank zoo", "shop", "shop bank", "bank shop"}).Draw(t, "scope")
	switch scope {
	case "shop", "shop bank":
		opts.Namespaces = strings.Fields(scope)
	case "bank shop":
		opts.NamespaceSelector = "team=a"
	}
	switch opts.FilterVersion = rapid.SampledFrom([]string{"", "", "+1", "+2", "raw", "nothing"}).Draw(t, "kept"); opts.FilterVersion {
	case "raw":
		saveOnce(c, steadywatch.Options[json.RawMessage]{
			Store: store, Resources: opts.Resources, Namespaces: opts.Namespaces, NamespaceSelector: opts.NamespaceSelector, KeepObjects: true,
		})
		return
	case "nothing":
		saveOnce(c, opts)
		return
	case "+1", "+2":
		opts.Transform = func(p *placed) { p.Spec.NodeName += opts.FilterVersion }
	}
	var want []string
	for key, node := range nodes {
		if namespace, name, _ := strings.Cut(key, "/"); strings.Contains(scope, namespace) {
			want = append(want, name+"@"+node+opts.FilterVersion)
		}
	}
	slices.Sort(want)

	var own ownMap
	opts.KeepObjects, opts.Replay = true, true
	opts.Indexes = map[string]func(*placed) []string{"all": func(*placed) []string { return []string{""} }}
	f := start(c, opts, func(ctx context.Context, e steadywatch.Event[placed]) error {
		time.Sleep(25 * time.Millisecond) // Commits fall between the events.
		return own.handle(ctx, e)
	})
	f.WaitForSync(t.Context())
	for _, got := range [][]string{own.has(), answer(f.Lister().List()), answer(f.Lister().ByIndex("all", ""))} {
		reads(t, slices.Sorted(slices.Values(got)), want...)
	}
	pass(time.Second)
	_ = f.Stop()
}

func TestASelectorStartsWarmWithAllItsNamespacesOrNotAtAll(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Put(simapi.Namespaces, "shop", inTeam)
		c.Put(simapi.Namespaces, "bank", inTeam)
		c.put("shop/a", "bank/b")
		store := newStore()
		selected := byNode(placedOptions{Store: store, NamespaceSelector: "team=a"})
		inAnOutage := func() []string {
			c.refuseAll()
			defer c.refuse(nil)
			return answer(runOnce(c, selected).Lister().List())
		}
		saveOnce(c, byNode(placedOptions{Store: store}))
		saveOnce(c, selected)
		reads(t, inAnOutage(), "b@", "a@")
		saveOnce(c, byNode(placedOptions{Store: store, Namespaces: []string{"shop"}}))
		reads(t, inAnOutage(), "not synced")
	})
}

func TestReplayedObjectsGoWhenTheSpellingMeansAnotherResource(t *testing.T) {
	clusterScoped, otherGroup, otherVersion := simapi.Widgets, simapi.Widgets, simapi.Widgets
	clusterScoped.ClusterScoped, otherGroup.Group, otherVersion.Version = true, "other.io", "v2"
	for name, was := range map[string]simapi.Resource{"old": clusterScoped, "shop/old": otherGroup, "shop/older": otherVersion} {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.Install(was)
			c.Put(was, name)
			opts := byNode(placedOptions{Resources: []string{"widgets"}, Namespaces: []string{"shop"}, Store: newStore(), Replay: true})
			saveOnce(c, opts)
			c.Delete(was, name)
			c.Uninstall(was)
			c.Install(simapi.Widgets)
			c.Put(simapi.Widgets, "shop/new")

			var own ownMap
			f := start(c, opts, own.handle)
			pass(recovery)
			reads(t, own.has(), "new@")
			reads(t, answer(f.Lister().List()), "new@")
		})
	}
}
