package controlplane

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// Namespace creates a namespace with a new name, and returns the name.
func (c *ControlPlane) Namespace(tb testing.TB) string {
	tb.Helper()
	return c.CreateNamespace(tb, metav1.ObjectMeta{GenerateName: "test-"})
}

// CreateNamespace creates a namespace with a chosen name or labels.
func (c *ControlPlane) CreateNamespace(tb testing.TB, meta metav1.ObjectMeta) string {
	tb.Helper()
	namespace, err := c.Client.CoreV1().Namespaces().Create(tb.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
	testkit.Must(tb, err)
	return namespace.Name
}

// RemoveNamespace deletes a namespace and does the namespace controller's work:
// it deletes what is inside, then lifts the finalizer. The name is free again
// when it returns. It does not wait for objects that have finalizers of their own.
func (c *ControlPlane) RemoveNamespace(tb testing.TB, name string) {
	tb.Helper()
	ctx, namespaces := tb.Context(), c.Client.CoreV1().Namespaces()
	testkit.Must(tb, namespaces.Delete(ctx, name, metav1.DeleteOptions{}))
	testkit.Must(tb, c.empty(ctx, name))

	namespace, err := namespaces.Get(ctx, name, metav1.GetOptions{})
	testkit.Must(tb, err)
	namespace.Spec.Finalizers = nil
	_, err = namespaces.Finalize(ctx, namespace, metav1.UpdateOptions{})
	testkit.Must(tb, err)
	await(tb, "namespace "+name+" to go", func(ctx context.Context) (bool, error) {
		_, err := namespaces.Get(ctx, name, metav1.GetOptions{})
		return apierrors.IsNotFound(err), nil
	})
}

// empty allows for resources that vanish meanwhile, since other tests on the
// same server remove their CRDs.
func (c *ControlPlane) empty(ctx context.Context, namespace string) error {
	lists, err := c.Client.Discovery().ServerPreferredNamespacedResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return err
	}
	resources, err := discovery.GroupVersionResources(
		discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"deletecollection"}}, lists))
	if err != nil {
		return err
	}
	for resource := range resources {
		err := c.Dynamic.Resource(resource).Namespace(namespace).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
