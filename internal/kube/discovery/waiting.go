package discovery

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

const (
	// longestWait is how long a call waits for a new result. Its caller may have other work.
	longestWait = 1600 * time.Millisecond

	// askedFor is how long a search goes on after the last call.
	askedFor = 10 * time.Second
)

// waiting is the search for all resources that were not found. One [poller] reads discovery,
// which can find them all at once. Another probes them in turn, since discovery may be out of
// date. A watch of CRDs wakes both. The Cache's mutex guards it all.
type waiting struct {
	waiters        map[*Finder]*waiter
	rounds, probes poller

	// Each of these starts its task once.
	startProbes, startWatch func()

	stop func()
}

type waiter struct {
	finder *Finder
	query  Query
	direct bool // the query says where to probe

	asked, probed time.Time
	urged         time.Time      // of a sign that it has come, until the probes for that are made
	listed        []api.Resource // what the last round had of it
}

// wait keeps the search going, and returns its next result, or the same if none comes soon.
func (f *Finder) wait(ctx context.Context, last searchResult) (api.Resource, error) {
	f.discovery.keepWaiting(f)
	timer := time.NewTimer(longestWait)
	defer timer.Stop()
	select {
	case <-last.replaced:
		last = f.result()
	case <-timer.C:
	case <-ctx.Done():
		return api.Resource{}, context.Cause(ctx)
	}
	if failure, ok := errors.AsType[*api.Error](last.err); ok && failure.RetryAfter > 0 {
		shortened := *failure
		shortened.RetryAfter = max(time.Until(last.retryAt()), 0)
		return api.Resource{}, &shortened
	}
	return last.resource, last.err
}

func (d *Cache) keepWaiting(f *Finder) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.last.err == nil {
		return
	}
	if d.waiting == nil {
		d.waiting = d.startWaiting()
	}
	w := d.waiting.waiters[f]
	if w == nil {
		w = &waiter{finder: f, query: f.query, direct: f.query.group != "", probed: f.last.ended}
		if was := f.last.was; !was.Empty() {
			w.query, w.direct = f.query.narrowedTo(was), true
		}
		d.waiting.waiters[f] = w
	}
	w.asked = time.Now()
	if w.direct {
		d.waiting.startProbes()
	}
	if api.CauseOf(f.last.err) == api.NotFound && !d.crdsRefused && (!w.query.qualified || !builtinGroup(w.query.group)) {
		d.waiting.startWatch()
	}
}

func (d *Cache) startWaiting() *waiting {
	stopped, stop := context.WithCancel(context.Background())
	once := func(task func(context.Context)) func() {
		return sync.OnceFunc(func() {
			d.spawn(func(ctx context.Context) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				defer context.AfterFunc(stopped, cancel)()
				task(ctx)
			})
		})
	}
	budget := d.client.Budget()
	w := &waiting{waiters: map[*Finder]*waiter{}, rounds: newPoller(budget, "discovery"), probes: newPoller(budget, "probes"), stop: stop}
	w.startProbes = once(func(ctx context.Context) { w.probes.run(ctx, d.probeNext) })
	w.startWatch = once(d.watchCRDs)
	once(func(ctx context.Context) { w.rounds.run(ctx, d.nextRound) })()
	return w
}

// StopWaiting ends the search that goes on after a failed call.
func (f *Finder) StopWaiting() {
	f.discovery.mu.Lock()
	defer f.discovery.mu.Unlock()
	f.discovery.stopWaiting(f)
}

// stopWaiting needs the mutex.
func (d *Cache) stopWaiting(f *Finder) {
	if d.waiting == nil {
		return
	}
	if delete(d.waiting.waiters, f); len(d.waiting.waiters) == 0 {
		d.waiting.stop()
		d.waiting = nil
	}
}

// all may be called on nil.
func (w *waiting) all() []*waiter {
	if w == nil {
		return nil
	}
	return slices.Collect(maps.Values(w.waiters))
}

func (w *waiting) mayBeIn(group string) bool {
	return slices.ContainsFunc(w.all(), func(w *waiter) bool { return w.query.mayBeIn(group) })
}

// retryIn returns what is left of the longest Retry-After that a round or a search has got.
func (d *Cache) retryIn() (left time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.ended; r != nil {
		left = api.RetryAfter(r.err) - time.Since(r.ended)
	}
	for _, w := range d.waiting.all() {
		left = max(left, time.Until(w.finder.last.retryAt()))
	}
	return left
}

