package simtest_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// promptly is how soon a resource must be followed once it is served.
const promptly = 3 * time.Second

var (
	widgetSpellings = []string{"widgets", "widget", "Widget", "wd", "widgets.example.com", "wd.example.com", "Widget.v1.example.com", "widgets.v1.example.com"}

	gears = simapi.Resource{Group: "other.example", Version: "v1", Plural: "gears", Kind: "Gear"}
)

func eachDiscovery(t *testing.T, name string, test scenario) {
	t.Helper()
	simulateAs(t, name+"/aggregated", test)
	simulateAs(t, name+"/legacy", func(t tb, c *cluster) {
		c.Set(func(b *simapi.Behavior) { b.LegacyDiscovery = true })
		test(t, c)
	})
}

func widgetsAt(version string) simapi.Resource {
	r := simapi.Widgets
	r.Version = version
	return r
}

// arrives installs widgets with one object, which must be delivered promptly.
func arrives(t tb, c *cluster, f *run) {
	t.Helper()
	c.Install(simapi.Widgets)
	c.Put(simapi.Widgets, "shop/a")
	within(t, promptly, "the stream is live", f.live)
	f.expect("ADDED shop/a")
}

// requestsDuring lets time go by, and counts the requests that begin meanwhile.
func (c *cluster) requestsDuring(d time.Duration) int {
	before := len(c.Requests())
	pass(d)
	return len(c.Requests()) - before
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

func TestDiscoveryThatHangsDoesNotSlowTheSearch(t *testing.T) {
	eachDiscovery(t, "hanging", func(t tb, c *cluster) {
		c.inject(faults.HangingDiscovery("example.com"))
		start(c, objectOptions{Resources: []string{"widgets.example.com"}}, nil)
		pass(time.Minute)
		probes := slices.DeleteFunc(c.Requests(), func(r simapi.Request) bool { return r.Resource != simapi.Widgets.GVR() })
		testkit.Equal(t, len(probes) > 20, true, "it probes")
		for i, r := range probes[1:] {
			// The server may ask the first watch of a new resource to wait for a second.
			if pause := r.At.Sub(probes[i].At); pause > promptly-time.Second {
				t.Fatalf("no probe for %v", pause)
			}
		}
	})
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

func TestOneFailureOfDiscoveryHasNoLastingCost(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		for i := range 20 {
			c.Install(simapi.Resource{Group: fmt.Sprint("g", i, ".example"), Version: "v1", Plural: "gears", Kind: "Gear"})
		}
		c.inject(faults.FailingDiscovery(), faults.Once())
		start(c, objectOptions{Resources: []string{"wd"}}, nil)
		pass(2 * time.Minute)
		if n := c.requestsDuring(time.Minute); n > 60 {
			t.Errorf("waiting took %d requests in a minute, want at most one a second", n)
		}
	})
}

func TestFiftyMissingResourcesCostOneProbeEach(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		var names []string
		var all []simapi.Resource
		for i := range 50 {
			r := simapi.Resource{Group: "example.com", Version: "v1", Plural: fmt.Sprint("kind", i, "s"), Kind: fmt.Sprint("Kind", i)}
			all, names = append(all, r), append(names, r.GVR().GroupResource().String())
		}
		f := start(c, objectOptions{Resources: names}, nil)
		pass(15 * time.Second)
		perSecond := c.requestsDuring(10*time.Second) / 10
		t.Logf("%d requests a second", perSecond)
		if perSecond > 40 {
			t.Errorf("waiting took %d requests a second, want at most 40", perSecond)
		}
		for _, r := range all {
			c.Install(r)
		}
		within(t, promptly, "all are live", f.live)
	})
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
		f := start(c, objectOptions{Resources: widgetSpellings}, nil)
		pass(time.Second)
		arrives(t, c, f.run)
		testkit.Equal(t, len(f.Status()), 1, "streams")
		if slices.ContainsFunc(f.Log.Lines(), func(line string) bool { return strings.Contains(line, "level=ERROR") }) {
			t.Errorf("an error was logged")
		}
	})
}
