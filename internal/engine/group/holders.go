package group

import (
	"cmp"
	"slices"
	"sync"

	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// Holder has the objects of one stream, which need not have started.
type Holder struct {
	*state.Loaded
	Resource  api.Resource
	Namespace string

	ready bool // it has had all of them, from saved state or from the server
}

// Holders returns all holders, by resource in the order given and then by namespace. ready says that
// they have had all objects. It stays true while a namespace that joins later is listed.
func (g *Group[C]) Holders() (all []Holder, ready bool) {
	ready = true
	for _, r := range g.resources {
		r.held.mu.RLock()
		all, ready = append(all, r.held.byNamespace...), ready && r.held.ready
		r.held.mu.RUnlock()
	}
	return all, ready
}

// HoldersOf is [Group.Holders] for the objects of one namespace. If it is ready and has no holder, the
// namespace is not followed.
func (g *Group[C]) HoldersOf(namespace string) (all []Holder, ready bool) {
	ready = true
	for _, r := range g.resources {
		r.held.mu.RLock()
		if h := cmp.Or(r.held.of(namespace), r.held.of("")); h != nil && (h.Resource.Namespaced || namespace == "") {
			all, ready = append(all, *h), ready && h.ready
		} else {
			ready = ready && r.held.known
		}
		r.held.mu.RUnlock()
	}
	return all, ready
}

// holders are those of one resource. Readers take no other lock of the group.
type holders struct {
	changed func()

	mu          sync.RWMutex
	byNamespace []Holder
	known       bool // no stream is missing
	ready       bool
}

func (s *holders) search(namespace string) (int, bool) {
	return slices.BinarySearchFunc(s.byNamespace, namespace, func(h Holder, namespace string) int { return cmp.Compare(h.Namespace, namespace) })
}

// of needs s.mu.
func (s *holders) of(namespace string) *Holder {
	if i, ok := s.search(namespace); ok {
		return &s.byNamespace[i]
	}
	return nil
}

func (s *holders) update(change func()) {
	s.mu.Lock()
	change()
	wasReady := s.ready
	s.ready = wasReady || s.known && !slices.ContainsFunc(s.byNamespace, func(h Holder) bool { return !h.ready })
	becameReady := s.ready && !wasReady
	s.mu.Unlock()
	if becameReady {
		s.changed()
	}
}

func (s *holders) all() []Holder {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.byNamespace)
}

// add keeps a holder that was preloaded with the same objects.
func (s *holders) add(h Holder) {
	s.update(func() {
		if i, found := s.search(h.Namespace); !found {
			s.byNamespace = slices.Insert(s.byNamespace, i, h)
		} else if s.byNamespace[i].Loaded != h.Loaded {
			s.byNamespace[i], s.ready = h, false
		}
	})
}

func (s *holders) setReady(h Holder) {
	s.update(func() {
		if held := s.of(h.Namespace); held != nil && held.Loaded == h.Loaded {
			held.ready = true
		}
	})
}

func (s *holders) clear() { s.update(func() { s.byNamespace, s.known, s.ready = nil, false, false }) }

func (s *holders) setKnown() { s.update(func() { s.known = true }) }

func (s *holders) remove(namespace string) {
	s.update(func() {
		i, _ := s.search(namespace)
		s.byNamespace = slices.Delete(s.byNamespace, i, i+1)
	})
}

// servedAs notes where the resource is now.
func (s *holders) servedAs(r api.Resource) {
	s.update(func() {
		for i := range s.byNamespace {
			s.byNamespace[i].Resource = r
		}
	})
}
