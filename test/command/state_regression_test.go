package command_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/testkit/check"
	"github.com/steadywatch/steadywatch/test/rig"
)

// Deleting a finished Pod writes it once more, and a relist shows it again. A
// client that counts those counts too many; one that stops at a 410, too few.
func TestFinishedPodsAreCountedOnce(t *testing.T) {
	t.Parallel()
	const rounds, perRound = 10, 20
	ctx, namespace := t.Context(), cluster.Namespace(t)
	pods := cluster.Client.CoreV1().Pods(namespace)
	proxy := rig.NewProxy(t, cluster.Config(), faults.Options{})
	j := newJob(t, proxy.Config(), "pods", "-n", namespace, "--when", `object.status.phase == "Succeeded"`, "--state=state", "--exec=cat")

	finish := func(name string) {
		_, err := pods.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.PodSpec{NodeName: "north", Containers: []corev1.Container{{Name: "job", Image: "job"}}},
		}, metav1.CreateOptions{})
		rig.Must(t, err)
		_, err = pods.Patch(ctx, name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
		rig.Must(t, err)
	}
	var finished []string // counted, and yet to be deleted
	deleteDownTo := func(n int) {
		for ; len(finished) > n; finished = finished[1:] {
			rig.Must(t, pods.Delete(ctx, finished[0], metav1.DeleteOptions{}))
		}
		for _, name := range finished {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{"touched":"%d"}}}`, cluster.Revision())
			_, err := pods.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
			rig.Must(t, err)
		}
	}
	awaitCount := func(want int) {
		rig.Await(t, func() error {
			if got := len(j.events()); got < want {
				return fmt.Errorf("the count is %d, want %d", got, want)
			}
			return nil
		})
	}

	j.start("--exit-on-sync").Exits(0)
	r := j.start()
	restart := func(meanwhile func()) {
		r.Signal(syscall.SIGTERM).Exits(0)
		meanwhile()
		r = j.start()
	}
	failures := []struct {
		during  func(meanwhile func())
		history bool
	}{
		{func(meanwhile func()) {
			proxy.Inject(faults.Cut(3000), faults.Times(2), faults.Interrupt())
			meanwhile()
		}, true},
		{restart, true},
		{func(meanwhile func()) { proxy.Gap(faults.ExpiredEvent(), meanwhile) }, false},
		{func(meanwhile func()) { restart(func() { meanwhile(); proxy.Inject(faults.ExpiredEvent()) }) }, false},
		{proxy.Away, true},
	}
	for round := range rounds {
		failure := failures[round%len(failures)]
		failure.during(func() {
			deleteDownTo(5)
			for i := range perRound {
				finished = append(finished, fmt.Sprintf("job-%d-%d", round, i))
				finish(finished[len(finished)-1])
			}
			if failure.history { // Without it, what comes and goes is never seen.
				deleteDownTo(perRound / 2)
			}
		})
		awaitCount((round + 1) * perRound)
		if !failure.history { // The next failure must not catch the list unfinished.
			awaitWatch(proxy)
		}
	}
	deleteDownTo(0)

	// Whatever was going to repeat has done so before one more Pod is reported.
	finish("the-last")
	r.Await(r.Stdout, "the-last")
	r.Signal(syscall.SIGTERM).Exits(0)
	events := slices.DeleteFunc(j.events(), func(e check.Event) bool { return e.Name == "the-last" })
	names, inferred := map[string]bool{}, 0
	for _, e := range events {
		if names[e.Name] = true; e.Inferred {
			inferred++
		}
	}
	if len(events) != 200 || len(names) != 200 || inferred < 4*perRound {
		t.Errorf("counted %d events for %d Pods, %d of them after a gap; want 200, 200 and at least %d", len(events), len(names), inferred, 4*perRound)
	}
}

// awaitWatch waits until a watch has been opened after the latest 410.
func awaitWatch(proxy *rig.Proxy) {
	expired := proxy.Matching(time.Time{}, rig.IsExpired)
	proxy.AwaitRequests(1, expired[len(expired)-1].Start, func(q faults.Request) bool {
		return rig.IsServedWatch(q) && !rig.IsList(q) && !rig.IsExpired(q)
	})
}
