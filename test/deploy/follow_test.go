//go:build unix

package deploy_test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

func (m *manifest) startReplica(t *testing.T, namespace string, bed *natsbed.Bed) *pod {
	t.Helper()
	p := m.newPod(t, namespace)
	p.nats = bed.URL()
	return p.start()
}

// awaitEvent waits until the latest message about a Pod has the given type.
func awaitEvent(t *testing.T, js jetstream.JetStream, p *corev1.Pod, change string) {
	t.Helper()
	rig.Await(t, func() error {
		stream, err := js.Stream(t.Context(), "STEADYWATCH")
		if err != nil {
			return err
		}
		last, err := stream.GetLastMsgForSubject(t.Context(), "steadywatch.pods."+p.Namespace+"."+p.Name)
		if err == nil && !strings.HasPrefix(string(last.Data), `{"type":"`+change+`"`) {
			err = fmt.Errorf("want %s for %s, got %.100s", change, p.Name, last.Data)
		}
		return err
	})
}

func TestFollowPublishesThroughATakeover(t *testing.T) {
	t.Parallel()
	m, bed := load(t, "follow.yaml"), natsbed.Start(t, 1)
	namespace, js := m.deployment.Namespace, bed.JetStream()
	m.install(t, namespace)
	if n := *m.deployment.Spec.Replicas; n < 2 {
		t.Errorf("%d replicas leave none to take over", n)
	}

	leader := m.startReplica(t, namespace, bed)
	awaitEvent(t, js, leader.Pod, "ADDED")
	standby := m.startReplica(t, namespace, bed)
	standby.steadywatch.Await(standby.steadywatch.Stderr, `"standing by".*"lease":"`+namespace+`/`)
	elsewhere := m.admit(t, restrictedNamespace(t))
	awaitEvent(t, js, elsewhere, "ADDED")
	leader.passesProbes()
	standby.passesProbes()
	leader.steadywatch.Answers("/statusz", http.StatusOK, `"leading": true`)
	if lines := standby.steadywatch.Stderr.Lines(`"msg":"leading"`); lines != nil {
		t.Fatalf("both replicas lead: %s", lines)
	}

	// Only through a shared state can the successor learn of a deletion in between.
	standby.steadywatch.Signal(syscall.SIGSTOP)
	leader.steadywatch.Signal(syscall.SIGTERM).Exits(0).Await(leader.steadywatch.Stderr, "released the Lease")
	rig.Must(t, cluster.Client.CoreV1().Pods(namespace).Delete(t.Context(), leader.Name, metav1.DeleteOptions{}))
	standby.steadywatch.Signal(syscall.SIGCONT)
	awaitEvent(t, js, leader.Pod, "DELETED")
	standby.passesProbes()
	leader.wasNeverRefused()
	standby.wasNeverRefused()

	for _, verb := range []string{"get", "update"} {
		if m.may(t, namespace, grant{verb: verb, group: "coordination.k8s.io", resource: "leases", name: "another"}) {
			t.Errorf("it may %s the Leases of others", verb)
		}
	}
}

func TestFollowNeedsEveryRight(t *testing.T) {
	t.Parallel()
	m := load(t, "follow.yaml")
	m.withoutEach(t, func(t *testing.T, namespace string, missing grant) {
		t.Helper()
		p := m.startReplica(t, namespace, natsbed.Start(t, 1))
		p.steadywatch.Await(p.steadywatch.Stderr, `"level":"WARN".*`+missing.refusal())

		c := own(&p.Spec)
		p.steadywatch.Answers(p.route(c, c.ReadinessProbe), http.StatusServiceUnavailable, "cannot "+missing.verb)
		p.steadywatch.Answers(p.route(c, c.LivenessProbe), http.StatusOK, "") // A restart would not help.
	})
}
