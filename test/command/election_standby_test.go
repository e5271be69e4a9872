//go:build unix

package command_test

import (
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestStandbyIsHealthyAndOpensNothing(t *testing.T) {
	t.Parallel()
	ns := namespaceWith(t, "a")
	shared := t.TempDir()
	first := startReplica(t, ns, "--state", shared)
	settle(t, first)
	first.Answers("/metrics", http.StatusOK, `steadywatch_leader{lease="`+ns+`/follow",watcher="follow"} 1`)

	second := startReplica(t, ns, "--state", shared)
	settle(t, first, second)
	second.Await(second.Stderr, "standing by")
	second.Answers("/livez", http.StatusOK, "ok")
	second.Answers("/readyz", http.StatusOK, "ok")
	second.Answers("/metrics", http.StatusOK, `steadywatch_leader{lease="`+ns+`/follow",watcher="follow"} 0`)
	if out := second.Stdout.String(); out != "" {
		t.Errorf("the standby has printed %q", out)
	}

	first.Signal(syscall.SIGTERM)
	first.Exits(0)
	first.Await(first.Stderr, "released the Lease")
	settle(t, second)
	testkit.Equal(t, second.Stdout.String(), "") // It has resumed.
}

// Standard output drops no duplicate, so it shows all that a resumed leader does.
func TestThawedLeaderDeliversNothing(t *testing.T) {
	t.Parallel()
	target := rig.NewTarget(t, cluster, rig.ConfigMaps)
	writer := rig.NewWriter(cluster, target)
	flags := slices.Concat(shortDurations, []string{"-o", "name"})
	frozen := startReplica(t, target.Namespace, flags...)
	settle(t, frozen)
	frozen.Signal(syscall.SIGSTOP)
	successor := startReplica(t, target.Namespace, flags...)
	settle(t, successor)
	rig.Must(t, writer.Create(t.Context(), "meanwhile", nil))
	successor.Await(successor.Stdout, "meanwhile")

	frozen.Signal(syscall.SIGCONT)
	frozen.Await(frozen.Stderr, "lost the lead")
	// On a loaded machine it may win again later, and then has every right to print.
	if out := frozen.Stdout.String(); out != "" && strings.Count(frozen.Stderr.String(), "leading") == 1 {
		t.Errorf("after it was resumed it printed %q", out)
	}
	successor.Signal(syscall.SIGTERM)
	frozen.Await(frozen.Stdout, "meanwhile")
}

func TestForbiddenLeaseIsExplainedAndRetried(t *testing.T) {
	t.Parallel()
	ns, user := cluster.Namespace(t), cluster.User(t)
	user.Grant(t, ns, corev1.Resource("configmaps"), "list", "watch")
	kubeconfig := rig.Kubeconfig(t, user.Config(t))
	r := startReplica(t, ns, "--kubeconfig", kubeconfig)
	r.Await(r.Stderr, "may get, create and update leases.coordination.k8s.io")
	r.Answers("/livez", http.StatusOK, "ok")
	r.Answers("/readyz", http.StatusServiceUnavailable, "is forbidden")

	user.Grant(t, ns, coordinationv1.Resource("leases"), "get", "create", "update")
	settle(t, r)
	if log := r.Stderr.String(); strings.Count(log, "cannot use the Lease") != 1 {
		t.Errorf("the refusal should be logged once:\n%s", log)
	}
}
