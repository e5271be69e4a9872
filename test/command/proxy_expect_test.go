package command_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

// The user has no rights in all namespaces, so the server refuses before it looks for the resource.
func TestLateCRDThatIsNeverWatchedFailsLivez(t *testing.T) {
	t.Parallel()
	crd := controlplane.NewCRD("Widget")
	p, c := expecting(t, crd.Name(), "--as=nobody")
	c.touch("/version")
	staysAlive(t, p, abandonAfter*3/2)
	began := time.Now()
	cluster.InstallCRD(t, crd)
	diesAfter(t, p, began, crd.Name())
}

// campaign takes part in client-go's leader election until stop is called.
func campaign(t *testing.T, config *rest.Config, namespace, identity string) (leading <-chan struct{}, stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	leads, done := make(chan struct{}), make(chan struct{})
	elector := testkit.Value(leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: "lock"}, Client: coordinationv1.NewForConfigOrDie(config),
			LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
		},
		LeaseDuration: time.Minute, RenewDeadline: 30 * time.Second, RetryPeriod: 300 * time.Millisecond, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { close(leads) }, OnStoppedLeading: func() {}},
	}))
	go func() { defer close(done); elector.Run(ctx) }()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return leads, stop
}

func TestStandbyStaysAliveAndALeaderMustWatch(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	_, other := sidecar(t)
	leading, resign := campaign(t, other.config, ns, "first")
	<-leading
	p, c := expecting(t, "cm")
	campaign(t, c.config, ns, "second")
	says(p, "client is a standby")
	staysAlive(t, p, abandonAfter*5/4)
	p.Answers("/readyz", http.StatusOK, "ok")
	resign()
	says(p, "client is the leader")
	p.Answers("/livez", http.StatusServiceUnavailable, "no watch of configmaps")
}

func TestWhatIsNotProtectedIsNamed(t *testing.T) {
	t.Parallel()
	p, c := expecting(t, "cm")
	rig.Must(t, testkit.Value(new(net.Dialer).DialContext(t.Context(), "tcp", c.address())).Close())
	if _, err := new(tls.Dialer).DialContext(t.Context(), "tcp", c.address()); err == nil {
		t.Fatal("the system trusts the proxy")
	}
	testkit.Equal(t, c.send("GET /version", "localhost", "Authorization: Bearer wrong"), http.StatusUnauthorized)
	for _, cause := range []string{"does not trust", "token is missing or wrong", "no request has reached the proxy"} {
		says(p, cause)
		p.Answers("/livez", http.StatusServiceUnavailable, cause)
	}

	unhealed := c.open(configMaps("default") + "?watch=1&a;b") // The server skips the part that is not valid.
	p.Answers("/livez", http.StatusServiceUnavailable, "is not healed")
	p.Answers("/statusz", http.StatusOK, `"state": "unprotected"`)
	defer c.open(configMaps("default") + "?watch=1").Close()
	rig.Must(t, unhealed.Close())
	p.Answers("/livez", http.StatusOK, "ok")
	p.Answers("/readyz", http.StatusOK, "ok")
	for _, cause := range []string{"handshake", "token", "no-request", "query"} {
		p.Answers("/metrics", http.StatusOK, `steadywatch_unprotected_total{cause="`+cause+`",watcher="proxy"} 1`+"\n")
	}
}
