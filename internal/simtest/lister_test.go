package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// placed is a small struct, as a user writes one.
type placed struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
}

type placedOptions = steadywatch.Options[placed]

func byNode(opts placedOptions) placedOptions {
	opts.KeepObjects = true
	opts.Indexes = map[string]func(*placed) []string{"node": func(p *placed) []string { return []string{p.Spec.NodeName} }}
	return opts
}

// answer describes what a read has returned: "a@north b@south", and then the errors that it wraps.
func answer(objects []*placed, err error) (words []string) {
	for _, p := range objects {
		words = append(words, p.Metadata.Name+"@"+p.Spec.NodeName)
	}
	for _, reason := range []error{steadywatch.ErrNotFound, steadywatch.ErrNotSynced, steadywatch.ErrNotKept, steadywatch.ErrNotDecodable} {
		if errors.Is(err, reason) {
			words = append(words, reason.Error())
		}
	}
	return words
}

func one(object *placed, err error) []string {
	if object == nil {
		return answer(nil, err)
	}
	return answer([]*placed{object}, err)
}

func reads(t tb, got []string, want ...string) {
	t.Helper()
	testkit.Equal(t, got, want, "the answer")
}

func TestAnIndexFollowsEveryKindOfChange(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.Put(simapi.Pods, "shop/b", onNode("north"))
		c.Put(simapi.Pods, "bank/z", onNode("north"))
		c.Put(simapi.Pods, "shop/reused", onNode("north"))
		// No filter keeps a change from the index.
		pods := follow(c, byNode(placedOptions{Namespaces: []string{"shop", "bank"}, SkipExisting: true, When: func(*placed) bool { return false }})).Lister()
		reads(t, answer(pods.ByIndex("node", "north")), "z@north", "b@north", "reused@north")

		c.Put(simapi.Pods, "shop/a", onNode("north"))
		c.Put(simapi.Pods, "shop/b", onNode("south"))
		c.gap(func() {
			c.Delete(simapi.Pods, "bank/z")
			c.Delete(simapi.Pods, "shop/reused")
			c.Put(simapi.Pods, "shop/reused", onNode("south"))
		})
		pass(recovery)
		reads(t, answer(pods.ByIndex("node", "north")), "a@north")
		reads(t, answer(pods.ByIndex("node", "south")), "b@south", "reused@south")
		reads(t, answer(pods.ByIndex("node", "west")))
		_, err := pods.ByIndex("nodes", "north")
		testkit.Mentions(t, err, `no index "nodes"`, `["node"]`)
	})
}

func TestAReadSaysWhyItHasNoAnswer(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a", onNode("north"))
		c.Put(simapi.Widgets, "shop/odd", `{"spec":{"nodeName":7}}`)
		opts := placedOptions{Resources: []string{"widgets"}, Namespaces: []string{"shop"}}
		forgetful := follow(c, opts).Lister()
		reads(t, one(forgetful.Get("shop", "a")), "not kept")
		reads(t, answer(forgetful.List()), "not kept")
		testkit.Equal(t, forgetful.Wait(t.Context()), false, "Wait without KeepObjects")

		withNodes := follow(c, byNode(placedOptions{Resources: []string{"widgets", "nodes"}, Namespaces: []string{"shop"}}))
		reads(t, one(withNodes.Lister().Get("bank", "a")), "not kept")

		opts.SendSynced = true
		f := prepare(c, byNode(opts))
		widgets := f.Lister()
		reads(t, answer(widgets.List()), "not synced")
		f.begin(func(_ context.Context, e steadywatch.Event[placed]) error {
			switch {
			case e.Type == steadywatch.Synced:
				reads(t, answer(widgets.ByIndex("node", "north")), "a@north")
			case e.Name == "a" && e.Initial:
				reads(t, answer(widgets.ByIndex("node", "north")), "a@north", "not synced")
				reads(t, one(widgets.Get("shop", "odd")), "not synced")
			}
			return nil
		})
		testkit.Equal(t, widgets.Wait(t.Context()), true, "Wait")
		reads(t, one(widgets.Get("shop", "a")), "a@north")
		reads(t, one(widgets.Get("shop", "b")), "not found")
		reads(t, one(widgets.Get("bank", "a")), "not kept")
		reads(t, one(widgets.Get("shop", "odd")), "not decodable")
		reads(t, answer(widgets.List()), "a@north", "not decodable")

		c.Put(simapi.Widgets, "shop/odd", onNode("north"))
		c.Put(simapi.Widgets, "shop/a", `{"spec":{"nodeName":7}}`)
		pass(time.Second)
		reads(t, answer(widgets.ByIndex("node", "north")), "odd@north")
	})
}

