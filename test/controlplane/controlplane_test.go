package controlplane_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
)

func createPod(t *testing.T, c *controlplane.ControlPlane, namespace, name string) *corev1.Pod {
	t.Helper()
	pod, err := c.Client.CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}, metav1.CreateOptions{})
	testkit.Must(t, err)
	return pod
}

func wantPods(t *testing.T, c *controlplane.ControlPlane, namespace string, want ...string) {
	t.Helper()
	list, err := c.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	var got []string
	for _, pod := range list.Items {
		got = append(got, pod.Name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pods are %q, want %q", got, want)
	}
}

func TestFixtures(t *testing.T) {
	t.Parallel()
	c := controlplane.New(t, controlplane.Options{})

	t.Run("kubectl reads the kubeconfig", func(t *testing.T) {
		kubectl, err := controlplane.Kubectl(t.Context())
		testkit.Must(t, err)
		out, err := exec.CommandContext(t.Context(), kubectl, "--kubeconfig", c.Kubeconfig(), "--cache-dir", t.TempDir(),
			"get", "namespace", "default", "-o", "name").CombinedOutput()
		if err != nil || string(out) != "namespace/default\n" {
			t.Errorf("kubectl said %q, %v", out, err)
		}
	})

	t.Run("a removed namespace comes back empty", func(t *testing.T) {
		namespace := c.Namespace(t)
		createPod(t, c, namespace, "a")
		c.RemoveNamespace(t, namespace)
		c.CreateNamespace(t, metav1.ObjectMeta{Name: namespace})
		wantPods(t, c, namespace)
	})

	t.Run("a user has only what was granted", func(t *testing.T) {
		user := c.User(t)
		list := func(namespace string) error {
			_, err := kubernetes.NewForConfigOrDie(user.Config(t)).CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
			return err
		}
		revoke := user.Grant(t, "default", corev1.Resource("pods"), "list")
		testkit.Must(t, list("default"))
		if err := list("kube-system"); !apierrors.IsForbidden(err) {
			t.Errorf("in another namespace: got %v, want forbidden", err)
		}
		revoke()
		if err := list("default"); !apierrors.IsForbidden(err) {
			t.Errorf("after revoke: got %v, want forbidden", err)
		}
	})

	t.Run("a CRD comes and goes", func(t *testing.T) {
		crd := controlplane.NewCRD("Widget")
		c.InstallCRD(t, crd)
		_, err := c.Dynamic.Resource(crd.Resource()).List(t.Context(), metav1.ListOptions{})
		testkit.Must(t, err)
		c.RemoveCRD(t, crd)
		if _, err := c.Dynamic.Resource(crd.Resource()).List(t.Context(), metav1.ListOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("after removal: got %v, want not found", err)
		}
	})
}

func TestHistory(t *testing.T) {
	t.Parallel()
	c := controlplane.New(t, controlplane.Options{Flags: []string{"--watch-cache=false"}})
	ctx := t.Context()
	first := createPod(t, c, "default", "saved")
	snapshot, err := c.Snapshot(ctx)
	testkit.Must(t, err)
	for name := range strings.SplitSeq("abcdefghijklmnopqrstuvwxyz", "") {
		createPod(t, c, "default", name)
	}
	latest := c.Revision()

	testkit.Must(t, c.Compact(ctx))
	w, err := c.Client.CoreV1().Pods("default").Watch(ctx, metav1.ListOptions{ResourceVersion: first.ResourceVersion})
	testkit.Must(t, err)
	if e := <-w.ResultChan(); e.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
		t.Errorf("a watch from before the compaction got %v, want a 410", e)
	}
	w.Stop()

	testkit.Must(t, c.Restore(ctx, snapshot, 0))
	wantPods(t, c, "default", "saved")
	if got := c.Revision(); got >= latest {
		t.Errorf("after a plain restore the revision is %d, want less than %d", got, latest)
	}

	testkit.Must(t, c.Restore(ctx, snapshot, 1000))
	wantPods(t, c, "default", "saved")
	if got := c.Revision(); got <= latest {
		t.Errorf("after a bump the revision is %d, want more than %d", got, latest)
	}
}

func TestStartNamesTheCause(t *testing.T) {
	t.Parallel()
	_, err := controlplane.Start(t.Context(), controlplane.Options{Flags: []string{"--no-such-flag"}})
	if err == nil || !strings.Contains(err.Error(), "unknown flag: --no-such-flag") {
		t.Errorf("got %v, want the apiserver's error", err)
	}
}
