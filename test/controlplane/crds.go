package controlplane

import (
	"context"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

var crds = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// CRD describes a custom resource that accepts any content.
type CRD struct {
	Group, Kind   string
	ShortNames    []string
	ClusterScoped bool

	// Versions are all served, and the first is stored.
	Versions []string
}

// NewCRD describes a namespaced kind at v1, in a group that no other test has.
func NewCRD(kind string) CRD {
	return CRD{Group: "g" + rand.String(8) + ".example.com", Kind: kind, Versions: []string{"v1"}}
}

// Resource is the resource at its first version.
func (d CRD) Resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: d.Group, Version: d.Versions[0], Resource: strings.ToLower(d.Kind) + "s"}
}

// Name is the name of the definition, which also spells the resource.
func (d CRD) Name() string { return d.Resource().GroupResource().String() }

func (d CRD) definition() *apiextensionsv1.CustomResourceDefinition {
	spec := apiextensionsv1.CustomResourceDefinitionSpec{
		Group: d.Group,
		Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: d.Kind, Plural: d.Resource().Resource, ShortNames: d.ShortNames},
	}
	if d.ClusterScoped {
		spec.Scope = apiextensionsv1.ClusterScoped
	}
	anything := &apiextensionsv1.CustomResourceValidation{
		OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
	}
	for i, version := range d.Versions {
		spec.Versions = append(spec.Versions,
			apiextensionsv1.CustomResourceDefinitionVersion{Name: version, Served: true, Storage: i == 0, Schema: anything})
	}
	return &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: crds.GroupVersion().String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: d.Name()},
		Spec:       spec,
	}
}

// InstallCRD creates or changes a definition, and waits until its resource is
// served and in discovery.
func (c *ControlPlane) InstallCRD(tb testing.TB, crd CRD) {
	tb.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(crd.definition())
	testkit.Must(tb, err)
	_, err = c.Dynamic.Resource(crds).Apply(tb.Context(), crd.Name(), &unstructured.Unstructured{Object: content},
		metav1.ApplyOptions{FieldManager: "controlplane", Force: true})
	testkit.Must(tb, err)

	resource := crd.Resource()
	await(tb, crd.Name()+" to be served", func(ctx context.Context) (bool, error) {
		found, discoveryErr := c.Client.Discovery().ServerResourcesForGroupVersion(resource.GroupVersion().String())
		_, listErr := c.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
		return discoveryErr == nil && listErr == nil &&
			slices.ContainsFunc(found.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }), nil
	})
}

// RemoveCRD deletes a definition, and so its objects, and waits until it is gone.
func (c *ControlPlane) RemoveCRD(tb testing.TB, crd CRD) {
	tb.Helper()
	testkit.Must(tb, c.Dynamic.Resource(crds).Delete(tb.Context(), crd.Name(), metav1.DeleteOptions{}))
	await(tb, crd.Name()+" to go", func(ctx context.Context) (bool, error) {
		_, getErr := c.Dynamic.Resource(crds).Get(ctx, crd.Name(), metav1.GetOptions{})
		_, listErr := c.Dynamic.Resource(crd.Resource()).List(ctx, metav1.ListOptions{Limit: 1})
		return apierrors.IsNotFound(getErr) && apierrors.IsNotFound(listErr), nil
	})
}
