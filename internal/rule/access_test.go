package rule

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/rule/leader"
	"github.com/steadywatch/steadywatch/internal/testkit"
	checker "github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/internal/testkit/simapi"
)

func TestAStandbyChecksManyStreamsWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := simapi.New()
		server.Install(simapi.Widgets)
		var refused testkit.List[string]
		forbid := func(namespace string) {
			server.Set(func(b *simapi.Behavior) {
				b.LegacyDiscovery = true
				b.Refuse = func(r simapi.Request) error {
					if r.Verb != simapi.Discover && (r.Namespace == namespace || r.Query.Get("labelSelector") == "") {
						refused.Add(r.Resource.Resource)
						return r.Forbidden()
					}
					return nil
				}
			})
		}
		forbid("none")
		conn, release, err := (&kube.Cluster{Config: server.Config(), MaxSilence: 30 * time.Second}).Connect()
		testkit.Must(t, err)
		defer release()

		r := &rule{maxSilence: 30 * time.Second}
		r.LabelSelector = "app=a"
		for i := range 100 {
			r.Namespaces = append(r.Namespaces, fmt.Sprint("team-", i))
		}
		s := &standby{every: r.maxSilence, log: slog.New(slog.DiscardHandler), election: func() leader.Status { return leader.Status{Holder: "another"} }}
		for _, spelling := range []string{"pods", "widgets"} {
			q, _ := discovery.Parse(spelling)
			s.checks = append(s.checks, check{spelling, r.newAccessCheck(conn, q).run})
		}
		s.start(t.Context())
		defer s.stop()
		after := func(d time.Duration, want string) {
			t.Helper()
			time.Sleep(d)
			if got := fmt.Sprint(s.problems()); !strings.Contains(got, want) {
				t.Errorf("got the problems %s, want %s", got, want)
			}
		}

		after(10*time.Second, "[]")
		testkit.Equal(t, slices.Sorted(slices.Values(refused.All())), []string{"pods", "widgets"}, "lists without the selector")
		testkit.Equal(t, len(server.Requests()) > 400, true, "all streams are checked at first")
		from := time.Now()
		forbid("team-99")
		after(25*time.Minute, `pods in "team-99": forbidden`)
		forbid("none")
		after(30*time.Second, "[]")

		var requests []checker.Request
		for _, r := range server.Requests() {
			requests = append(requests, checker.Request{At: r.At, Lists: true})
		}
		testkit.Must(t, checker.PoliteWhenAllIdle(requests, from))
	})
}
