package proxy

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/support/backoff"
)

// expectation is a resource of Config.Expect that has been found.
type expectation struct {
	resource api.Resource
	restarts int           // made for it, since it was last watched for long
	failed   *trackedWatch // the last for which a restart was asked
}

func (d *abandonDetector) run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, q := range d.healer.config.Expect {
		wg.Go(func() { d.awaitExpected(ctx, q) })
	}
	wg.Go(func() { d.awaitFirstRequest(ctx) })
	d.checkClosedWatches(ctx)
}

// awaitExpected waits for an expected resource, and from then on expects its watch.
func (d *abandonDetector) awaitExpected(ctx context.Context, q discovery.Query) {
	finder := d.healer.discovery.Finder(q, discovery.Type{}, api.Selection{}, func() []string { return nil })
	for warned := false; ctx.Err() == nil; {
		r, err := finder.Find(ctx)
		if err == nil {
			d.healer.shown.expected(r)
			d.mu.Lock()
			defer d.mu.Unlock()
			d.expected[r.GroupResource()] = &expectation{resource: r}
			d.expectFirstWatches()
			return
		}
		if ctx.Err() == nil && api.CauseOf(err) != api.Unreachable && !warned {
			warned = true
			d.healer.config.Logger.Warn("expected resource is not found yet", "resource", q.String(), "error", err)
		}
		_ = backoff.Sleep(ctx, 100*time.Millisecond) // The loop ends with ctx.
	}
}

func (d *abandonDetector) expects(resource schema.GroupResource) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.expected[resource] != nil
}

// expectFirstWatches begins the time of each expected resource that has no watch. It needs the mutex.
func (d *abandonDetector) expectFirstWatches() {
	for resource, e := range d.expected {
		if !d.tracks(resource) {
			w := &trackedWatch{key: watchKey{resource: resource, first: true}, selection: api.Selection{Resource: e.resource}}
			w.reset()
			d.watches[w.key] = w
		}
	}
}

// tracks needs the mutex.
func (d *abandonDetector) tracks(resource schema.GroupResource) bool {
	for key := range d.watches {
		if key.resource == resource {
			return true
		}
	}
	return false
}
