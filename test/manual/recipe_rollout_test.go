package manual_test

import (
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// waitsForARollout does the work of the Deployment controller.
func waitsForARollout(r *reader, s sample) {
	t := r.t
	ctx, deployments := t.Context(), cluster.Client.AppsV1().Deployments(r.shop)
	waiter := r.start(s.text)

	web := r.createDeployment(r.shop)
	var err error
	check := func(stage string, generation int64, all, updated, available int32, done bool) {
		web.Status = appsv1.DeploymentStatus{
			ObservedGeneration: generation, Replicas: all, UpdatedReplicas: updated, ReadyReplicas: available, AvailableReplicas: available,
		}
		web, err = deployments.UpdateStatus(ctx, web, metav1.UpdateOptions{})
		testkit.Must(t, err)
		if got := r.catchUp(s.text); (got == "deployment.apps/web") != done {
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
	waiter.Exits(0)

	web.Spec.Replicas = new(int32(0))
	web, err = deployments.Update(ctx, web, metav1.UpdateOptions{})
	testkit.Must(t, err)
	check("the spec is not yet seen", 1, 0, 0, 0, false)
	check("scaled to zero", 2, 0, 0, 0, true)
}
