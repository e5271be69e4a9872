package simtest_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/record"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// How soon polling alone finds a resource, while nothing else uses the budget.
const (
	byDiscovery = 6 * time.Second
	byProbes    = 15 * time.Second // for each resource that is waited for
)

var crds = simapi.Resource{Group: "apiextensions.k8s.io", Version: "v1", Plural: "customresourcedefinitions", Kind: "CustomResourceDefinition", ClusterScoped: true}

// define creates a CRD, on a server that has crds installed.
func (c *cluster) define(r simapi.Resource) {
	c.Put(crds, r.GVR().GroupResource().String())
	c.Install(r)
}

// requestsFor returns those that reached the server.
func (c *cluster) requestsFor(r simapi.Resource) []simapi.Request {
	return slices.DeleteFunc(c.Requests(), func(request simapi.Request) bool { return request.Resource != r.GVR() })
}

// staysInBudget lets the first seconds of a wait go by, and then checks two or three minutes of it.
func (c *cluster) staysInBudget() {
	c.t.Helper()
	pass(30 * time.Second)
	from := time.Now()
	pass(2*time.Minute + rand.N(time.Minute))
	holds(c.t, check.PoliteWhenAllIdle(c.asked(), from))
}

// installOthers installs resources in 20 groups, each of which legacy discovery reads with a request.
func (c *cluster) installOthers() {
	for i := range 20 {
		c.Install(simapi.Resource{Group: fmt.Sprint("g", i, ".example"), Version: "v1", Plural: "gears", Kind: "Gear"})
	}
}

func (c *cluster) forbidCRDs() *faults.Injection {
	return c.inject(faults.Status(http.StatusForbidden), faults.Resource(crds.Plural))
}

func fiftyResources() (all []simapi.Resource, names []string) {
	for i := range 50 {
		r := simapi.Resource{Group: "example.com", Version: "v1", Plural: fmt.Sprint("kind", i, "s"), Kind: fmt.Sprint("Kind", i)}
		all, names = append(all, r), append(names, r.GVR().GroupResource().String())
	}
	return all, names
}

func manyNamespaces() (names []string) {
	for i := range 200 {
		names = append(names, fmt.Sprint("team-", i))
	}
	return names
}

func TestAWaitStaysInTheBudgetAndEndsPromptly(t *testing.T) {
	for _, spelling := range []string{"wd", "widgets.example.com"} {
		for name, fault := range map[string]func(*cluster){
			"healthy":      func(*cluster) {},
			"one failure":  func(c *cluster) { c.inject(faults.FailingDiscovery(), faults.Once()) },
			"broken group": func(c *cluster) { c.inject(faults.FailingDiscovery("g3.example")) },
		} {
			eachDiscovery(t, spelling+"/"+name, func(t tb, c *cluster) {
				c.installOthers()
				c.Install(simapi.Resource{Group: "example.com", Version: "v1", Plural: "cogs", Kind: "Cog"})
				fault(c)
				f := start(c, objectOptions{Resources: []string{spelling}, Namespaces: []string{"shop"}}, nil)
				c.staysInBudget()
				arrives(t, c, f.run)
			})
		}
	}
}

func TestABrokenDiscoveryIsAskedWithinTheBudgetAtScale(t *testing.T) {
	_, names := fiftyResources()
	for _, fault := range []faults.Fault{faults.FailingDiscovery(), faults.HangingDiscovery(), faults.Status(http.StatusBadGateway)} {
		eachDiscovery(t, fault.String(), func(_ tb, c *cluster) {
			c.inject(fault)
			start(c, objectOptions{Resources: append(names[:50:50], "wd")}, nil)
			c.staysInBudget()
		})
	}
}

func TestFiftyAbsentResourcesShareOneSearchAtScale(t *testing.T) {
	all, names := fiftyResources()
	for _, stale := range []bool{false, true} {
		eachDiscovery(t, fmt.Sprint("stale=", stale), func(t tb, c *cluster) {
			if stale {
				c.inject(faults.StaleDiscovery("example.com"))
			}
			f := start(c, objectOptions{Resources: names}, nil)
			c.staysInBudget()
			testkit.Equal(t, c.OpenWatches(), 1, "watches")
			c.define(all[30])
			within(t, promptly, "one is live", func() bool { return f.Status()[30].Live })
			for _, r := range all {
				c.define(r)
			}
			within(t, promptly, "all are live", f.live)
			testkit.Equal(t, c.OpenWatches(), len(all), "watches, once that of CRDs has ended")
		})
	}
}

