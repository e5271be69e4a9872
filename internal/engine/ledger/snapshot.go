package ledger

import (
	"bytes"
	"slices"
)

// Object is a key and the body that is kept for it. Neither may be changed.
type Object struct{ Key, Body []byte }

// Snapshot returns the objects that each ledger has a body for, by key, and all as they were at one
// moment. Unless with is nil, it returns only those that have this value. Callers must agree on the
// order of the ledgers.
func Snapshot(ledgers []*Ledger, with *IndexValue) [][]Object {
	all := make([][]Object, len(ledgers))
	for i, l := range ledgers {
		l.mu.RLock()
		all[i] = l.table.objects(with)
	}
	for _, l := range ledgers {
		l.mu.RUnlock()
	}
	for _, objects := range all {
		slices.SortFunc(objects, func(a, b Object) int { return bytes.Compare(a.Key, b.Key) })
	}
	return all
}

func (t *table) objects(with *IndexValue) (objects []Object) {
	add := func(i int) {
		if t.bodies != nil && t.bodies[i] != nil {
			objects = append(objects, Object{t.key(&t.rows[i]), t.bodies[i]})
		}
	}
	if with == nil {
		objects = make([]Object, 0, len(t.bodies))
		for i := range t.bodies {
			add(i)
		}
	} else if b := t.index.buckets[*with]; b != nil {
		objects = make([]Object, 0, len(b.rows))
		for _, i := range b.rows {
			add(int(i))
		}
	}
	return objects
}
