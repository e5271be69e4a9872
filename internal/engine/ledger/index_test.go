package ledger

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAnIndexFindsExactlyTheEntriesWithAValue(t *testing.T) {
	var all []IndexValue
	for _, index := range []string{"node", "image"} {
		all = append(all, IndexValue{index, ""}, IndexValue{index, "a"}, IndexValue{index, "b"})
	}
	rapid.Check(t, func(t *rapid.T) {
		var l Ledger
		model := map[string][]IndexValue{}
		each := func(t *rapid.T, do func(key string)) {
			from := rapid.IntRange(0, 60).Draw(t, "from")
			for i := range rapid.IntRange(1, 30).Draw(t, "count") {
				do(fmt.Sprintf("shop/%040d", from+i))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"index": func(t *rapid.T) {
				values := rapid.SliceOfN(rapid.SampledFrom(all), 0, 4).Draw(t, "values")
				each(t, func(key string) {
					l.PutIndexed([]byte(key), Entry{Body: []byte(key)}, slices.Clone(values))
					model[key] = values
				})
			},
			"put":    func(t *rapid.T) { each(t, func(key string) { l.Put([]byte(key), Entry{Body: []byte(key)}) }) },
			"delete": func(t *rapid.T) { each(t, func(key string) { l.Delete([]byte(key)); delete(model, key) }) },
			"": func(t *rapid.T) {
				used := 0
				for _, value := range all {
					want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(key string) bool { return !slices.Contains(model[key], value) })
					got := Snapshot([]*Ledger{&l}, &value)[0]
					if !slices.EqualFunc(got, want, func(o Object, key string) bool { return string(o.Key) == key && string(o.Body) == key }) {
						t.Fatalf("%v finds %q, want %q", value, got, want)
					}
					used += min(len(want), 1)
				}
				if len(l.table.index.buckets) != used {
					t.Fatalf("%d values are remembered, and %d are in use", len(l.table.index.buckets), used)
				}
			},
		})
	})
}
