package recipes_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var podSpec = corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}}

func TestCountFinishedPods(t *testing.T) {
	t.Parallel()
	r := load(t, "Count finished Pods")
	ctx, pods := t.Context(), cluster.Client.CoreV1().Pods(r.namespace)
	defer cluster.RemoveNamespace(t, r.namespace) // the command follows all of them
	run := func(name string, phase corev1.PodPhase) {
		pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: podSpec}, metav1.CreateOptions{})
		must(t, err)
		pod.Status.Phase = phase
		_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		must(t, err)
	}
	runAndDelete := func(times int) {
		for range times {
			run("job", corev1.PodSucceeded)
			must(t, pods.Delete(ctx, "job", metav1.DeleteOptions{}))
		}
	}
	count := func() string { return r.output("exec 2>/dev/null; " + r.commands[1]) }

	run("before", corev1.PodSucceeded)
	run("failed", corev1.PodFailed)
	run("running", corev1.PodRunning)
	counter := r.start()
	eventually(t, "1", count)
	runAndDelete(5)
	eventually(t, "6", count)

	counter.stop()
	runAndDelete(5)
	counter = r.start()
	eventually(t, "11", count)

	runAndDelete(5)
	counter.Kill()
	runAndDelete(4)
	counter = r.start()
	eventually(t, "20", count)
	counter.stop()

	// Without the state, "before" is delivered for a second time.
	r.output("rm -r state")
	run("after", corev1.PodSucceeded)
	r.catchUp()
	if got := count(); got != "21" {
		t.Errorf("the count is %s, want 21", got)
	}
}
