package state

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Found is what a spelling and a namespace selector meant in the last run that kept bodies. With it, the
// next run can load them before the server has answered.
type Found struct {
	Group      string `json:"group,omitzero"`
	Version    string `json:"version"`
	Resource   string `json:"resource"`
	Kind       string `json:"kind,omitzero"`
	Namespaced bool   `json:"namespaced,omitzero"`

	NamespaceSelector string   `json:"namespaceSelector,omitzero"`
	Namespaces        []string `json:"namespaces"` // of the streams
}

// Served returns the resource.
func (f Found) Served() api.Resource {
	return api.Resource{GroupVersionResource: schema.GroupVersionResource{Group: f.Group, Version: f.Version, Resource: f.Resource}, Kind: f.Kind, Namespaced: f.Namespaced}
}

// Found returns what an earlier run has recorded for a spelling.
func (b *Saved) Found(spelling string) (Found, bool) {
	f, ok := b.found[foundPrefix+spelling]
	return f, ok
}

// RecordFound records what a spelling means now, and the namespaces of its streams.
func (b *Saved) RecordFound(spelling string, r api.Resource, selector string, namespaces []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.store != nil {
		b.journal.putJSON(foundPrefix+spelling, Found{r.Group, r.Version, r.Resource, r.Kind, r.Namespaced, selector, namespaces})
	}
}
