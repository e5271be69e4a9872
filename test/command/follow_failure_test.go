package command_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/test/rig"
)

func startProxy(t *testing.T) (proxy *rig.Proxy, flag string) {
	t.Helper()
	proxy = rig.NewProxy(t, cluster.Config(), faults.Options{})
	return proxy, kubeconfigFlag(t, proxy.Config())
}

func TestUnreachableServerIsSaidAndRetried(t *testing.T) {
	t.Parallel()
	proxy, flag := startProxy(t)
	outage := proxy.Inject(faults.Refuse())
	p := follow(t, "cm -o name --exit-on-sync -n "+namespaceWith(t, "a"), flag)
	p.Await(p.Stderr, `warning: .*not live: .*127\.0\.0\.1.*; retrying in `)
	outage.Lift()
	p.Exits(0)
	p.printed("configmap/a")
}

func TestForbiddenUserIsSaidAndRetried(t *testing.T) {
	t.Parallel()
	ns, user := namespaceWith(t, "a"), cluster.User(t)
	p := follow(t, "cm -o name --exit-on-sync -n "+ns, kubeconfigFlag(t, user.Config(t)))
	p.Await(p.Stderr, fmt.Sprintf(`warning: .*forbidden.*; retrying in .*can-i (list|watch) configmaps -n %s\n`, ns))
	user.Grant(t, ns, corev1.Resource("configmaps"), "list", "watch")
	p.Exits(0)
	p.printed("configmap/a")
}

func TestImpersonationApplies(t *testing.T) {
	t.Parallel()
	p := follow(t, "cm --as nobody")
	p.Await(p.Stderr, `User "nobody" cannot`)
}

func TestAnOutageIsTwoLines(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "a")
	proxy, flag := startProxy(t)
	p := follow(t, "cm -o name -n "+ns, flag)
	p.Await(p.Stdout, "configmap/a\n")
	create(t, ns, "before", "")
	p.Await(p.Stdout, "configmap/before\n")

	outage := proxy.Inject(faults.Refuse())
	create(t, ns, "during", "")
	proxy.AwaitFired(outage, 4)
	outage.Lift()
	p.Await(p.Stdout, "configmap/during\n")
	p.Await(p.Stderr, "live again.*\n")

	p.Signal(os.Interrupt).Exits(0)
	p.printed("configmap/a", "configmap/before", "configmap/during")
	if log := lines(p.Stderr); len(log) != 2 || !strings.Contains(log[0], fmt.Sprintf("not live: watch configmaps in %q: ", ns)) {
		t.Error("want one line that says which stream is not live, and one when it is again")
	}
}

func TestMisspeltResourceGetsASuggestion(t *testing.T) {
	t.Parallel()
	p := follow(t, "confgmaps")
	p.Await(p.Stderr, `warning: .*confgmaps.*configmaps`)
}