func TestAllStreamsOfADeletedCRDShareOneSearchAtScale(t *testing.T) {
	eachDiscovery(t, "200", func(t tb, c *cluster) {
		c.define(simapi.Widgets)
		f := start(c, objectOptions{Resources: []string{"widgets"}, Namespaces: manyNamespaces()}, nil)
		f.awaitSync(10 * time.Second)
		pass(5 * time.Second)
		c.Uninstall(simapi.Widgets)
		c.staysInBudget()
		c.define(simapi.Widgets)
		for _, namespace := range manyNamespaces() {
			c.Put(simapi.Widgets, namespace+"/a")
		}
		// A client starts 100 lists or retries a second.
		within(t, promptly+4*time.Second, "all objects are delivered", func() bool { return len(f.Events.All()) == 200 })
	})
}

func TestWithoutTheRightToWatchCRDsPollingFindsTheResource(t *testing.T) {
	for _, spelling := range []string{"wd", "widgets.example.com"} {
		eachDiscovery(t, spelling, func(t tb, c *cluster) {
			c.installOthers()
			c.Put(simapi.Namespaces, "shop")
			refusal := c.forbidCRDs()
			f := start(c, objectOptions{Resources: []string{spelling}, Namespaces: []string{"shop"}}, nil)
			c.staysInBudget()
			c.define(simapi.Widgets)
			within(t, byDiscovery, "the stream is live", f.live)
			testkit.Equal(t, len(f.Warnings()), 1, "warnings")

			c.Uninstall(simapi.Widgets)
			c.staysInBudget()
			c.define(simapi.Widgets)
			within(t, 2*byDiscovery, "the stream is live again", f.live)
			testkit.Equal(t, refusal.Fired(), 1, "refusals")
		})
	}
}

func TestProbesAloneFindAResourceWithinTheSelection(t *testing.T) {
	for _, fault := range []faults.Fault{faults.StaleDiscovery("example.com"), faults.HangingDiscovery()} {
		eachDiscovery(t, fault.String(), func(t tb, c *cluster) {
			c.inject(fault)
			c.forbidCRDs()
			var refused testkit.List[string]
			c.refuse(func(r simapi.Request) error {
				if r.Resource.Resource == "widgets" && (r.Namespace != "shop" || r.Query.Get("labelSelector") != "app=a") {
					refused.Add(r.Path)
					return r.Forbidden()
				}
				return nil
			})
			f := start(c, objectOptions{Resources: []string{"widgets.example.com"}, Namespaces: []string{"shop"}, LabelSelector: "app=a"}, nil)
			c.staysInBudget()
			c.define(simapi.Widgets)
			within(t, byProbes, "the stream is live", f.live)
			testkit.Equal(t, refused.All(), []string{"/apis/example.com/v1/widgets"}, "refused requests")
		})
	}
}

func TestDiscoveryMayLagBehindTheCRD(t *testing.T) {
	for _, lag := range []time.Duration{time.Second, 5 * time.Second, 20 * time.Second} {
		eachDiscovery(t, lag.String(), func(t tb, c *cluster) {
			f := start(c, objectOptions{Resources: []string{"wd"}}, nil)
			pass(time.Minute)
			c.inject(faults.StaleDiscovery("example.com"), faults.For(lag))
			c.define(simapi.Widgets)
			within(t, 2*lag+time.Second, "the stream is live", f.live)
		})
	}
}

// Legacy discovery makes the first search dear. The CRD must not wait until that is paid for.
func TestACRDThatComesJustAfterTheFirstSearchIsFoundPromptly(t *testing.T) {
	for _, after := range []time.Duration{200 * time.Millisecond, 400 * time.Millisecond, time.Second} {
		eachDiscovery(t, after.String(), func(t tb, c *cluster) {
			c.installOthers()
			f := start(c, objectOptions{Resources: []string{"wd"}}, nil)
			pass(after)
			c.inject(faults.StaleDiscovery("example.com"), faults.For(time.Second))
			c.define(simapi.Widgets)
			within(t, 3*time.Second, "the stream is live", f.live)
		})
	}
}

