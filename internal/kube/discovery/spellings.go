package discovery

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Spellings returns a name that starts with prefix for each resource that has one
// and can be watched: its plural, or else that with the group, or else a short
// name. A name counts only if a [Finder] would resolve it to that resource. If the
// server has not answered when ctx ends, the built-in resources remain.
func (d *Cache) Spellings(ctx context.Context, prefix string) map[schema.GroupResource]string {
	select {
	case <-d.refresh(true).done:
	case <-ctx.Done():
	}
	catalog := d.catalog()
	spellings := map[schema.GroupResource]string{}
	for _, s := range slices.Concat(builtins, catalog) {
		resource := s.GroupResource()
		if _, done := spellings[resource]; done {
			continue
		}
		for _, name := range slices.Concat([]string{resource.Resource, resource.String()}, s.short) {
			if strings.HasPrefix(name, prefix) && resourceNamed(name, catalog) == resource {
				spellings[resource] = name
				break
			}
		}
	}
	return spellings
}

// resourceNamed is zero for a name that is ambiguous, or of nothing that can be watched.
func resourceNamed(name string, catalog []served) schema.GroupResource {
	q, err := Parse(name)
	if err != nil {
		return schema.GroupResource{}
	}
	r, err := Type{}.choose(q, builtins, true)
	if api.CauseOf(err) == api.NotFound {
		r, _ = Type{}.choose(q, catalog, false) // An error comes with a zero resource.
	}
	return r.GroupResource()
}
