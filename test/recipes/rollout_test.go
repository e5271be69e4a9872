package recipes_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The test does the work of the Deployment controller.
func TestWaitForARollout(t *testing.T) {
	t.Parallel()
	r := load(t, "Wait for a rollout")
	ctx, deployments := t.Context(), cluster.Client.AppsV1().Deployments(r.namespace)
	waiter := r.start()

	labels := map[string]string{"app": "web"}
	web, err := deployments.Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	check := func(stage string, generation int64, all, updated, available int32, done bool) {
		web.Status = appsv1.DeploymentStatus{
			ObservedGeneration: generation, Replicas: all, UpdatedReplicas: updated, ReadyReplicas: available, AvailableReplicas: available,
		}
		web, err = deployments.UpdateStatus(ctx, web, metav1.UpdateOptions{})
		must(t, err)
		if got := r.catchUp(); (got == "deployment.apps/web") != done {
			t.Errorf("%s: it printed %q", stage, got)
		}
	}

	check("no status", 0, 0, 0, 0, false)
	check("only old replicas", 1, 2, 0, 2, false)
	check("an old replica is left", 1, 3, 2, 2, false)
	check("a replica is not available", 1, 2, 2, 1, false)
	select {
	case <-waiter.Done():
		t.Fatal("it ended before the rollout did")
	default:
	}
	check("rolled out", 1, 2, 2, 2, true)
	waiter.succeeds()

	web.Spec.Replicas = new(int32(0))
	web, err = deployments.Update(ctx, web, metav1.UpdateOptions{})
	must(t, err)
	check("the spec is not yet seen", 1, 0, 0, 0, false)
	check("scaled to zero", 2, 0, 0, 0, true)
}