// nextRound reads discovery, and shows it to all who wait.
func (d *Cache) nextRound(ctx context.Context) (requests int) {
	if backoff.Sleep(ctx, d.retryIn()) != nil {
		return 0
	}
	round := d.refresh(false)
	select {
	case <-round.done:
	case <-ctx.Done():
		return 0
	}
	catalog := d.catalog()
	d.mu.Lock()
	waiters := d.waiting.all()
	d.mu.Unlock()

	waiters = slices.DeleteFunc(waiters, func(w *waiter) bool { return !w.afterRound(round, catalog) })

	d.mu.Lock()
	defer d.mu.Unlock()
	if len(waiters) > 0 && d.waiting != nil {
		now := time.Now()
		for _, w := range waiters {
			w.urged = now
		}
		d.waiting.probes.wake()
	}
	for _, w := range d.waiting.all() {
		if time.Since(w.asked) > askedFor {
			d.stopWaiting(w.finder)
		}
	}
	if round.full {
		return 0 // It was a first search's.
	}
	return round.requests
}

// afterRound records what discovery alone can tell, and reports whether a probe may now succeed.
func (w *waiter) afterRound(round *round, catalog []served) (probe bool) {
	f := w.finder
	last, ok := f.beginSearch()
	if !ok {
		return false
	}
	defer func() { <-f.searching }()
	if round.err != nil {
		if !w.direct {
			f.record(last.was, api.Resource{}, discoveryFailure(w.query, round.err))
		}
		return false
	}
	before := w.listed
	w.listed = w.query.listedIn(catalog)
	changed := !slices.Equal(w.listed, before)
	if len(w.listed) > 0 && !last.was.Empty() {
		return changed // Discovery may still list what has answered 404.
	}
	if changed || api.CauseOf(last.err) != api.NotFound {
		r, err := f.typ.choose(w.query, catalog, false)
		f.record(last.was, r, err)
	}
	return false
}

// probeNext searches for one resource after another until one is not found, and returns
// the requests for that one.
func (d *Cache) probeNext(ctx context.Context) (requests int) {
	for {
		round := d.lastRound()
		if d.retryIn() > 0 || round != nil && api.RetryAfter(round.err) > 0 {
			return 0
		}
		w := d.nextToProbe()
		if w == nil {
			return 0
		}
		f := w.finder
		last, ok := f.beginSearch()
		if !ok {
			return 0
		}
		r, err := f.attempt(ctx, last.was, round)
		requests = f.requests
		<-f.searching
		if err != nil {
			return requests
		}
		d.mu.Lock()
		d.waiting.urge(r.GroupResource())
		d.mu.Unlock()
	}
}

// beginSearch takes f.searching, unless a search is in progress or must not be made.
func (f *Finder) beginSearch() (last searchResult, ok bool) {
	select {
	case f.searching <- struct{}{}:
	default:
		return last, false
	}
	last = f.result()
	if ok = last.err != nil && !time.Now().Before(last.retryAt()); !ok {
		<-f.searching
	}
	return last, ok
}

func (d *Cache) nextToProbe() *waiter {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := slices.DeleteFunc(d.waiting.all(), func(w *waiter) bool { return !w.direct })
	if len(all) == 0 {
		return nil
	}
	w := slices.MinFunc(all, func(a, b *waiter) int { return cmp.Or(b.urged.Compare(a.urged), a.probed.Compare(b.probed)) })
	if w.probed = time.Now(); time.Since(w.urged) > changeLasts {
		w.urged = time.Time{}
	}
	return w
}

// urge puts those who wait for a resource first in the order of probes, and reports whether there are any.
func (w *waiting) urge(resource schema.GroupResource) (urged bool) {
	for _, w := range w.all() {
		if w.direct && w.query.name == resource.Resource && w.query.mayBeIn(resource.Group) {
			w.urged, urged = time.Now(), true
		}
	}
	return urged
}

// groupChanged makes the next rounds read a group, where /apis does not give its resources.
func (d *Cache) groupChanged(group string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changed[group] = time.Now()
}

// crdChanged searches at once for what the CRD of a resource may define.
func (d *Cache) crdChanged(resource schema.GroupResource) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.waiting.mayBeIn(resource.Group) {
		return
	}
	d.changed[resource.Group] = time.Now()
	d.waiting.rounds.wake()
	if d.waiting.urge(resource) {
		d.waiting.probes.wake()
	}
}
