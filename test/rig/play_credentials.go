package rig

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// An open watch outlives its credentials, so both plays end it by hand.

// passing403 takes the client's role away for a while.
func passing403(s *Scene) {
	revoke, grant := s.UseRole()
	s.Start()
	s.Churn()

	revoke()
	s.Proxy.Inject(faults.CleanClose(), faults.Once())
	s.Proxy.AwaitRequests(1, time.Time{}, func(r faults.Request) bool { return r.Status == http.StatusForbidden })
	s.Outage(3 * time.Second)
	grant()
}

// tokenChanges makes the token invalid and replaces it in its file, sooner than
// client-go would read that again by itself.
func tokenChanges(s *Scene) {
	expire, replace := s.UseTokenFile()
	s.Config.BearerToken = ""
	s.Start()
	s.Churn()

	expire()
	replace()
	changed := time.Now()
	s.Proxy.Inject(faults.CleanClose(), faults.Once())
	accepted := s.Proxy.AwaitRequests(1, changed, func(r faults.Request) bool { return r.Status == http.StatusOK })
	s.within("the new token was used", accepted[0].Start.Sub(changed), 2*time.Second)
}

// UseRole gives the client a role, which can be revoked and granted again.
func (s *Scene) UseRole() (revoke, grant func()) {
	user := s.Plane.User(s.T)
	s.Config.BearerToken = user.Token(s.T)
	return s.allow(user), func() { s.allow(user) }
}

// UseTokenFile gives the client a token in a file, and inline for those that read no
// such file. expire makes the server refuse it, and replace writes a valid one.
func (s *Scene) UseTokenFile() (expire, replace func()) {
	first, second := s.Plane.User(s.T), s.Plane.User(s.T)
	s.allow(first)
	s.allow(second)
	old, path := first.Config(s.T), filepath.Join(s.T.TempDir(), "token")
	Must(s.T, os.WriteFile(path, []byte(old.BearerToken), 0o600))
	s.Config.BearerToken, s.Config.BearerTokenFile = old.BearerToken, path
	expire = func() {
		first.Delete(s.T)
		probe := discovery.NewDiscoveryClientForConfigOrDie(old).RESTClient()
		Await(s.T, func() error {
			if err := probe.Get().AbsPath("/api").Do(s.T.Context()).Error(); !apierrors.IsUnauthorized(err) {
				return fmt.Errorf("the old token is not refused yet: %w", err)
			}
			return nil
		})
	}
	return expire, func() { Must(s.T, os.WriteFile(path, []byte(second.Token(s.T)), 0o600)) }
}

func (s *Scene) allow(user *controlplane.User) (revoke func()) {
	for _, related := range s.Target.Kind.Related {
		user.Grant(s.T, s.Target.Namespace, related, "list", "watch")
	}
	return user.Grant(s.T, s.Target.Namespace, s.Target.Kind.Resource.GroupResource(), "list", "watch")
}
