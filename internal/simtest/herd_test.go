package simtest_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestStreamsDoNotAllListAfterAShortOutageAtScale(t *testing.T) {
	const length = 10 * time.Second
	for name, fail := range map[string]func(*cluster){
		"a frozen server": func(c *cluster) {
			c.inject(faults.DeadConnection())
			c.proxy.Inject(faults.NoHeaders(), faults.For(length))
		},
		"a server that answers late": func(c *cluster) {
			c.inject(faults.Reset(), faults.For(time.Millisecond))
			c.inject(faults.Latency(length/2), faults.For(length))
		},
		"no connection": func(c *cluster) { c.inject(faults.Refuse(), faults.For(length)) },
		"503": func(c *cluster) {
			c.inject(faults.Status(http.StatusServiceUnavailable), faults.For(length), faults.Interrupt())
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachSize(t, large([]size{{1, 100}}, size{10, 10}), func(t tb, c *cluster, s size) {
				r := followMany(c, s.install(c))
				pass(5 * time.Second)
				began := time.Now()
				fail(c)
				c.Put(nthResource(0), nthNamespace(0)+"/meanwhile")
				pass(length)
				over := time.Now()
				within(t, 30*time.Second, "all streams are live", func() bool { return time.Since(over) > 5*time.Second && r.live() })
				t.Logf("live after %v", time.Since(over))
				pass(time.Until(over.Add(30 * time.Second)))
				if lists := slices.DeleteFunc(c.asked(faults.VerbDial), func(r check.Request) bool { return !r.Lists || r.At.Before(began) }); len(lists) > 30 {
					t.Errorf("%d lists of any kind, answered or not", len(lists))
				}
				from := time.Now()
				r.staysLive(10 * time.Minute)
				c.keptTheBudget(from)
				testkit.Equal(t, relistsOf(r.watcher.Stats()), 0, "relists")
				r.settles(time.Second, check.Lossless)
			})
		})
	}
}

// forbidBut refuses all requests for objects, except in some namespaces.
func forbidBut(c *cluster, allowed func(namespace string) bool) {
	c.refuse(func(r simapi.Request) error {
		if r.Verb == simapi.Discover || allowed(r.Namespace) {
			return nil
		}
		return r.Forbidden()
	})
}

func TestForbiddenNamespacesShareOneBudgetAtScale(t *testing.T) {
	// forbidden starts streams of which only those of the first namespace are allowed.
	forbidden := func(c *cluster, s size) *run {
		forbidBut(c, func(namespace string) bool { return namespace == nthNamespace(0) })
		r := start(c, s.install(c), nil).run
		r.of(nthResource(0), simapi.Selection{})
		pass(2 * time.Minute)
		from := time.Now()
		pass(8 * time.Minute)
		c.keptTheBudget(from)
		testkit.Equal(c.t, len(r.notLive()), s.streams()-s.resources, "streams that are not live")
		for _, status := range r.notLive() {
			testkit.Mentions(c.t, status.Err, "forbidden")
		}
		return r
	}
	sizes := []size{{1, 201}, {10, 4}}

	t.Run("all get the right", func(t *testing.T) {
		eachSize(t, sizes, func(t tb, c *cluster, s size) {
			r := forbidden(c, s)
			c.refuse(nil)
			from := time.Now()
			limit := 30 * time.Second
			if s.resources == 10 { // Ten allowed streams have short watches, which leave one attempt a minute.
				limit += time.Minute
			}
			within(t, limit, "all streams are live", r.live)
			t.Logf("live after %v", time.Since(from))
		})
	})
	t.Run("one gets the right", func(t *testing.T) {
		eachSize(t, sizes[:1], func(t tb, c *cluster, s size) {
			r := forbidden(c, s)
			forbidBut(c, func(namespace string) bool { return namespace == nthNamespace(0) || namespace == nthNamespace(7) })
			pass(10 * time.Minute) // time for each stream to have its turn
			testkit.Equal(t, len(r.notLive()), s.streams()-2, "streams that are not live")
		})
	})
	t.Run("an allowed stream does not wait for them", func(t *testing.T) {
		eachSize(t, sizes[:1], func(t tb, c *cluster, s size) {
			r := forbidden(c, s)
			c.inject(faults.Status(http.StatusServiceUnavailable), faults.Namespace(nthNamespace(0)), faults.For(time.Minute), faults.Interrupt())
			pass(time.Minute)
			c.Put(nthResource(0), nthNamespace(0)+"/new")
			within(t, 30*time.Second, "the change arrives", func() bool { return len(r.Delivered()) == 2 })
		})
	})
}
