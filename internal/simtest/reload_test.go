package simtest_test

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

// reloadingCluster starts with the token "old". rewrite changes what it reloads.
func reloadingCluster(c *cluster) (_ *steadywatch.Cluster, rewrite func(host, token string)) {
	var config atomic.Pointer[rest.Config]
	rewrite = func(host, token string) {
		next := rest.CopyConfig(c.config)
		next.Host, next.BearerToken = host, token
		config.Store(next)
	}
	rewrite(c.config.Host, "old")
	shared, err := steadywatch.NewCluster(config.Load(), steadywatch.ClusterOptions{Reload: func() (*rest.Config, error) { return config.Load(), nil }})
	holds(c.t, err)
	return shared, rewrite
}

func TestReloadedCredentialsAreUsedWithinTwoSeconds(t *testing.T) {
	for name, revoke := range map[string]func(*cluster){
		"unauthorized": func(c *cluster) { c.Set(func(b *simapi.Behavior) { b.Token = "new" }) },
		"forbidden": func(c *cluster) {
			c.refuse(func(r simapi.Request) error {
				if r.Token != "new" {
					return r.Forbidden()
				}
				return nil
			})
		},
	} {
		simulateAs(t, name, func(t tb, c *cluster) {
			shared, rewrite := reloadingCluster(c)
			opts := podOptions{Resources: []string{"pods"}}
			all := []*follower[corev1.Pod]{startOn(c, shared, opts), startOn(c, shared, opts)}
			pass(time.Second)
			c.churn(2 * time.Second)
			revoke(c)
			c.Restart()
			pass(time.Minute)

			rewrite("https://other.invalid", "new")
			pass(time.Minute)
			testkit.Mentions(t, all[0].status().Err, name, "other.invalid")
			testkit.Equal(t, len(all[0].Log.Lines("other.invalid")), 1, "lines that say why it is not used")

			pass(25 * time.Minute)
			rewrite(c.config.Host, "new")
			pass(2 * time.Second)
			for _, f := range all {
				f.settles(time.Millisecond, check.Lossless)
			}
		})
	}
}

func TestAHealersOtherRequestsGetReloadedCredentials(t *testing.T) {
	simulate(t, func(t tb, c *cluster) {
		shared, rewrite := reloadingCluster(c)
		healer, err := shared.NewHealer(steadywatch.HealOptions{Logger: slog.New(slog.DiscardHandler)})
		holds(t, err)
		defer healer.Close()
		client, err := rest.HTTPClientFor(healer.Config())
		holds(t, err)

		c.Set(func(b *simapi.Behavior) { b.Token = "new" })
		rewrite(c.config.Host, "new")
		pass(time.Second)
		// The simulated server takes no writes, and says so only to a user whom it knows.
		for protocol, want := range map[string]int{"": http.StatusMethodNotAllowed, "v4.channel.k8s.io": http.StatusUnauthorized} {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.config.Host+"/api/v1/namespaces/shop/pods", nil)
			holds(t, err)
			req.Header.Set("X-Stream-Protocol-Version", protocol)
			resp, err := client.Do(req)
			holds(t, err)
			holds(t, resp.Body.Close())
			testkit.Equal(t, resp.StatusCode, want, "the status with protocol "+protocol)
		}
	})
}
