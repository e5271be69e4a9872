package simtest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// podsAs makes the server serve Pods in an unusual way.
func (c *cluster) podsAs(edit func(*simapi.Resource)) {
	pods := simapi.Pods
	edit(&pods)
	c.Install(pods)
}

func slowly(context.Context, podEvent) error {
	time.Sleep(time.Second)
	return nil
}

func TestANamespacesLastChangesComeFromAnyEtcd(t *testing.T) {
	for name, edit := range map[string]func(*simapi.Resource){
		"ahead":  func(r *simapi.Resource) { r.VersionOffset = 1000 },
		"behind": func(r *simapi.Resource) { r.VersionOffset = -1000 },
		"opaque": func(r *simapi.Resource) { r.MixedFormats = true },
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.putElsewhere(1000)
			c.podsAs(edit)
			c.enter("shop")
			f := start(c, podOptions{NamespaceSelector: teamSelector}, slowly)
			f.awaitSync(promptly)
			c.put(twenty...)
			c.leaveShop()
			// The stream must end although its namespace stays busy.
			for range 50 {
				pass(2 * time.Second)
				c.put("shop/later")
			}
			testkit.Equal(t, len(f.Status()), 1, "streams")
			events := f.news()
			for _, key := range twenty {
				if added := slices.Index(events, "ADDED "+key); added < 0 || added > slices.Index(events, "DELETED "+key+" inferred") {
					t.Errorf("%s was not added and then deleted: %q", key, events)
				}
			}
		})
	}
}

func TestAChangeThatIsSlowerThanItsNamespacesIsDelivered(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.enter("shop")
		f := follow(c, podOptions{NamespaceSelector: teamSelector})
		c.inject(faults.Latency(400*time.Millisecond), faults.Resource("pods"), faults.Interrupt())
		pass(2 * time.Second)
		c.put("shop/a")
		c.leaveShop()
		pass(10 * time.Second)
		f.expect("ADDED shop/a", "DELETED shop/a inferred")
	})
}

func TestAVersionThatAListSpellsInAnotherWayIsNoChange(t *testing.T) {
	eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
		c.podsAs(func(r *simapi.Resource) { r.MixedFormats = true })
		c.put("shop/listed")
		r := start()
		r.awaitSync(promptly)
		c.put("shop/watched", "shop/missed")
		r.expect("ADDED shop/listed initial", "ADDED shop/watched", "ADDED shop/missed")
		pass(3 * auditEvery)
		r.expect()
		testkit.Equal(t, len(r.Warnings()), 0, "warnings")
		testkit.Equal(t, r.stats().AuditRepairs, 0, "repairs")
		testkit.Equal(t, r.stats().Audits, 3, "audits")

		c.put("shop/watched", "shop/missed")
		r.news()
		c.gap(func() { c.put("shop/missed") })
		pass(recovery)
		r.expect("MODIFIED shop/missed inferred")
	})
}

var respellings = map[string]func(*simapi.Resource){
	"by the watch": func(r *simapi.Resource) { r.MixedFormats = true },
	"by the list":  func(r *simapi.Resource) { r.MixedListFormats = true },
	"by both":      func(r *simapi.Resource) { r.MixedFormats, r.MixedListFormats = true, true },
}

func TestAVersionInAnotherFormatIsNoChangeAfterARestart(t *testing.T) {
	for name, respell := range respellings {
		simulateAs(t, name, func(t tb, c *cluster) {
			c.podsAs(respell)
			c.put("shop/a")
			opts := podOptions{Store: newStore()}
			for run := range 3 {
				f := follow(c, opts)
				f.news()
				c.put("shop/a")
				pass(2 * auditEvery)
				c.put("shop/b")
				pass(time.Second)
				testkit.Equal(t, len(f.news()), 2, "events")
				if run > 0 { // Where neither is a number, the first list has to show that.
					testkit.Equal(t, f.stats().AuditRepairs, 0, "repairs")
				}
				_ = f.Stop()
				c.put("shop/a")
			}
		})
	}
}

