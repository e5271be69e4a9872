package ctrlcache

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
)

// registration is a handler that a user has added.
type registration struct {
	toolscache.ResourceEventHandlerRegistration // a latch's, for the methods that only some versions have

	informer   *informer
	handler    toolscache.ResourceEventHandler
	options    toolscache.HandlerOptions
	removed    atomic.Bool
	deliveries []*delivery // of the last generation; guarded by the informer's mutex
}

func (i *informer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.IsStopped() {
		return nil, i.stoppedError()
	}
	l := newLatch()
	r := &registration{ResourceEventHandlerRegistration: l.registration, informer: i, handler: handler, options: options}
	if i.attached != nil {
		if err := r.attach(i.attached); err != nil {
			return nil, errors.Join(err, r.remove())
		}
	}
	i.registrations[r] = struct{}{}
	i.cache.tasks.add(func() {
		if poll(i.ctx, func() bool { return r.removed.Load() || r.HasSynced() }) && r.HasSynced() {
			l.open()
		}
	})
	return r, nil
}

func (i *informer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	r, ok := handle.(*registration)
	if !ok {
		return fmt.Errorf("%T is not a registration of this cache", handle)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if _, ok := i.registrations[r]; !ok {
		return nil
	}
	delete(i.registrations, r)
	if i.attached == nil || i.IsStopped() {
		r.removed.Store(true)
		return nil // A source that is stopping waits for its handlers, and the caller may be one.
	}
	return r.remove()
}

// attach gives a generation all indexes and handlers, and those that are added until detach.
func (i *informer) attach(g *generation) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := g.addIndexers(i.indexers); err != nil {
		return err
	}
	for r := range i.registrations {
		if err := r.attach(g); err != nil {
			return err
		}
	}
	i.attached = g
	return nil
}

func (i *informer) detach() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.attached = nil
}

// deliveries returns those of all handlers.
func (i *informer) deliveries() (all []*delivery) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for r := range i.registrations {
		all = append(all, r.deliveries...)
	}
	return all
}

// sendTombstones deletes all that the handlers still know of a generation that has stopped.
func (i *informer) sendTombstones() {
	for _, d := range i.deliveries() {
		for name, obj := range d.known {
			if d.to.removed.Load() || i.IsStopped() {
				break
			}
			d.OnDelete(toolscache.DeletedFinalStateUnknown{Key: name.String(), Obj: obj})
		}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	for r := range i.registrations {
		r.deliveries = nil
	}
}

func (r *registration) HasSynced() bool {
	r.informer.mu.Lock()
	defer r.informer.mu.Unlock()
	s := r.informer.state.Load()
	return s.absent != nil || s.synced && !slices.ContainsFunc(r.deliveries, func(d *delivery) bool { return !d.handle.HasSynced() })
}

// attach needs the informer's mutex.
func (r *registration) attach(g *generation) (err error) {
	r.deliveries = nil
	for _, s := range g.sources {
		d := &delivery{to: r, from: s, created: time.Now()}
		if !g.builtin {
			d.known = map[toolscache.ObjectName]any{}
		}
		if d.handle, err = s.AddEventHandlerWithOptions(d, r.options); err != nil {
			return err
		}
		r.deliveries = append(r.deliveries, d)
	}
	return nil
}

// remove needs the informer's mutex.
func (r *registration) remove() (err error) {
	r.removed.Store(true)
	for _, d := range r.deliveries {
		err = errors.Join(err, d.from.RemoveEventHandler(d.handle))
	}
	return err
}
