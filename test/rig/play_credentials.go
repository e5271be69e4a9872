package rig

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

// An open watch outlives its credentials, so both plays end it by hand.

// passing403 takes the client's role away for a while.
func passing403(s *Scene) {
	user := s.Plane.User(s.T)
	revoke := s.allow(user)
	s.Config.BearerToken = user.Token(s.T)
	s.Start()
	s.Churn()

	revoke()
	s.Proxy.Inject(faults.CleanClose(), faults.Once())
	s.Proxy.AwaitRequests(1, time.Time{}, func(r faults.Request) bool { return r.Status == http.StatusForbidden })
	s.Outage(3 * time.Second)
	s.allow(user)
}

// tokenChanges makes the token invalid and replaces it in its file, sooner than
// client-go would read that again by itself.
func tokenChanges(s *Scene) {
	first, second := s.Plane.User(s.T), s.Plane.User(s.T)
	s.allow(first)
	s.allow(second)
	old := first.Config(s.T)
	path := filepath.Join(s.T.TempDir(), "token")
	Must(s.T, os.WriteFile(path, []byte(old.BearerToken), 0o600))
	s.Config.BearerToken, s.Config.BearerTokenFile = "", path
	s.Start()
	s.Churn()

	first.Delete(s.T)
	probe, err := kubernetes.NewForConfig(old)
	Must(s.T, err)
	Await(s.T, func() error {
		if err := probe.CoreV1().RESTClient().Get().AbsPath("/api").Do(s.T.Context()).Error(); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("the old token is not refused yet: %w", err)
		}
		return nil
	})

	Must(s.T, os.WriteFile(path, []byte(second.Token(s.T)), 0o600))
	changed := time.Now()
	s.Proxy.Inject(faults.CleanClose(), faults.Once())
	accepted := s.Proxy.AwaitRequests(1, changed, func(r faults.Request) bool { return r.Status == http.StatusOK })
	s.within("the new token was used", accepted[0].Start.Sub(changed), 2*time.Second)
}

func (s *Scene) allow(user *controlplane.User) (revoke func()) {
	return user.Grant(s.T, s.Target.Namespace, s.Target.Kind.Resource.GroupResource(), "list", "watch")
}
