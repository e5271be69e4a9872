package discovery

import (
	"context"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Lists reports whether the discovery of a resource's group version has it now. That takes one request.
func (d *Cache) Lists(ctx context.Context, r schema.GroupVersionResource) bool {
	resources, _ := d.readGroupVersion(ctx, r.GroupVersion()) // A failure lists nothing.
	return slices.ContainsFunc(resources, func(s served) bool { return s.GroupVersionResource == r })
}

// Versions returns those that a group other than the core group has now. That takes one request.
func (d *Cache) Versions(ctx context.Context, name string) []schema.GroupVersion {
	var group metav1.APIGroup
	_, _ = d.get(ctx, api.Request{Path: path.Join("/apis", name), Accept: api.JSON.List}, d.timeout, &group) // A failure lists nothing.
	return groupVersions(group)
}
