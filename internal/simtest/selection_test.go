package simtest_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestNewDoesNoIO(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.config.BearerTokenFile = "no-such-file"
		f := prepare(c, podOptions{})
		pass(time.Minute)
		testkit.Equal(t, len(c.Requests()), 0, "requests")
		testkit.Equal(t, f.live(), false, "live")

		f.begin(nil)
		testkit.Mentions(t, f.awaitEnd(), "no-such-file")
	})
}

func TestResourcesAreSpelledAsInKubectl(t *testing.T) {
	for resource, spellings := range map[*simapi.Resource][]string{
		&simapi.Pods:        {"pods", "pod", "po", "Pod"},
		&simapi.Deployments: {"deploy", "deployments.apps", "deployments.v1.apps", "Deployment.apps"},
		&simapi.Widgets:     {"wd", "widgets.example.com", "widgets.v1.example.com"},
	} {
		for _, legacy := range []bool{false, true} {
			simulate(t, func(t tb, c *cluster) {
				c.Set(func(b *simapi.Behavior) { b.LegacyDiscovery = legacy })
				c.Install(simapi.Widgets)
				c.Put(*resource, "shop/a")
				for _, spelling := range spellings {
					f := follow(c, objectOptions{Resources: []string{spelling}})
					testkit.Equal(t, f.last().Resource, resource.GVR(), spelling)
				}
				// Many spellings of one resource are one stream.
				follow(c, objectOptions{Resources: spellings}).expect("ADDED shop/a initial")
			})
		}
	}
}

func TestNamespacesNarrowOnlyNamespacedResources(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.put("shop/a", "bank/b", "other/c")
		c.Put(simapi.Nodes, "north")
		f := follow(c, objectOptions{Resources: []string{"pods", "nodes"}, Namespaces: []string{"shop", "bank", "shop"}})
		f.expectInAnyOrder("ADDED shop/a initial", "ADDED bank/b initial", "ADDED north initial")
	})
}

func TestLeavingTheSelectionIsDeleted(t *testing.T) {
	for name, tc := range map[string]struct {
		selection simapi.Selection
		in, out   string
	}{
		"labels": {simapi.Selection{Labels: "app=web"}, `{"metadata":{"labels":{"app":"web"}}}`, `{"metadata":{"labels":null}}`},
		"fields": {simapi.Selection{Fields: "spec.nodeName=north"}, onNode("north"), onNode("south")},
	} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			c.put("shop/never")
			c.Put(simapi.Pods, "shop/a", tc.in)
			f := follow(c, podOptions{LabelSelector: tc.selection.Labels, FieldSelector: tc.selection.Fields})
			f.of(simapi.Pods, tc.selection)
			c.Put(simapi.Pods, "shop/a", tc.out)
			c.Put(simapi.Pods, "shop/a", tc.in)
			f.expect("ADDED shop/a initial", "DELETED shop/a", "ADDED shop/a")
			c.gap(func() { c.Put(simapi.Pods, "shop/a", tc.out) })
			f.settles(recovery, check.Converged)
			f.expect("DELETED shop/a inferred")
		})
	}
}

func TestAFieldSelectorThatTheServerRefusesEndsRun(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		testkit.Mentions(t, start(c, podOptions{FieldSelector: "spec.color=red"}, nil).awaitEnd(), "spec.color")
	})
}

func TestOnChangeDropsOtherUpdatesButNoDeletion(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{OnChange: func(p *corev1.Pod) any { return p.Spec }})
		c.put("shop/a", "shop/a")
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		c.Put(simapi.Pods, "shop/a", `{"status":{"phase":"Running"}}`)
		c.Delete(simapi.Pods, "shop/a")
		f.expect("ADDED shop/a", "MODIFIED shop/a", "DELETED shop/a")
	})
}

func TestWhenFiresOnceEachTimeItBecomesTrue(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		f := follow(c, podOptions{When: func(p *corev1.Pod) bool { return p.Spec.NodeName == "north" }})
		for _, node := range []string{"south", "north", "north", "south", "north"} {
			c.Put(simapi.Pods, "shop/a", onNode(node))
		}
		f.expect("MODIFIED shop/a", "MODIFIED shop/a")
		c.gap(func() { c.put("shop/a") })
		pass(recovery)
		c.Delete(simapi.Pods, "shop/a")
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		f.expect("ADDED shop/a")
	})
}

func TestANamespaceSelectorFollowsNamespacesAsTheyComeAndGo(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		const ours, theirs = `{"metadata":{"labels":{"team":"a"}}}`, `{"metadata":{"labels":{"team":"b"}}}`
		c.Put(simapi.Namespaces, "shop", ours)
		c.Put(simapi.Namespaces, "bank", theirs)
		c.put("shop/a", "bank/b")
		f := follow(c, podOptions{NamespaceSelector: "team=a"})
		f.expect("ADDED shop/a initial")
		c.Put(simapi.Namespaces, "bank", ours)
		f.expect("ADDED bank/b")
		c.Put(simapi.Namespaces, "shop", theirs)
		pass(time.Second) // for its last changes
		f.expect("DELETED shop/a inferred")
		c.put("shop/a")
		f.expect()
		c.Put(simapi.Namespaces, "shop", ours)
		f.expect("ADDED shop/a")
	})
}
