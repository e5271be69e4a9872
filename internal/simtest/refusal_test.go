package simtest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestRetryAfterIsObeyed(t *testing.T) {
	for name, atStart := range map[string]bool{"at the start": true, "later": false} {
		t.Run(name, func(t *testing.T) {
			eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
				const delay = 47 * time.Second // longer than any backoff
				var refused testkit.List[check.Request]
				throttle := func(r simapi.Request) error {
					if r.Verb == simapi.Discover {
						return nil
					}
					refused.Add(check.Request{At: r.At, RetryAfter: delay})
					return apierrors.NewTooManyRequests("the server is busy\nplease try again later", int(delay.Seconds()))
				}
				if atStart {
					c.refuse(throttle)
				}
				r := start()
				if !atStart {
					r.awaitSync(time.Second)
					c.refuse(throttle)
				}
				pass(3 * delay)
				c.churn(2 * time.Second)
				testkit.Mentions(t, r.status().Err, "busy")
				holds(t, check.Polite(refused.All()))

				c.refuse(nil)
				if atStart {
					r.awaitSync(delay * 5 / 4)
				}
				r.settles(delay*5/4, check.Lossless)
			})
		})
	}
}

func TestANewTokenIsUsedWithinTwoSeconds(t *testing.T) {
	for name, late := range map[string]time.Duration{"the file changes first": 0, "the file changes late": 10 * time.Minute} {
		file := filepath.Join(t.TempDir(), "token")
		simulateAs(t, name, func(t tb, c *cluster) {
			c.config.BearerTokenFile = file
			save := func(token string) { holds(t, os.WriteFile(file, []byte(token+"\n"), 0o600)) }
			save("first-secret")
			c.Set(func(b *simapi.Behavior) { b.Token = "first-secret" })
			f := follow(c, podOptions{})
			c.churn(2 * time.Second)

			c.Set(func(b *simapi.Behavior) { b.Token = "second-secret" })
			if late > 0 {
				c.Restart()
				c.churn(2 * time.Second)
				pass(late)
				testkit.Mentions(t, f.status().Err, "unauthorized")
			}
			save("second-secret")
			if late == 0 {
				c.Restart()
			}
			c.shuffle()
			f.settles(2*time.Second, check.Lossless)
			if log := strings.Join(f.Log.Lines(), "\n"); strings.Contains(log, "-secret") {
				t.Errorf("a token is in the log:\n%s", log)
			}
		})
	}
}

func TestAForbiddenWatchIsNamedAtOnce(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.Watch {
				return r.Forbidden()
			}
			return nil
		})
		f := start(c, podOptions{Namespaces: []string{"shop"}}, nil)
		pass(time.Second)
		testkit.Mentions(t, f.status().Err, "watch", "pods", "shop", "forbidden")
		testkit.Equal(t, len(f.Warnings()) > 0, true, "it is logged")
		pass(5 * time.Minute)
		for _, s := range f.Timeline().Samples {
			if s.Live {
				t.Fatalf("live at %v, with no watch", s.At)
			}
		}
		c.refuse(nil)
		f.awaitSync(recovery)
	})
}

func TestAPassing403LosesNothing(t *testing.T) {
	eachRepresentation(t, func(t tb, c *cluster, start func() *run) {
		c.put("shop/still")
		r := start()
		r.awaitSync(time.Second)
		c.refuse(simapi.Request.Forbidden)
		c.inject(faults.Reset(), faults.Once(), faults.Interrupt()) // An open watch outlives its rights.
		c.churn(time.Minute)
		testkit.Mentions(t, r.status().Err, "forbidden")
		c.refuse(nil)
		r.settles(recovery, check.Lossless)
	})
}

func TestTheListDuringRecoveryIsRetriedToo(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		c.put("shop/a")
		f := follow(c, podOptions{})
		c.gap(c.shuffle)
		c.refuse(func(r simapi.Request) error {
			if r.Lists() {
				return unavailable(r)
			}
			return nil
		})
		pass(5 * time.Minute)
		testkit.Equal(t, f.live(), false, "live")
		c.refuse(nil)
		f.settles(recovery, check.Converged)
	})
}

