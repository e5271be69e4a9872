//go:build unix

package deploy_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// A manifest is one file of deploy/.
type manifest struct {
	text       string
	objects    []runtime.Object
	deployment *appsv1.Deployment
	grants     []grant
}

func load(t *testing.T, name string) *manifest {
	t.Helper()
	m := &manifest{text: testkit.Read(t, "../../deploy/"+name)}
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range strings.SplitSeq(m.text, "\n---\n") {
		object, err := runtime.Decode(decoder, []byte(document))
		rig.Must(t, err)
		switch o := object.(type) {
		case *appsv1.Deployment:
			m.deployment = o
		case *rbacv1.Role:
			m.grants = append(m.grants, grantsOf(o.Rules, false)...)
		case *rbacv1.ClusterRole:
			m.grants = append(m.grants, grantsOf(o.Rules, true)...)
		}
		m.objects = append(m.objects, object)
	}
	return m
}

func (m *manifest) spec() *corev1.PodSpec { return &m.deployment.Spec.Template.Spec }

// apply starts kubectl on the manifest's text.
func (m *manifest) apply(t *testing.T, namespace string) *rig.Process {
	t.Helper()
	p := rig.Command(t, kubectl, "apply", "--warnings-as-errors", "--kubeconfig", cluster.Kubeconfig(), "-n", namespace, "-f", "-")
	p.Cmd.Stdin = strings.NewReader(m.text)
	return p.Start()
}

// install applies the manifest, and waits for its rights to take effect.
func (m *manifest) install(t *testing.T, namespace string) {
	t.Helper()
	m.apply(t, namespace).Exits(0)
	m.awaitGrants(t, namespace, m.grants)

	// That admission accepts the Pods means something only if it refuses this one.
	lax := m.spec().DeepCopy()
	lax.SecurityContext.SeccompProfile = nil
	_, err := cluster.Client.CoreV1().Pods(namespace).Create(t.Context(),
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "lax"}, Spec: *lax}, metav1.CreateOptions{})
	if err == nil || !strings.Contains(err.Error(), `violates PodSecurity "restricted`) {
		t.Fatalf("a Pod without a seccomp profile got %v, want a refusal at the restricted level", err)
	}
}

func restrictedNamespace(t *testing.T) string {
	t.Helper()
	namespace := cluster.CreateNamespace(t, metav1.ObjectMeta{GenerateName: "test-", Labels: map[string]string{
		"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted",
	}})
	createAccount(t, namespace, "default") // as a controller would
	return namespace
}

func createAccount(t *testing.T, namespace, name string) {
	t.Helper()
	_, err := cluster.Client.CoreV1().ServiceAccounts(namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		rig.Must(t, err)
	}
}
