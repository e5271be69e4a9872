package ledger

import (
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var (
	uids     = rapid.OneOf(rapid.StringMatching(`[0-9a-fA]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`), rapid.Just("00000000-0000-0000-0000-000000000000"), rapid.String())
	versions = rapid.OneOf(rapid.StringMatching(`[0-9]{1,21}`), rapid.String())
	entries  = rapid.Custom(func(t *rapid.T) Entry {
		e := Entry{
			UID: ParseUID([]byte(uids.Draw(t, "uid"))), Version: ParseVersion(versions.Draw(t, "version")),
			Digest: rapid.Uint32().Draw(t, "digest"), FilterState: rapid.Uint64().Draw(t, "filterState"),
		}
		if rapid.Bool().Draw(t, "kept") {
			e.Body = rapid.SliceOfN(rapid.Byte(), 1, 5).Draw(t, "body")
		}
		return e
	})
)

func TestLedgerBehavesAsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l Ledger
		model, visited := map[string]Entry{}, map[string]bool{}
		// Runs of long keys, so that the table grows, wraps around and is compacted.
		each := func(t *rapid.T, do func(key string)) {
			from := rapid.IntRange(0, 200).Draw(t, "from")
			for i := range rapid.IntRange(1, 80).Draw(t, "count") {
				do(fmt.Sprintf("shop/%040d", from+i))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				e := entries.Draw(t, "entry")
				each(t, func(key string) { e.FilterState++; l.Put([]byte(key), e); model[key] = e })
			},
			"delete": func(t *rapid.T) {
				each(t, func(key string) { l.Delete([]byte(key)); delete(model, key); delete(visited, key) })
			},
			"visit": func(t *rapid.T) {
				each(t, func(key string) { _, visited[key] = l.Visit([]byte(key)) })
			},
			"begin": func(*rapid.T) { l.BeginPass(); clear(visited) },
			"": func(t *rapid.T) {
				var unvisited [][]byte
				for _, key := range slices.Sorted(maps.Keys(model)) {
					if got, ok := l.Get([]byte(key)); !ok || !reflect.DeepEqual(got, model[key]) {
						t.Fatalf("%s is %+v, want %+v", key, got, model[key])
					}
					if !visited[key] {
						unvisited = append(unvisited, []byte(key))
					}
				}
				if l.Len() != len(model) || !reflect.DeepEqual(l.Unvisited(), unvisited) {
					t.Fatalf("%d entries, want %d; unvisited %q, want %q", l.Len(), len(model), l.Unvisited(), unvisited)
				}
			},
		})
	})
}

func TestIdentitiesKeepTheirText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		uid, version := uids.Draw(t, "uid"), versions.Draw(t, "version")
		if got := string(ParseUID([]byte(uid)).Append(nil)); got != uid {
			t.Fatalf("uid %q came back as %q", uid, got)
		}
		if got := ParseVersion(version).String(); got != version {
			t.Fatalf("version %q came back as %q", version, got)
		}
	})
}

func TestRecordsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := entries.Draw(t, "entry")
		record, _ := want.AppendBinary(nil)
		var got Entry
		if err := got.UnmarshalBinary(record); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v, want %+v", got, err, want)
		}
		if cut := rapid.IntRange(0, len(record)-len(want.Body)-1).Draw(t, "cut"); got.UnmarshalBinary(record[:cut]) == nil {
			t.Fatalf("a record cut after %d bytes was accepted", cut)
		}
	})
}

func heap() int {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestAnObjectCostsAtMost120BytesThroughChurn(t *testing.T) {
	key := func(i int) []byte { return fmt.Appendf(nil, "shop/orders-6d8f7c9b54-%07d", i) }
	e := Entry{UID: ParseUID([]byte("b81e4d07-2c93-4a6f-8e15-7f0d3c5a9e62")), Version: ParseVersion("48213907")}
	for _, n := range []int{10_000, 50_000, 100_000} {
		before := heap()
		l := new(Ledger)
		for i := range 3 * n {
			l.Put(key(i), e)
			l.Delete(key(i - n))
			if (i+1)%(n/2) == 0 {
				if each := (heap() - before) / l.Len(); each > 120 {
					t.Errorf("%d bytes for each of %d objects, after %d puts", each, l.Len(), i+1)
				}
			}
		}
		for i := range 3 * n {
			l.Delete(key(i))
		}
		if left := heap() - before; left > 64<<10 {
			t.Errorf("%d bytes are left of %d objects", left, n)
		}
		runtime.KeepAlive(l)
	}
}
