package simtest_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func onNode(name string) string { return `{"spec":{"nodeName":"` + name + `"}}` }

func nodeOf(p *corev1.Pod) string {
	if p == nil {
		return "none"
	}
	return p.Spec.NodeName
}

func TestKeepObjectsGivesOldAndWholeDeletions(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		f := follow(c, podOptions{KeepObjects: true})
		c.Put(simapi.Pods, "shop/a", onNode("east"))
		pass(time.Second)
		c.gap(func() { c.Put(simapi.Pods, "shop/a", onNode("south")) })
		pass(recovery)
		c.gap(func() { c.Delete(simapi.Pods, "shop/a") })
		pass(recovery)

		f.expect("ADDED shop/a initial", "MODIFIED shop/a", "MODIFIED shop/a inferred", "DELETED shop/a inferred")
		var moves []string
		for _, e := range f.Events.All() {
			moves = append(moves, nodeOf(e.Old)+" to "+nodeOf(e.Object))
			if e.Old != nil {
				testkit.Equal(t, e.Old.Kind, "Pod", "kind of Old")
			}
		}
		testkit.Equal(t, moves, []string{"none to north", "north to east", "east to south", "south to south"}, "bodies")
	})
}

func TestGetAndListReturnCopiesOfTheCurrentObjects(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/b", "bank/z", "shop/gone")
		f := follow(c, podOptions{KeepObjects: true, Namespaces: []string{"shop", "bank"}})
		c.Delete(simapi.Pods, "shop/gone")
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		f.last().Object.Spec.NodeName = "overwritten"

		var keys []string
		for _, p := range f.List() {
			keys = append(keys, p.Namespace+"/"+p.Name)
			p.Spec.NodeName = "overwritten"
		}
		testkit.Equal(t, keys, []string{"bank/z", "shop/a", "shop/b"}, "List")
		a, _ := f.Get("shop", "a")
		testkit.Equal(t, nodeOf(a), "north", "Get")
		_, found := f.Get("shop", "gone")
		testkit.Equal(t, found, false, "a deleted object is found")
	})
}

func TestGetListAndStatusWorkInTheHandler(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		f := prepare(c, podOptions{KeepObjects: true})
		f.begin(func(_ context.Context, e podEvent) error {
			if e.Name != "a" {
				a, _ := f.Get("shop", "a")
				testkit.Equal(t, nodeOf(a), "north", "Get")
				testkit.Equal(t, len(f.List()) > 0, true, "List has objects")
				testkit.Equal(t, len(f.Status()), 1, "streams")
			}
			return nil
		})
		f.awaitSync(time.Second)
		c.put("shop/b")
		f.expect("ADDED shop/a initial", "ADDED shop/b")
	})
}

func TestNoBodyIsKeptByDefault(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		if p, found := f.Get("shop", "a"); found || len(f.List()) > 0 {
			t.Errorf("Get = %v and List = %v, want nothing", p, f.List())
		}
	})
}
