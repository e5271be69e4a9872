package simtest_test

import (
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// unseen makes writes that no watch ever brings.
func (c *cluster) unseen(write func()) {
	c.Set(func(b *simapi.Behavior) { b.LoseChanges = true })
	write()
	c.Set(func(b *simapi.Behavior) { b.LoseChanges = false })
}

// A client with rest.Config.Timeout does that to each of its watches.
func TestAClientThatCutsItsWatchIsStillAudited(t *testing.T) {
	for _, memory := range []int64{0, largeMemory} {
		eachForm(t, steadywatch.HealOptions{MaxMemory: memory, AuditEvery: time.Minute}, func(t tb, c *cluster, h *healed) {
			populate(c)
			w, err := h.open(metav1.ListOptions{ResourceVersion: h.listed()})
			holds(t, err)
			c.put("shop/a", "shop/b", "shop/c")
			c.Delete(simapi.Pods, "shop/b")
			read := (<-w.ResultChan()).Object.(metav1.Object)
			pass(time.Second)
			w.Stop()

			h.watch(metav1.ListOptions{ResourceVersion: read.GetResourceVersion()})
			h.expect(2*time.Minute, "ADDED b", "ADDED c", "DELETED b")
			c.unseen(func() { c.put("shop/lost") })
			h.expect(2*time.Minute, map[int64][]string{0: {"ERROR 410", "END"}, largeMemory: {"ADDED lost"}}[memory]...)
		})
	}
}

func TestAClientWithShortWatchesIsAuditedAsOften(t *testing.T) {
	for name, timeout := range map[string]int64{"1 s": 1, "2 s": 2, "7 s": 7} {
		simulateAs(t, name, func(t tb, c *cluster) {
			populate(c)
			h := heal(c, "metadata", steadywatch.HealOptions{AuditEvery: time.Minute})
			var ended atomic.Bool
			go func() {
				defer ended.Store(true)
				n := &naive{healed: h, objects: map[string]string{}, version: h.listed()}
				n.run(metav1.ListOptions{TimeoutSeconds: &timeout}, nil)
			}()
			pass(200 * time.Second)
			testkit.Equal(t, h.healer.Stats()[0].Audits, 3, "audits")
			testkit.Equal(t, ended.Load(), false, "the client has had an error")
			c.unseen(func() { c.Delete(simapi.Pods, "shop/gone") })
			within(t, 90*time.Second, "the client gets a 410", ended.Load)
		})
	}
}

func TestObjectsWhoseBodiesDoNotFitAreStillAudited(t *testing.T) {
	eachForm(t, steadywatch.HealOptions{MaxMemory: 2500, AuditEvery: time.Minute}, func(_ tb, c *cluster, h *healed) {
		populate(c)
		h.watch(metav1.ListOptions{ResourceVersion: h.listed()})
		h.expect(2 * time.Minute)
		c.unseen(func() { c.put("shop/lost") })
		h.expect(2*time.Minute, "ERROR 410", "END")
	})
}
