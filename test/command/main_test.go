// Package command_test runs the built command against a real kube-apiserver, and
// holds the NATS sink and store to their promises on real NATS servers.
//
// All tests share one control plane and call t.Parallel, so that their waits
// overlap. A test that restarts or compacts a server starts its own.
package command_test

import (
	"flag"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

var (
	cluster    *controlplane.ControlPlane
	executable string
	kubectl    string
)

func TestMain(m *testing.M) {
	rig.Main(m, func(s *rig.Suite) {
		// Each test starts processes. With a hundred at once, the server's caches fall
		// seconds behind, and follow warns of that.
		s.Must(flag.Set("test.parallel", "16"))
		executable = s.Command()
		if flag.Lookup("test.run").Value.String() != "^$" { // The benchmarks have servers of their own.
			kubectl, cluster = s.Kubectl(), s.Plane(controlplane.Options{})
		}
	})
}

// kubeconfigFlag saves cfg, and returns the flag that selects it.
func kubeconfigFlag(t *testing.T, cfg *rest.Config) string {
	t.Helper()
	return "--kubeconfig=" + rig.Kubeconfig(t, cfg)
}

// namespaceWith returns a new namespace that holds ConfigMaps of these names,
// each labelled app=NAME.
func namespaceWith(t *testing.T, names ...string) string {
	t.Helper()
	ns := cluster.Namespace(t)
	for _, name := range names {
		create(t, ns, name, "1")
	}
	return ns
}

func create(t *testing.T, ns, name, value string) {
	t.Helper()
	_, err := cluster.Client.CoreV1().ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Data:       map[string]string{"key": value},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
}

func update(t *testing.T, ns, name, value string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"data":{"key":%q}}`, value)
	_, err := cluster.Client.CoreV1().ConfigMaps(ns).Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	rig.Must(t, err)
}

func remove(t *testing.T, ns, name string) {
	t.Helper()
	rig.Must(t, cluster.Client.CoreV1().ConfigMaps(ns).Delete(t.Context(), name, metav1.DeleteOptions{}))
}