func TestAVersionInAnotherFormatIsNoChangeToASavedSecret(t *testing.T) {
	for name, respell := range respellings {
		for _, keep := range []bool{false, true} {
			simulateAs(t, fmt.Sprint(name, "/keep=", keep), func(t tb, c *cluster) {
				gateway := secrets
				respell(&gateway)
				c.Install(gateway)
				opts := secretOptions{Resources: []string{"secrets"}, Store: newStore(), KeepObjects: keep}
				f := follow(c, opts)
				c.putSecret("shop/a", "1")
				pass(2 * auditEvery)
				c.putSecret("shop/a", "2")
				c.putSecret("shop/b", "1")
				pass(time.Second)
				_ = f.Stop()

				c.putSecret("shop/b", "2")
				f = follow(c, opts)
				pass(2 * auditEvery)
				old := map[bool]string{false: "?", true: "hunter1"}[keep]
				testkit.Equal(t, describeEvents(f), []string{"MODIFIED b " + old + ">hunter2"}, "events")
			})
		}
	}
}

func TestAVersionInAnotherFormatIsNoChangeToAHealersClient(t *testing.T) {
	for name, respell := range respellings {
		simulateAs(t, name, func(_ tb, c *cluster) {
			c.podsAs(respell)
			c.put("shop/a")
			h := heal(c, runtime.ContentTypeJSON, steadywatch.HealOptions{MaxMemory: largeMemory})
			h.watch(metav1.ListOptions{ResourceVersion: h.listed()})
			c.put("shop/b")
			h.expect(2*auditEvery, "ADDED b")
		})
	}
}

func TestAnOpaqueVersionAloneShowsAChangeToMetadata(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		const sameMetadata = `{"metadata":{"generation":0}}`
		c.podsAs(func(r *simapi.Resource) { r.Aggregated = true })
		c.Put(simapi.Pods, "shop/a", sameMetadata)
		f := follow(c, steadywatch.Options[metav1.PartialObjectMetadata]{})
		f.news()
		c.gap(func() { c.Put(simapi.Pods, "shop/a", sameMetadata, `{"spec":{"nodeName":"other"}}`) })
		pass(recovery)
		f.expect("MODIFIED shop/a inferred")
	})
}

func TestDeletionsThatShareAnOpaqueVersionAllCome(t *testing.T) {
	simulate(t, func(_ tb, c *cluster) {
		c.podsAs(func(r *simapi.Resource) { r.MixedFormats = true })
		c.put(twenty...)
		f := follow(c, podOptions{})
		f.news()
		c.inject(faults.Cut(1500), faults.Watches(), faults.Interrupt(), faults.Once())
		c.Together(simapi.Pods, nil, twenty)
		pass(recovery)
		var want []string
		for _, key := range twenty {
			want = append(want, "DELETED "+key)
		}
		f.expect(want...)
	})
}

// No list shows an object that came and went, so an audit that agrees is not enough.
func TestSyncedComesAfterAllHistory(t *testing.T) {
	for name, server := range map[string]struct {
		opaque bool
		fault  faults.Fault
		rules  []faults.Rule
	}{
		"plain":    {},
		"opaque":   {opaque: true},
		"late":     {fault: faults.Mute(), rules: []faults.Rule{faults.Watches(), faults.Once()}},
		"no audit": {fault: faults.Status(500), rules: []faults.Rule{faults.Lists()}},
	} {
		for _, handle := range []handler[corev1.Pod]{nil, slowly} {
			simulateAs(t, fmt.Sprint(name, "/slow=", handle != nil), func(t tb, c *cluster) {
				c.podsAs(func(r *simapi.Resource) { r.MixedFormats = server.opaque })
				opts := podOptions{Store: newStore(), SendSynced: true}
				_ = follow(c, opts).Stop()
				var want []string
				for _, key := range twenty {
					c.put(key)
					c.Delete(simapi.Pods, key)
					want = append(want, "ADDED "+key, "DELETED "+key)
				}
				if server.rules != nil {
					c.inject(server.fault, server.rules...)
				}
				f := start(c, opts, handle)
				within(t, recovery, "it is synced", func() bool { return f.status().Synced })
				testkit.Equal(t, len(f.Events.All()) >= len(want), true, "events by then")
				pass(time.Second)
				f.expect(append(want, string(steadywatch.Synced))...)
			})
		}
	}
}

func TestABusyStreamIsSyncedAtItsFirstNewEvent(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		opts := podOptions{Store: newStore()}
		_ = follow(c, opts).Stop()
		c.shuffle()
		f := start(c, opts, nil)
		c.churn(500 * time.Millisecond)
		testkit.Equal(t, f.status().Synced, true, "synced")
		holds(t, check.Lossless(f.history()))
	})
}
