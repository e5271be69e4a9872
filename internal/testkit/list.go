package testkit

import (
	"slices"
	"sync"
)

// A List is a slice that several goroutines share.
type List[V any] struct {
	mu    sync.Mutex
	items []V
}

// Add appends an item.
func (l *List[V]) Add(v V) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, v)
}

// All returns a copy of the items.
func (l *List[V]) All() []V {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// Keep frees all but the first n items.
func (l *List[V]) Keep(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append([]V(nil), l.items[:n]...)
}
