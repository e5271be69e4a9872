package ctrlcache

import (
	"sync/atomic"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
)

// delivery passes the events of one source to one handler, one at a time.
type delivery struct {
	from   *source
	to     *registration
	handle toolscache.ResourceEventHandlerRegistration

	// known is what the handler has been given, or nil for a kind that never goes. The source's
	// store cannot tell, since a source that stops drops the events that wait for a handler.
	known map[toolscache.ObjectName]any

	created time.Time
	began   atomic.Int64 // of the call in progress, in nanoseconds after created; or 0
}

func (d *delivery) OnAdd(obj any, isInInitialList bool) {
	defer d.end()
	d.begin(obj, true)
	d.to.handler.OnAdd(obj, isInInitialList)
}

func (d *delivery) OnUpdate(old, obj any) {
	defer d.end()
	d.begin(obj, true)
	d.to.handler.OnUpdate(old, obj)
}

func (d *delivery) OnDelete(obj any) {
	defer d.end()
	d.begin(obj, false)
	d.to.handler.OnDelete(obj)
}

func (d *delivery) begin(obj any, exists bool) {
	d.began.Store(int64(max(time.Since(d.created), 1)))
	if d.known == nil {
		return
	}
	name, _ := toolscache.DeletionHandlingObjectToName(obj) // The store has taken its name already.
	if exists {
		d.known[name] = obj
	} else {
		delete(d.known, name)
	}
}

func (d *delivery) end() { d.began.Store(0) }

// busyFor returns how long the call in progress has lasted, or 0.
func (d *delivery) busyFor() time.Duration {
	if began := d.began.Load(); began != 0 {
		return time.Since(d.created) - time.Duration(began)
	}
	return 0
}
