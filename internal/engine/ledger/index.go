package ledger

import (
	"cmp"
	"slices"
	"strings"
)

// IndexValue is one value in one of the consumer's indexes.
type IndexValue struct{ Index, Value string }

func (v IndexValue) compare(w IndexValue) int {
	return cmp.Or(cmp.Compare(v.Index, w.Index), cmp.Compare(v.Value, w.Value))
}

// index finds the rows that have a value. No change takes longer because a value has many rows.
type index struct {
	buckets map[IndexValue]*bucket
	places  [][]place // beside the rows, up to the last that has had a value
}

type bucket struct {
	value IndexValue
	rows  []uint32 // in no order
}

// place says where in a bucket a row is.
type place struct {
	*bucket
	at int
}

func (x *index) placesOf(row int) []place {
	if row < len(x.places) {
		return x.places[row]
	}
	return nil
}

// set gives a row the values, which it may reorder, in place of those that it had.
func (x *index) set(row int, values []IndexValue) {
	slices.SortFunc(values, IndexValue.compare)
	values = slices.Compact(values)
	if slices.EqualFunc(x.placesOf(row), values, func(p place, v IndexValue) bool { return p.value == v }) {
		return
	}
	for _, p := range x.placesOf(row) {
		x.vacate(p)
	}
	x.places = append(x.places, make([][]place, max(row+1-len(x.places), 0))...)
	x.places[row] = make([]place, len(values))
	for i, value := range values {
		b := x.bucket(value)
		x.places[row][i], b.rows = place{b, len(b.rows)}, append(b.rows, uint32(row))
	}
}

func (x *index) bucket(value IndexValue) *bucket {
	b := x.buckets[value]
	if b == nil {
		if x.buckets == nil {
			x.buckets = map[IndexValue]*bucket{}
		}
		value.Value = strings.Clone(value.Value) // It may be part of a long string.
		b = &bucket{value: value}
		x.buckets[value] = b
	}
	return b
}

// vacate fills a place with the last row of its bucket.
func (x *index) vacate(p place) {
	last := len(p.rows) - 1
	if last == 0 {
		delete(x.buckets, p.value)
		return
	}
	moved := x.places[p.rows[last]]
	i, _ := slices.BinarySearchFunc(moved, p.value, func(q place, v IndexValue) int { return q.value.compare(v) })
	moved[i].at, p.rows[p.at] = p.at, p.rows[last]
	if p.rows = p.rows[:last]; last < cap(p.rows)/4 {
		p.rows = slices.Clone(p.rows)
	}
}

// delete removes a row, whose number the last row takes.
func (x *index) delete(row, last int) {
	if x.set(row, nil); last < len(x.places) {
		for _, p := range x.places[last] {
			p.rows[p.at] = uint32(row)
		}
		x.places[row], x.places[last] = x.places[last], nil
		x.places = x.places[:last]
	}
}
