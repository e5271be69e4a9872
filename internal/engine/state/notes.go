package state

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// A note records a start that may leave no stream behind, so that the next start
// is not mistaken for the first.

// Await notes that the resource with this spelling does not exist yet.
func (b *Saved) Await(spelling string) { b.note(awaitedPrefix + strings.ToLower(spelling)) }

// Awaited reports whether an earlier run waited for r, under the present spelling
// or under its plural or kind.
func (b *Saved) Awaited(spelling string, r api.Resource) bool {
	for key := range b.notes {
		awaited, ok := strings.CutPrefix(key, awaitedPrefix)
		name, qualifier, _ := strings.Cut(awaited, ".")
		named := name == r.Resource || strings.EqualFold(name, r.Kind)
		if ok && (strings.EqualFold(awaited, spelling) || named && (qualifier == "" || strings.HasSuffix("."+qualifier, "."+r.Group))) {
			return true
		}
	}
	return false
}

// Select notes that a namespace selector chooses the resource's streams, and
// reports whether one did in an earlier run.
func (b *Saved) Select(resource schema.GroupResource) (before bool) {
	return b.note(selectorPrefix + resource.String())
}

func (b *Saved) note(key string) (before bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.store != nil && !b.notes[key] {
		b.journal.put(key, []byte("{}"))
	}
	return b.notes[key]
}
