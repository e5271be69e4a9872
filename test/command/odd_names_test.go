package command_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// createNamed makes an Event, whose name may be nearly anything. In protobuf it
// need not even be UTF-8.
func createNamed(t *testing.T, ns, name, reason string) error {
	t.Helper()
	event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: corev1.ObjectReference{Namespace: ns}, Reason: reason}
	return cluster.Client.CoreV1().RESTClient().Post().UseProtobufAsDefault().Namespace(ns).Resource("events").Body(event).Do(t.Context()).Error()
}

func TestAnyNamePassesThroughEveryFormatTheStateAndTheProxy(t *testing.T) {
	t.Parallel()
	ns, long := cluster.Namespace(t), strings.Repeat("x", 300_000)
	names := []string{"a\x00\n\x1b[2J", "b\xfe", "b\xff", long, "z"}
	scope := " -n " + ns
	rig.Must(t, createNamed(t, ns, "0", "first"))

	var watchers []*process
	for _, flags := range []string{"-o table", "-o name", "-o diff", "-o json", "-o json --metadata-only", `-o jsonpath={.metadata.name}{"\n"}`} {
		watchers = append(watchers, follow(t, fmt.Sprint("events --exit-after ", 1+len(names), " ", flags, scope)))
	}
	proxied := command(t, executable, "proxy", "--", kubectl, "get", "events", "-w", "-o", "name", "-n", ns).TerminateFirst().Start()
	proxied.Await(proxied.Stdout, "/0\n")
	for _, p := range watchers {
		p.Await(p.Stdout, "\n")
	}
	for _, name := range names {
		rig.Must(t, createNamed(t, ns, name, "odd"))
	}
	proxied.Await(proxied.Stdout, "/z\n")
	for _, p := range watchers {
		if got := p.exitsQuietly(0).Stdout.String(); !strings.Contains(got, long) || len(got) > len(long)+10_000 {
			t.Errorf("%v printed %d bytes", p.Cmd.Args, len(got))
		}
	}

	type event struct{ Type string }
	run := func(flags string, want int) {
		t.Helper()
		p := follow(t, "events -o json --state "+flags+scope).exitsQuietly(0)
		testkit.Equal(t, len(decodeAll[event](t, p.Stdout)), want)
	}
	state := t.TempDir()
	run(state+" --exit-on-sync", 1+len(names))
	run(state+" --exit-on-sync --metadata-only", 0) // That is in protobuf.
	run(state+" --exit-on-sync --field-selector reason=first", len(names))
	run(state+" --exit-on-sync --field-selector reason=first", 0)
}

func TestAListGoesOnAfterAPageThatEndsAtAnOddName(t *testing.T) {
	t.Parallel()
	const page = 500
	ns := cluster.Namespace(t)
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range page - 1 {
		writers.Go(func() error { return createNamed(t, ns, fmt.Sprint("a", i), "") })
	}
	rig.Must(t, writers.Wait())
	rig.Must(t, createNamed(t, ns, "b"+strings.Repeat("<", 200_000), "long")) // The token is longer than a request may be.
	rig.Must(t, createNamed(t, ns, "b\x80", "ambiguous"))                     // The token skips the next.
	rig.Must(t, createNamed(t, ns, "bé", ""))

	path, err := faults.Start(cluster.Config(), faults.Options{})
	rig.Must(t, err)
	defer path.Close()
	path.Inject(faults.NoStreamingLists())
	for _, other := range []string{"long", "ambiguous"} {
		p := follow(t, "events -o name --exit-on-sync --field-selector reason!="+other+" -n "+ns, kubeconfigFlag(t, path.Config()))
		testkit.Equal(t, len(lines(p.exitsQuietly(0).Stdout)), page+1)
	}
}
