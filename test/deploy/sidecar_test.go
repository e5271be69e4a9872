//go:build unix

package deploy_test

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

func hasSidecars(t *testing.T) bool {
	t.Helper()
	server, err := cluster.Client.Discovery().ServerVersion()
	rig.Must(t, err)
	return version.MustParseMajorMinor(server.Major + "." + strings.TrimSuffix(server.Minor, "+")).AtLeast(version.MajorMinor(1, 29))
}

// loadSidecar makes the edit that deploy/README.md gives for an old server, if
// this is one.
func loadSidecar(t *testing.T) *manifest {
	t.Helper()
	m := load(t, "sidecar.yaml")
	if hasSidecars(t) {
		return m
	}
	spec := m.spec()
	spec.InitContainers[0].RestartPolicy = nil
	spec.InitContainers, spec.Containers = nil, containers(spec)
	m.text = ""
	for _, object := range m.objects {
		document, err := yaml.Marshal(object)
		rig.Must(t, err)
		m.text += "---\n" + string(document)
	}
	return m
}

// startProgram runs kubectl as the Pod's other container, once the proxy's startup
// probe lets it. It has only that container's environment and volumes.
func (p *pod) startProgram() *rig.Process {
	p.t.Helper()
	sidecar := own(&p.Spec)
	p.steadywatch.Answers(p.route(sidecar, sidecar.StartupProbe), http.StatusOK, "")
	_, env := p.settings(p.Spec.Containers[len(p.Spec.Containers)-1], true)
	for _, variable := range env {
		// Without a kubeconfig, kubectl would look for a server on this machine.
		if path, ok := strings.CutPrefix(variable, "KUBECONFIG="); ok && strings.HasPrefix(path, p.root) && testkit.Read(p.t, path) != "" {
			return rig.Command(p.t, kubectl, "get", "configmaps", "--watch", "-o", "name").Env(env...).Start()
		}
	}
	p.t.Fatalf("the program has no KUBECONFIG in a volume: %q", env)
	return nil
}

func TestSidecarServesItsProgram(t *testing.T) {
	t.Parallel()
	m, namespace := loadSidecar(t), restrictedNamespace(t)
	m.install(t, namespace)
	p := m.newPod(t, namespace).start()
	program := p.startProgram()
	p.steadywatch.Answers("/statusz", http.StatusOK, `"watching"`)

	_, err := cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "late"}}, metav1.CreateOptions{})
	rig.Must(t, err)
	program.Await(program.Stdout, "configmap/late\n")
	p.passesProbes()
	p.wasNeverRefused()
}

// Taken for an ordinary init container, the proxy would hold up its Pod for ever.
func TestSidecarIsAcceptedOnlyWhereItWorks(t *testing.T) {
	t.Parallel()
	apply := load(t, "sidecar.yaml").apply(t, restrictedNamespace(t))
	if hasSidecars(t) {
		apply.Exits(0)
	} else {
		apply.Exits(1).Await(apply.Stderr, `initContainers\[0\]`)
	}
}

func TestSidecarNeedsEveryRight(t *testing.T) {
	t.Parallel()
	m := loadSidecar(t)
	m.withoutEach(t, func(t *testing.T, namespace string, _ grant) {
		t.Helper()
		program := m.newPod(t, namespace).start().startProgram()
		program.Exits(1).Await(program.Stderr, "Forbidden") // An older kubectl does not say which verb.
	})
}