func TestALateResourceIsWaitedFor(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(crds)
		f := start(c, objectOptions{Resources: []string{"widgets.example.com"}}, nil)
		pass(3 * time.Minute)
		testkit.Mentions(t, f.status().Err, "widgets")
		c.define(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a")
		f.awaitSync(3 * time.Second)
		f.expect("ADDED shop/a")

		// Discovery that falls behind again stops nothing.
		c.Set(func(b *simapi.Behavior) { b.HiddenGroups = []string{simapi.Widgets.Group} })
		pass(time.Minute)
		c.Restart()
		pass(3 * time.Minute)
		c.Put(simapi.Widgets, "shop/a")
		f.expect("MODIFIED shop/a")
	})
}

func TestAResourceThatIsDeletedAndRecreated(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a")
		f := follow(c, objectOptions{Resources: []string{"widgets"}})
		c.Uninstall(simapi.Widgets)
		pass(3 * time.Minute)
		f.expect("ADDED shop/a initial", "DELETED shop/a")
		testkit.Equal(t, f.live(), false, "live")
		testkit.Mentions(t, f.status().Err, "widgets")

		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a")
		f.of(simapi.Widgets, simapi.Selection{})
		f.settles(recovery, check.Converged)
	})
}

func TestAResourceThatChangesVersionIsFollowedThere(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		c.Install(simapi.Widgets)
		c.Put(simapi.Widgets, "shop/a")
		f := follow(c, objectOptions{Resources: []string{"widgets"}})
		next := simapi.Widgets
		next.Version = "v2"
		c.Install(next)
		pass(recovery)
		c.Put(next, "shop/a")
		f.expect("ADDED shop/a initial", "MODIFIED shop/a")
		testkit.Equal(t, f.last().Resource, next.GVR(), "resource")
		testkit.Equal(t, f.last().Object.GetAPIVersion(), "example.com/v2", "apiVersion")
	})
}

func TestAResourceThatCannotBeWatchedIsAClearError(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		metrics := simapi.Widgets
		metrics.Unwatchable = true
		c.Install(metrics)
		testkit.Mentions(t, start(c, objectOptions{Resources: []string{"widgets"}}, nil).awaitEnd(), "widgets", "watch")
	})
}

// Pods are known without discovery, so only the watch itself can tell.
func TestAResourceThatCannotBeWatchedIsAClearErrorWithoutDiscovery(t *testing.T) {
	eachWayToList(t, func(t tb, c *cluster) {
		installUnwatchablePods(c)
		testkit.Mentions(t, start(c, podOptions{}, nil).awaitEnd(), "pods", "cannot be watched")
	})
}

func TestAnUnrelatedGroupThatFailsDiscoveryStopsNothing(t *testing.T) {
	for name, legacy := range map[string]bool{"aggregated": false, "legacy": true} {
		simulateAs(t, name, func(_ tb, c *cluster) {
			c.Set(func(b *simapi.Behavior) { b.LegacyDiscovery, b.BrokenGroups = legacy, []string{"apps"} })
			c.Install(simapi.Widgets)
			c.Put(simapi.Widgets, "shop/a")
			follow(c, objectOptions{Resources: []string{"widgets", "pods"}}).expect("ADDED shop/a initial")
		})
	}
}

func TestTheSearchAfterA404ObeysRetryAfter(t *testing.T) {
	const delay = 20 * time.Second
	simulate(t, func(t tb, c *cluster) {
		follow(c, podOptions{})
		var searches testkit.List[check.Request]
		c.refuse(func(r simapi.Request) error {
			if r.Verb == simapi.Watch {
				return apierrors.NewNotFound(r.Resource.GroupResource(), "")
			}
			searches.Add(check.Request{At: r.At, RetryAfter: delay})
			return apierrors.NewServerTimeout(r.Resource.GroupResource(), "list", int(delay/time.Second))
		})
		pass(recovery)
		testkit.Equal(t, len(searches.All()) > 1, true, "it searches again")
		holds(t, check.Polite(searches.All()))
	})
}
