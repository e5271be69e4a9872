package steadywatch

import (
	"github.com/steadywatch/steadywatch/internal/engine/group"
	"github.com/steadywatch/steadywatch/internal/engine/ledger"
)

// Get returns a current object, newly decoded, so that the caller may change
// it. It finds nothing without [Options.KeepObjects], and no object that does not
// decode as T. Of several resources, the first that has the name is used.
// A saved Secret is found only once Run has read it again.
//
// Called from the handler, it already reflects the current event.
func (w *Watcher[T]) Get(namespace, name string) (*T, bool) {
	if r := w.current.Load(); r != nil && r.group != nil {
		key := ledger.AppendKey(nil, namespace, name)
		for _, m := range r.group.Holders(namespace) {
			if object := w.kept(m, key); object != nil {
				return object, true
			}
		}
	}
	return nil, false
}

// List returns all that [Watcher.Get] would find, by resource, namespace and name.
func (w *Watcher[T]) List() []*T {
	r := w.current.Load()
	if r == nil || r.group == nil || !w.opts.KeepObjects {
		return nil
	}
	var objects []*T
	for _, m := range r.group.Members() {
		if m.Ledger == nil {
			continue
		}
		for _, key := range m.Ledger.Keys() {
			if object := w.kept(m, key); object != nil {
				objects = append(objects, object)
			}
		}
	}
	return objects
}

func (w *Watcher[T]) kept(m group.Member[*consumer[T]], key []byte) *T {
	entry, _ := m.Ledger.Get(key)
	if entry.Body == nil {
		return nil
	}
	object, _ := w.codec.Decode(entry.Body, m.Resource) // Its event carried the error.
	return object
}
