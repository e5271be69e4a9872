package simtest_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// promptly is how soon a resource must be followed once it is served, by a user who may watch CRDs.
const promptly = 3 * time.Second

var (
	widgetSpellings = []string{"widgets", "widget", "Widget", "wd", "widgets.example.com", "wd.example.com", "Widget.v1.example.com", "widgets.v1.example.com"}

	gears = simapi.Resource{Group: "other.example", Version: "v1", Plural: "gears", Kind: "Gear"}
)

func eachDiscovery(t *testing.T, name string, test scenario) {
	t.Helper()
	for kind, legacy := range map[string]bool{"aggregated": false, "legacy": true} {
		simulateAs(t, name+"/"+kind, func(t tb, c *cluster) {
			c.Install(crds)
			c.Set(func(b *simapi.Behavior) { b.LegacyDiscovery = legacy })
			test(t, c)
		})
	}
}

func widgetsAt(version string) simapi.Resource {
	r := simapi.Widgets
	r.Version = version
	return r
}

// arrives installs widgets with one object, which must be delivered promptly.
func arrives(t tb, c *cluster, f *run) {
	t.Helper()
	c.define(simapi.Widgets)
	c.Put(simapi.Widgets, "shop/a")
	within(t, promptly, "the stream is live", f.live)
	f.expect("ADDED shop/a")
}

func TestEverySpellingIsFollowedPromptly(t *testing.T) {
	for _, spelling := range widgetSpellings {
		eachDiscovery(t, spelling, func(t tb, c *cluster) {
			f := start(c, objectOptions{Resources: []string{spelling}}, nil)
			pass(2 * time.Minute)
			testkit.Mentions(t, f.status().Err, spelling, "waiting")
			testkit.Equal(t, f.probe("/readyz"), http.StatusServiceUnavailable, "/readyz")
			testkit.Equal(t, len(f.Warnings()), 1, "warnings")
			arrives(t, c, f.run)
		})
	}
}

func TestAFullNameNeedsNoDiscovery(t *testing.T) {
	for name, fault := range map[string]faults.Fault{
		"stale":         faults.StaleDiscovery("example.com"),
		"partial":       faults.StaleDiscovery("widgets.example.com"),
		"failing":       faults.FailingDiscovery(),
		"hanging":       faults.HangingDiscovery(),
		"group failing": faults.FailingDiscovery("example.com"),
		"group hanging": faults.HangingDiscovery("example.com"),
	} {
		for _, spelling := range []string{"widgets.example.com", "widgets.v1.example.com"} {
			eachDiscovery(t, name+"/"+spelling, func(t tb, c *cluster) {
				c.proxy.Inject(fault)
				opts := objectOptions{Resources: []string{spelling}, Namespaces: []string{"shop"}}
				f := start(c, opts, nil)
				pass(time.Minute)
				arrives(t, c, f.run)
				within(t, promptly, "a second watcher is live", start(c, opts, nil).live)
			})
		}
	}
}

func TestAnotherGroupsFailureDelaysNoSpelling(t *testing.T) {
	for _, fault := range []faults.Fault{faults.FailingDiscovery(gears.Group), faults.HangingDiscovery(gears.Group)} {
		eachDiscovery(t, fault.String(), func(t tb, c *cluster) {
			c.Install(gears)
			c.inject(fault)
			opts := objectOptions{Resources: []string{"wd"}}
			f := start(c, opts, nil)
			pass(time.Minute)
			arrives(t, c, f.run)
			within(t, promptly, "a second watcher is live", start(c, opts, nil).live)
		})
	}
}

func TestAShortNameIsFoundOnceDiscoveryWorksAgain(t *testing.T) {
	eachDiscovery(t, "failing", func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a")
		failing := c.inject(faults.FailingDiscovery())
		f := start(c, objectOptions{Resources: []string{"wd"}}, nil)
		pass(time.Minute)
		testkit.Mentions(t, f.status().Err, "find wd")
		failing.Lift()
		within(t, maxSilence/3, "the stream is live", f.live)
		f.expect("ADDED shop/a initial")
	})
}

func TestALostVersionIsReplacedWithoutDiscovery(t *testing.T) {
	for _, fault := range []faults.Fault{faults.StaleDiscovery("example.com"), faults.FailingDiscovery(), faults.HangingDiscovery()} {
		eachDiscovery(t, fault.String(), func(t tb, c *cluster) {
			c.Install(simapi.Widgets)
			c.Put(simapi.Widgets, "shop/a")
			f := follow(c, objectOptions{Resources: []string{"wd"}})
			f.expect("ADDED shop/a initial")
			c.inject(fault)
			c.Install(widgetsAt("v2"))
			within(t, recovery, "v2 is followed", func() bool { return f.live() && f.status().Resource.Version == "v2" })
			f.expect()
		})
	}
}

func TestAResourceRecreatedAsNamespacedKeepsToTheNamespaces(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		wide := simapi.Widgets
		wide.ClusterScoped = true
		c.Install(wide)
		c.Put(wide, "old")
		f := follow(c, objectOptions{Resources: []string{"widgets"}, Namespaces: []string{"shop"}})
		f.expect("ADDED old initial")

		// The stream is away meanwhile, so it never meets a 404.
		away := c.inject(faults.Status(http.StatusServiceUnavailable), faults.Interrupt())
		pass(time.Second)
		c.Uninstall(wide)
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "bank/secret")
		c.Put(simapi.Widgets, "shop/a")
		away.Lift()
		pass(recovery)
		f.expectInAnyOrder("DELETED old inferred", "ADDED shop/a")
		testkit.Equal(t, f.status().Name, `widgets.example.com in "shop"`, "the stream")
	})
}

func TestTwoSpellingsOfOneResourceShareAStream(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(crds)
		f := start(c, objectOptions{Resources: widgetSpellings}, nil)
		pass(time.Second)
		arrives(t, c, f.run)
		testkit.Equal(t, len(f.Status()), 1, "streams")
		if slices.ContainsFunc(f.Log.Lines(), func(line string) bool { return strings.Contains(line, "level=ERROR") }) {
			t.Errorf("an error was logged")
		}
	})
}
