package clients

import (
	"flag"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/peers"
	"github.com/steadywatch/steadywatch/test/rig"
)

var kopfTrials = flag.Int("kopf", 0, "run so many trials of the kopf on PATH behind the proxy")

const (
	discoveryLag = 6 * time.Second
	kopfLimit    = 30 * time.Second // from the CRD to the first object
	kopfsAtOnce  = 5
)

func TestKopf(t *testing.T) {
	if *kopfTrials == 0 {
		t.Skip("needs Kopf: make kopf")
	}
	var trials errgroup.Group
	trials.SetLimit(kopfsAtOnce)
	run := func(name string, with []string, kopfFirst bool, want string) {
		trials.Go(func() error {
			t.Run(name, func(t *testing.T) { testkit.Equal(t, kopfInLag(t, with, kopfFirst), want) })
			return nil
		})
	}
	run("alone", nil, true, stale)
	run("started in the lag, alone", nil, false, stale)
	run("started in the lag", []string{binary, "proxy", "--"}, false, right)
	for i := range *kopfTrials {
		run(fmt.Sprint("healed ", i+1), []string{binary, "proxy", "--"}, true, right)
	}
	rig.Must(t, trials.Wait())
}

// lateCRD is the failure as it was reported.
func lateCRD(t *testing.T, with []string) string {
	t.Helper()
	return kopfInLag(t, with, true)
}

// kopfInLag creates a CRD and one object while discovery lags. Kopf starts before that, or just after.
func kopfInLag(t *testing.T, with []string, kopfFirst bool) string {
	t.Helper()
	kopf, err := exec.LookPath("kopf")
	if err != nil {
		t.Fatalf("this test needs Kopf on PATH, as from pip install kopf: %v", err)
	}
	crd, namespace := controlplane.NewCRD("Widget"), plane.Namespace(t)
	server := rig.NewProxy(t, plane.Config(), faults.Options{})
	argv := slices.Concat(with, []string{kopf, "run", "--standalone", "--all-namespaces", "testdata/kopf_operator.py"})
	command := rig.Command(t, argv[0], argv[1:]...).
		Env("KUBECONFIG="+rig.Kubeconfig(t, server.Config()), "GROUP="+crd.Group, "PYTHONDONTWRITEBYTECODE=1").TerminateFirst()
	var client peers.Process
	if kopfFirst {
		client.Process = command.Start()
		server.AwaitRequests(1, time.Time{}, rig.IsServedWatch) // of the CRDs
	}

	began := time.Now()
	lag := server.Inject(faults.StaleDiscovery(crd.Group))
	plane.InstallCRD(t, crd)
	if !kopfFirst {
		client.Process = command.Start()
		server.AwaitRequests(1, time.Time{}, func(r faults.Request) bool { return r.Path == "/apis" })
		began = time.Now()
	}
	defer time.AfterFunc(discoveryLag, lag.Lift).Stop()
	widget := new(unstructured.Unstructured)
	widget.SetGroupVersionKind(crd.Resource().GroupVersion().WithKind(crd.Kind))
	widget.SetName("first")
	_, err = plane.Dynamic.Resource(crd.Resource()).Namespace(namespace).Create(t.Context(), widget, metav1.CreateOptions{})
	rig.Must(t, err)

	result := stale
	for result == stale && time.Since(began) < kopfLimit {
		if len(client.Stdout.Lines("HANDLED first")) > 0 {
			result = right
		}
		rig.Must(t, rig.Sleep(t.Context(), 50*time.Millisecond))
	}
	t.Logf("%s after %v; the fault hit %d answers", result, time.Since(began).Round(100*time.Millisecond), lag.Fired())
	if lag.Fired() == 0 {
		t.Error("Kopf has not met the lag")
	}
	if status, exited := client.Exited(); exited {
		return fmt.Sprint("exit ", status)
	}
	if client.Restarted() {
		result += ", restarted"
	}
	return result
}

func TestKopfThatPausesIsAStandby(t *testing.T) {
	if *kopfTrials == 0 {
		t.Skip("needs Kopf: make kopf")
	}
	widgets := controlplane.NewCRD("Widget")
	peerings := controlplane.CRD{Group: "kopf.dev", Kind: "ClusterKopfPeering", ClusterScoped: true, Versions: []string{"v1"}}
	plane.InstallCRD(t, widgets)
	plane.InstallCRD(t, peerings)
	peering := new(unstructured.Unstructured)
	peering.SetGroupVersionKind(peerings.Resource().GroupVersion().WithKind(peerings.Kind))
	peering.SetName("default")
	_, err := plane.Dynamic.Resource(peerings.Resource()).Create(t.Context(), peering, metav1.CreateOptions{})
	rig.Must(t, err)

	const abandonAfter = 10 * time.Second
	start := func(priority string) *rig.Process {
		return rig.Command(t, binary, "proxy", "--expect", widgets.Name(), "--abandon-after", abandonAfter.String(), "--listen=127.0.0.1:0", "--",
			"kopf", "run", "--all-namespaces", "--peering=default", "--priority", priority, "testdata/kopf_operator.py").
			Env("KUBECONFIG="+rig.Kubeconfig(t, plane.Config()), "GROUP="+widgets.Group, "PYTHONDONTWRITEBYTECODE=1").TerminateFirst().Start()
	}
	leader := start("2")
	leader.Answers("/statusz", http.StatusOK, `"name": "`+widgets.Name())
	standby := start("1")
	standby.Await(standby.Stderr, "client is a standby")
	rig.Must(t, rig.Sleep(t.Context(), 2*abandonAfter))
	standby.Answers("/readyz", http.StatusOK, "ok")
	testkit.Equal(t, len(leader.Stderr.Lines("client is a standby")), 0, "messages of the leader")
}
