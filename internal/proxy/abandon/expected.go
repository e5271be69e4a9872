package abandon

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/steadywatch/steadywatch/internal/kube/api"
)

// expectation is a resource that the client must watch.
type expectation struct {
	resource api.Resource
	restarts int // made for it, since it was last watched for long
}

// Expect makes the Detector expect a watch of a resource from now on.
func (d *Detector) Expect(r api.Resource) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.expected[r.GroupResource()] = &expectation{resource: r}
	d.expectFirstWatch(r.GroupResource())
}

// Expects reports whether [Detector.Expect] has been given a resource.
func (d *Detector) Expects(resource schema.GroupResource) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.expected[resource] != nil
}

// expectFirstWatch begins the time of an expected resource of which the server has accepted no
// watch. It needs the mutex.
func (d *Detector) expectFirstWatch(resource schema.GroupResource) {
	e := d.expected[resource]
	if e == nil || d.has(resource, func(w *watch) bool { return w.accepted || w.open > 0 || w.key.first }) {
		return
	}
	maps.DeleteFunc(d.watches, func(k key, _ *watch) bool { return k.resource == resource })
	k := key{resource: resource, first: true}
	d.watches[k] = &watch{key: k, request: Request{Selection: api.Selection{Resource: e.resource}}, clock: newClock()}
}

// FirstRequest gives its whole time, and its restarts, to a client that was slow to start.
func (d *Detector) FirstRequest() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for k, w := range d.watches {
		if d.expected[k.resource] != nil {
			w.clock = newClock()
		}
	}
	for _, e := range d.expected {
		e.restarts = 0
	}
}

// StandBy says that no watch is expected until a time, since the client is a standby. But one that it
// has kept open as a standby does not depend on its role, and is expected from then on.
func (d *Detector) StandBy(until time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.standbyUntil = until
	for k, w := range d.watches {
		switch {
		case d.expected[k.resource] == nil, w.inAnyRole:
		case w.open == 0, !time.Now().Before(until):
			w.clock, w.openAsStandby = newClock(), time.Time{}
		case w.openAsStandby.IsZero():
			w.openAsStandby = time.Now()
		default:
			w.inAnyRole = time.Since(w.openAsStandby) >= d.config.After
		}
	}
}

// IsStandby reports whether the time of [Detector.StandBy] is still to come.
func (d *Detector) IsStandby() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Now().Before(d.standbyUntil)
}
