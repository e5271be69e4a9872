package proxy

import (
	"maps"
	"slices"

	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/steadywatch/steadywatch/internal/engine/ledger"
	"github.com/steadywatch/steadywatch/internal/engine/stream"
)

// difference collects what a list has found, until the list is complete.
//
// A client resumes from the last version that it was given. In the order of a
// list, that could be past a change that it has yet to get. So deletions go
// first, with their old versions, and the rest from oldest to newest.
type difference struct {
	deleted []change
	present map[string]change // by key
	size    int64             // without the bodies that the ledger holds
}

// changeCost is about what a change takes, beside its key and its body.
const changeCost = 128

type change struct {
	event   kwatch.EventType
	version ledger.Version
	body    []byte
}

func (d *difference) empty() bool { return d.present == nil }

// add may see a key more than once, if the list had to start again.
func (d *difference) add(c *stream.Change) {
	if d.present == nil {
		d.present = map[string]change{}
	}
	key := string(c.Key)
	unknown := d.present[key].event == kwatch.Added // to the client
	if c.Type == kwatch.Deleted {
		delete(d.present, key)
		if !unknown {
			d.deleted = append(d.deleted, change{c.Type, c.Entry.Version, c.Old})
			d.size += int64(len(c.Old)) + changeCost
		}
		return
	}
	d.size += int64(len(key)) + changeCost
	event := c.Type
	if unknown {
		event = kwatch.Added
	}
	d.present[key] = change{event, c.Entry.Version, c.Entry.Body}
}

// take returns the changes in order, and forgets them.
func (d *difference) take() []change {
	all := append(d.deleted, slices.SortedFunc(maps.Values(d.present), func(a, b change) int { return a.version.Compare(b.version) })...) //nolint:gocritic // d is emptied.
	*d = difference{}
	return all
}
