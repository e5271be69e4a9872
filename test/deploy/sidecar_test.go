//go:build unix

package deploy_test

import (
	"net/http"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/controlplane"
	"github.com/steadywatch/steadywatch/test/rig"
)

func hasSidecars() bool { return !controlplane.Before("1.29") }

func needsSidecars(t *testing.T) {
	t.Helper()
	if !hasSidecars() {
		t.Skip("this server has no sidecars")
	}
}

func createConfigMap(t *testing.T, namespace, name string) {
	t.Helper()
	_, err := cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	rig.Must(t, err)
}

// startProgram runs kubectl with the program's files, once the proxy's startup probe
// lets it. With no namespaces of Linux, it must be told where they and the proxy are.
func (p *pod) startProgram() *rig.Process {
	p.t.Helper()
	sidecar := own(&p.Spec)
	p.steadywatch.Answers(p.route(sidecar, sidecar.StartupProbe), http.StatusOK, "")
	address := p.steadywatch.Await(p.steadywatch.Stderr, `proxy is serving.*?(127\.0\.0\.1:\d+)\D`)[1]
	dir := p.volumes[p.Spec.Containers[0].VolumeMounts[0].Name]
	return rig.Command(p.t, kubectl, "get", "configmaps", "--watch", "-o", "name", "-n", p.Namespace, "--server", "https://"+address,
		"--certificate-authority", filepath.Join(dir, "ca.crt"), "--token", testkit.Read(p.t, filepath.Join(dir, "token"))).Start()
}

func TestSidecarServesItsProgram(t *testing.T) {
	t.Parallel()
	needsSidecars(t)
	m, namespace := load(t, "sidecar.yaml"), restrictedNamespace(t)
	m.install(t, namespace)
	p := m.newPod(t, namespace).start()
	program := p.startProgram()
	p.steadywatch.Answers("/statusz", http.StatusOK, `"watching"`)

	createConfigMap(t, namespace, "late")
	program.Await(program.Stdout, "configmap/late\n")
	p.passesProbes()
	p.wasNeverRefused()
}

func TestSidecarIsWhatInjectGives(t *testing.T) {
	t.Parallel()
	text := load(t, "sidecar.yaml").text
	testkit.Equal(t, inject(t, text, "--expect=configmaps"), text)
}

// Taken for an ordinary init container, the proxy would hold up its Pod for ever.
func TestSidecarIsAcceptedOnlyWhereItWorks(t *testing.T) {
	t.Parallel()
	apply := load(t, "sidecar.yaml").apply(t, restrictedNamespace(t))
	if hasSidecars() {
		apply.Exits(0)
	} else {
		apply.Exits(1).Await(apply.Stderr, `initContainers\[0\]`)
	}
}

func TestSidecarNeedsEveryRight(t *testing.T) {
	t.Parallel()
	needsSidecars(t)
	m := load(t, "sidecar.yaml")
	m.withoutEach(t, func(t *testing.T, namespace string, _ grant) {
		t.Helper()
		program := m.newPod(t, namespace).start().startProgram()
		program.Exits(1).Await(program.Stderr, "Forbidden") // An older kubectl does not say which verb.
	})
}