func TestTheWatchOfCRDsReadsNoneAndRecovers(t *testing.T) {
	for _, fault := range []faults.Fault{faults.Stall(), faults.Status(http.StatusInternalServerError)} {
		simulateAs(t, fault.String(), func(t tb, c *cluster) {
			c.Install(crds)
			c.define(gears)
			c.inject(faults.StaleDiscovery("example.com")) // So that polling would be slow.
			c.inject(fault, faults.Resource(crds.Plural), faults.Watches(), faults.Once())
			all, names := fiftyResources()
			f := start(c, objectOptions{Resources: names}, nil)
			pass(80 * time.Second)
			c.define(all[30])
			within(t, promptly, "it is live", func() bool { return f.Status()[30].Live })
			for _, r := range c.requestsFor(crds) {
				testkit.Mentions(t, fmt.Errorf("%s", r.Accept), "as=PartialObjectMetadata")
				if r.Query.Get("resourceVersion") == "" && r.Query.Get("fieldSelector") == "" {
					t.Errorf("%s?%s reads all CRDs", r.Path, r.Query.Encode())
				}
			}
		})
	}
}

func TestACRDThatKeepsChangingDoesNotRaiseTheCost(t *testing.T) {
	eachDiscovery(t, "busy", func(t tb, c *cluster) {
		start(c, objectOptions{Resources: []string{"wd", "gears.v2." + gears.Group}}, nil)
		from := time.Now().Add(30 * time.Second)
		for range 600 {
			c.define(gears)
			pass(400 * time.Millisecond)
		}
		holds(t, check.PoliteWhenAllIdle(c.asked(), from))
	})
}

func TestTheSearchEndsWithItsLastUser(t *testing.T) {
	eachDiscovery(t, "shared", func(t tb, c *cluster) {
		shared := sharedCluster(c)
		startOn(c, shared, podOptions{Resources: []string{"pods"}})
		f := startOn(c, shared, objectOptions{Resources: []string{"widgets.example.com"}})
		pass(time.Minute)
		testkit.Mentions(t, f.Stop(), "canceled")
		pass(20 * time.Second)
		before := len(c.Requests()) - len(c.requestsFor(simapi.Pods))
		pass(5 * time.Minute)
		testkit.Equal(t, len(c.Requests())-len(c.requestsFor(simapi.Pods)), before, "requests")
	})
}

func TestAGatewayThatHidesAResourceIsAskedWithinTheBudgetAtScale(t *testing.T) {
	for name, rules := range map[string][]faults.Rule{"all": nil, "watches": {faults.Watches()}} {
		eachDiscovery(t, name, func(t tb, c *cluster) {
			c.define(simapi.Widgets)
			f := start(c, objectOptions{Resources: []string{"widgets"}, Namespaces: manyNamespaces()[:50]}, nil)
			f.awaitSync(10 * time.Second)
			hidden := c.inject(faults.NotFound(), append(rules, faults.Resource("widgets"), faults.Interrupt())...)
			c.staysInBudget()
			hidden.Lift()
			within(t, 2*byProbes, "all are live", f.live)
		})
	}
}

// watchWidgets opens a watch in each namespace through a Healer.
func watchWidgets(c *cluster, opts steadywatch.HealOptions, namespaces []string) (h *steadywatch.Healer, watches []watch.Interface) {
	opts.Logger = slog.New(slog.DiscardHandler)
	h, err := steadywatch.NewHealer(c.config, opts)
	holds(c.t, err)
	c.t.Cleanup(func() { holds(c.t, h.Close()) })
	config := h.Config()
	config.QPS = -1
	widgets := dynamic.NewForConfigOrDie(config).Resource(simapi.Widgets.GVR())
	for _, namespace := range namespaces {
		w, err := widgets.Namespace(namespace).Watch(c.t.Context(), metav1.ListOptions{})
		holds(c.t, err)
		c.t.Cleanup(w.Stop)
		watches = append(watches, w)
	}
	pass(5 * time.Second)
	return h, watches
}

