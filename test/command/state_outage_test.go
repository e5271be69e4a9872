package command_test

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/steadywatch/steadywatch/filestore"
	"github.com/steadywatch/steadywatch/test/natsbed"
	"github.com/steadywatch/steadywatch/test/rig"
)

func followWithState(t *testing.T, namespace, state string, flags ...string) *rig.Process {
	t.Helper()
	return rig.Command(t, executable, append([]string{
		"follow", "configmaps", "--kubeconfig", cluster.Kubeconfig(), "-n", namespace, "-o", "json", "--state", state,
	}, flags...)...).Start()
}

func TestAStopWhileNATSIsAwayFailsOnlyIfTheStateIsKnownToBeLost(t *testing.T) {
	t.Parallel()
	bed, namespace := natsbed.Start(t, 1), namespaceWith(t, "a")
	resumed := func(bucket string) *rig.Process { // It has nothing to commit.
		followWithState(t, namespace, bed.URL()+"/"+bucket, "--exit-on-sync").Exits(0)
		p := followWithState(t, namespace, bed.URL()+"/"+bucket, "--show-synced")
		p.Await(p.Stdout, "SYNCED")
		return p
	}
	whole, lost := resumed("whole"), resumed("lost")

	// Another stream takes the subject, so the state's cannot be made again.
	js := bed.JetStream()
	lost.Signal(syscall.SIGSTOP)
	rig.Must(t, js.DeleteStream(t.Context(), "STEADYWATCH_STATE_lost"))
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OTHER", Subjects: []string{"steadywatch-state.lost"}})
	rig.Must(t, err)
	lost.Signal(syscall.SIGCONT)
	lost.Await(lost.Stderr, "overlap")

	bed.Nodes[0].Stop()
	whole.Await(whole.Stderr, "cannot check the saved state")
	whole.Signal(syscall.SIGTERM).Exits(0)
	lost.Signal(syscall.SIGTERM).Exits(1)
}

func TestANewLeaderWaitsForAFrozenOneToUnlockTheState(t *testing.T) {
	t.Parallel()
	namespace, dir := namespaceWith(t, "a"), t.TempDir()
	frozen, err := filestore.Open(dir)
	rig.Must(t, err)
	waiting := func() *rig.Process {
		p := followWithState(t, namespace, dir, "--leader-elect", namespace+"/follow", "--listen", "127.0.0.1:0")
		p.Await(p.Stderr, "cannot open the state; retrying.*in use")
		if code, body := p.Get("/readyz"); code != http.StatusServiceUnavailable {
			t.Errorf("/readyz is %d: %s", code, body)
		}
		return p
	}
	waiting().Signal(syscall.SIGTERM).Exits(0)
	p := waiting()
	rig.Must(t, frozen.Close())
	p.Await(p.Stdout, "ADDED")
}