func TestANamespaceThatJoinsDoesNotFailOtherReads(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Put(simapi.Namespaces, "shop", inTeam)
		c.Put(simapi.Pods, "shop/a", onNode("north"))
		c.Put(simapi.Pods, "bank/z", onNode("north"))
		pods := follow(c, byNode(placedOptions{NamespaceSelector: "team=a"})).Lister()
		reads(t, one(pods.Get("bank", "z")), "not kept")

		c.refuseAll()
		c.Put(simapi.Namespaces, "bank", inTeam)
		pass(time.Second)
		reads(t, answer(pods.List()), "a@north")
		reads(t, one(pods.Get("bank", "z")), "not synced")

		c.refuse(nil)
		c.Put(simapi.Namespaces, "shop", outOfTeam)
		pass(recovery)
		reads(t, answer(pods.ByIndex("node", "north")), "z@north")
		reads(t, one(pods.Get("shop", "a")), "not kept")
	})
}

// The handler moves the Pods of two streams to the next node, one after the other. So at each
// moment, all are on one of two neighbouring nodes, and those on the later node come first.
func TestConcurrentReadsSeeOneMoment(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		const rounds = 40
		keys := []string{"bank/a", "bank/b", "shop/c", "shop/d"}
		for _, key := range keys {
			c.Put(simapi.Pods, key, onNode("0"))
		}
		opts := byNode(placedOptions{Namespaces: []string{"shop", "bank"}})
		opts.Indexes["all"] = func(*placed) []string { return []string{"", ""} }
		var done atomic.Bool
		moves := 0
		f := start(c, opts, func(_ context.Context, e steadywatch.Event[placed]) error {
			if !e.Initial {
				moves++
				if done.Store(moves == rounds*len(keys)); !done.Load() {
					c.Put(simapi.Pods, keys[moves%len(keys)], onNode(strconv.Itoa(moves/len(keys)+1)))
				}
			}
			return nil
		})
		f.awaitSync(time.Second)

		pods := f.Lister()
		var readers sync.WaitGroup
		for _, read := range []func() ([]*placed, error){pods.List, func() ([]*placed, error) { return pods.ByIndex("all", "") }} {
			readers.Go(func() {
				for !done.Load() {
					all, err := read()
					var nodes []int
					for _, p := range slices.Backward(all) {
						nodes = append(nodes, testkit.Value(strconv.Atoi(p.Spec.NodeName)))
					}
					if len(nodes) != len(keys) || !slices.IsSorted(nodes) || nodes[len(nodes)-1]-nodes[0] > 1 {
						t.Errorf("there was no such moment: %v", answer(all, err))
						return
					}
					node := fmt.Sprint(nodes[0])
					if on, _ := pods.ByIndex("node", node); slices.ContainsFunc(on, func(p *placed) bool { return p.Spec.NodeName != node }) {
						t.Errorf("on node %s: %v", node, answer(on, nil))
					}
				}
			})
		}
		c.Put(simapi.Pods, keys[0], onNode("1"))
		readers.Wait()
	})
}

func TestTransformComesBeforeAllElse(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Put(simapi.Pods, "shop/a", onNode("north"), inTeam)
		store := newStore()
		f := follow(c, podOptions{
			KeepObjects: true, Store: store,
			Transform: func(p *corev1.Pod) { p.Labels, p.Spec.NodeName = nil, p.Spec.NodeName+"!" },
			OnChange:  func(p *corev1.Pod) any { return []any{p.Labels, p.Spec.NodeName} },
			Indexes:   map[string]func(*corev1.Pod) []string{"node": func(p *corev1.Pod) []string { return []string{p.Spec.NodeName} }},
		})
		c.Put(simapi.Pods, "shop/a", outOfTeam)
		c.Put(simapi.Pods, "shop/a", onNode("south"))
		c.Put(simapi.Pods, "shop/b", onNode("west"))
		c.Delete(simapi.Pods, "shop/b")
		pass(time.Second)
		found := testkit.Value(f.Lister().ByIndex("node", "south!"))
		testkit.Equal(t, []string{nodeOf(found[0]), found[0].Kind}, []string{"south!", "Pod"}, "the lookup")
		testkit.Equal(t, store.contains("team"), false, "what was dropped is saved")
		c.gap(func() { c.Delete(simapi.Pods, "shop/a") })
		pass(recovery)

		var moves []string
		for _, e := range f.Events.All() {
			moves = append(moves, nodeOf(e.Old)+" to "+nodeOf(e.Object))
		}
		testkit.Equal(t, moves, []string{"none to north!", "north! to south!", "none to west!", "west! to west!", "south! to south!"}, "bodies")
	})
}