func TestTheProxyWaitsForAResourceWithinTheBudgetAtScale(t *testing.T) {
	for _, stale := range []bool{false, true} {
		eachDiscovery(t, fmt.Sprint("stale=", stale), func(t tb, c *cluster) {
			if stale {
				c.inject(faults.StaleDiscovery("example.com"))
			}
			c.define(simapi.Widgets)
			_, names := fiftyResources()
			namespaces := manyNamespaces()[:45]
			_, watches := watchWidgets(c, steadywatch.HealOptions{Expect: names, MaxMemory: largeMemory}, namespaces)
			c.Uninstall(simapi.Widgets)
			c.staysInBudget()
			c.define(simapi.Widgets)
			late := time.After(promptly + 2*time.Second)
			for _, namespace := range namespaces {
				c.Put(simapi.Widgets, namespace+"/a")
			}
			for i, w := range watches {
				select {
				case e := <-w.ResultChan():
					testkit.Equal(t, e.Type, watch.Added, "the event")
				case <-late:
					t.Fatalf("watch %d has no event", i)
				}
			}
		})
	}
}

func TestManyClosedWatchesAreCheckedWithinTheBudgetAtScale(t *testing.T) {
	abandoned := func(h *steadywatch.Healer) func() bool {
		return func() bool {
			return slices.ContainsFunc(h.Status(), func(s steadywatch.Status) bool { return s.State == steadywatch.Abandoned })
		}
	}
	for _, deleted := range []bool{false, true} {
		simulateAs(t, fmt.Sprint("deleted=", deleted), func(t tb, c *cluster) {
			c.Install(simapi.Widgets)
			for _, namespace := range manyNamespaces() {
				c.Put(simapi.Namespaces, namespace)
			}
			h, watches := watchWidgets(c, steadywatch.HealOptions{Expect: []string{"widgets"}}, manyNamespaces())
			for _, w := range watches {
				w.Stop()
			}
			if pass(time.Second); deleted {
				c.Uninstall(simapi.Widgets)
				c.staysInBudget()
				c.Install(simapi.Widgets)
			}
			pass(88 * time.Second)
			testkit.Equal(t, abandoned(h)(), false, "abandoned early")
			within(t, 30*time.Second, "a watch is abandoned", abandoned(h))
			c.staysInBudget()
		})
	}
}

func TestAnEmptyClusterScopedResourceIsFoundAgain(t *testing.T) {
	eachDiscovery(t, "in a namespace", func(t tb, c *cluster) {
		wide := simapi.Widgets
		wide.ClusterScoped = true
		c.define(wide)
		f := follow(c, objectOptions{Resources: []string{"widgets.v1.example.com"}, Namespaces: []string{"shop"}})
		c.Uninstall(wide)
		pass(time.Minute)
		c.define(wide)
		within(t, promptly, "the stream is live", f.live)
	})
}

func TestALateCRDIsFollowedPromptlyWhileOthersUseTheBudget(t *testing.T) {
	eachDiscovery(t, "short watches", func(t tb, c *cluster) {
		shared := sharedCluster(c)
		startOn(c, shared, objectOptions{Resources: []string{"pods", "configmaps", "deployments"}, Namespaces: manyNamespaces()[:3]})
		f := startOn(c, shared, objectOptions{Resources: []string{"widgets.example.com"}})
		pass(10 * time.Minute)
		c.staysInBudget()
		arrives(t, c, f.run)
	})
}

func TestEachRequestOfASearchHasItsRetryAfterObeyed(t *testing.T) {
	for before := range 4 {
		simulateAs(t, fmt.Sprint("after ", before), func(t tb, c *cluster) {
			c.Install(simapi.Widgets)
			f := follow(c, objectOptions{Resources: []string{"widgets.example.com"}})
			var probes atomic.Int64
			c.proxy.Inject(faults.HangingDiscovery(), faults.For(time.Minute))
			c.inject(faults.Throttle(20*time.Second), faults.Matching(func(r faults.Request) bool {
				return r.Resource.Resource == "widgets" && r.Verb == faults.VerbList && probes.Add(1) == int64(before)+1
			}))
			c.inject(faults.NotFound(), faults.Interrupt(), faults.For(10*time.Second))
			pass(recovery)
			testkit.Equal(t, f.live(), true, "live")
			holds(t, check.Polite(record.Requests(slices.DeleteFunc(c.proxy.Requests(), findsResource))))
		})
	}
}
