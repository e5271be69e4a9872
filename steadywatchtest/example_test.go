//nolint:thelper // The function literals are the bodies of tests.
package steadywatchtest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/steadywatchtest"
)

// These tests are written as a user's would be. Each runs in real and in simulated time.

func TestChanges(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		server.Put(pod("shop", "old"))
		f := follow(t, server, podOptions{Resources: []string{"pods"}})

		web := pod("shop", "web")
		server.Put(web)
		server.Put(web) // no change
		web.Status.Phase = corev1.PodRunning
		server.Put(web)
		server.Delete(web)
		events := f.expect("ADDED shop/old initial", "ADDED shop/web", "MODIFIED shop/web", "DELETED shop/web")[1:]
		testkit.Equal(t, events[2].Object.Status.Phase, corev1.PodRunning)
		testkit.Equal(t, events[2].UID, events[0].UID)
		testkit.Equal(t, web.ObjectMeta, pod("shop", "web").ObjectMeta, "the argument")
	})
}

func TestAGapGivesInferredEvents(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		f := follow(t, server, podOptions{Resources: []string{"pods"}, SendSynced: true})
		f.expect("SYNCED")
		server.Put(pod("shop", "a"), pod("shop", "b")) // These are before the gap, even without a Wait.
		server.Gap(func() {
			server.Delete(pod("shop", "a"))
			server.Put(labelled(pod("shop", "b"), "web"), pod("shop", "c"), pod("shop", "brief"))
			server.Delete(pod("shop", "brief"))
		})
		f.expect("ADDED shop/a", "ADDED shop/b", "MODIFIED shop/b inferred", "ADDED shop/c inferred", "DELETED shop/a inferred", "SYNCED")
		server.Gap(func() { server.Delete(pod("shop", "b")) })
		f.expect("DELETED shop/b inferred", "SYNCED")
	})
}

func TestARestartOnAStore(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		store, err := filestore.Open(t.TempDir())
		testkit.Must(t, err)
		defer store.Close()
		run := func(want ...string) {
			t.Helper()
			f := follow(t, server, podOptions{Resources: []string{"pods"}, Store: store})
			defer f.stop()
			f.expect(want...)
		}
		server.Put(pod("shop", "a"))
		run("ADDED shop/a initial")
		run()
		server.Put(pod("shop", "b"))
		run("ADDED shop/b")
		server.Gap(func() { server.Delete(pod("shop", "a")) })
		run("DELETED shop/a inferred")
	})
}

type Widget struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Size int `json:"size"`
	} `json:"spec"`
}

var widgets = steadywatchtest.Resource{Group: "example.com", Version: "v1", Kind: "Widget", SelectableFields: []string{"spec.size"}}

func widget(name string, size int) Widget {
	w := Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	w.Spec.Size = size
	return w
}

func TestACustomResourceThatComesLate(t *testing.T) {
	bothClocks(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		f := follow(t, server, steadywatch.Options[Widget]{Resources: []string{"widgets"}, FieldSelector: "spec.size=2"})
		testkit.Mentions(t, f.w.Status()[0].Err, `no resource "widgets"`)
		server.Install(widgets)
		f.expect()
		server.Put(widget("small", 1), widget("large", 2))
		testkit.Equal(t, f.expect("ADDED shop/large")[0].Object.Spec.Size, 2)
	})
}

func TestWithFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		proxy, err := faults.Start(server.Config(), faults.Options{InMemory: true})
		testkit.Must(t, err)
		defer proxy.Close()
		f := followAt(t, server, proxy.Config(), podOptions{Resources: []string{"pods"}})
		f.expect()

		for i, inject := range []func() *faults.Injection{
			func() *faults.Injection { return proxy.Inject(faults.Stall(), faults.Watches(), faults.Once()) },
			func() *faults.Injection {
				return proxy.Inject(faults.Status(http.StatusServiceUnavailable), faults.Watches(), faults.Interrupt(), faults.Times(3))
			},
		} {
			fault := inject()
			server.Put(pod("shop", fmt.Sprint("p", i)))
			f.expect(fmt.Sprint("ADDED shop/p", i))
			testkit.Must(t, fault.Wait(t.Context()))
		}
	})
}

func TestWaitOutlastsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := steadywatchtest.NewServer(t)
		w, err := steadywatch.New(server.Config(), podOptions{Resources: []string{"pods"}, Logger: quiet})
		testkit.Must(t, err)
		attempts := 0
		steadywatchtest.Start(t, w, func(_ context.Context, e steadywatch.Event[corev1.Pod]) error {
			if attempts = e.Attempt; attempts < 4 {
				return errors.New("the database is down")
			}
			return nil
		})
		server.Wait(w)
		server.Put(pod("shop", "a"))
		server.Wait(w)
		testkit.Equal(t, attempts, 4)
	})
}
