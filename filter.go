package steadywatch

import (
	"encoding/json"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/state"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// An object's filter state is the last result of When or OnChange: for When, whether
// it was true; for OnChange, a hash of the value. Zero is false, or unknown.

func (o *Options[T]) filtered() bool { return o.When != nil || o.OnChange != nil }

// filterName changes whenever saved filter states lose their meaning.
func (o *Options[T]) filterName() string {
	switch {
	case o.When != nil:
		return state.When + o.FilterVersion
	case o.OnChange != nil:
		return state.OnChange + o.FilterVersion
	}
	return ""
}

// filter updates the object's filter state, and reports whether the change passes.
func (c *consumer[T]) filter(change *stream.Change, object *T) (passes bool) {
	before := change.Entry.FilterState
	var now uint64
	if c.opts.When != nil {
		if c.opts.When(object) {
			now = 1
		}
		passes = now > before
	} else {
		now = c.hash(change, c.opts.OnChange(object))
		passes = now != before || now == 0 || change.Type == watch.Added
	}
	if now != before {
		change.Entry.FilterState = now
		c.ledger.Put(change.Key, change.Entry)
	}
	return passes
}

// hash relies on encoding/json sorting the keys of maps.
func (c *consumer[T]) hash(change *stream.Change, value any) uint64 {
	if encoded, ok := value.(state.Encoded); ok {
		return hashOf(encoded)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		c.warnOnce.Do(func() { // The error may quote the value.
			c.opts.Logger.Warn("the value of OnChange is not JSON; every change passes", "object", wire.Shorten(change.Key), "type", fmt.Sprintf("%T", value))
		})
		return 0
	}
	return hashOf(encoded)
}

func hashOf(encoded []byte) uint64 { return max(xxhash.Sum64(encoded), 1) }
