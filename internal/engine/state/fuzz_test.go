package state

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

type records map[string][]byte

func (r records) Scan(_ context.Context, prefix string, fn func(string, []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(r)) {
		if strings.HasPrefix(key, prefix) {
			if err := fn(key, r[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

// FuzzLoad lets Load be stricter than apimachinery, as about a name that comes
// twice: it wrote these records itself. What it takes must mean the same to both,
// and must survive being saved again.
func FuzzLoad(f *testing.F) {
	const header = `{"format":1,"server":"https://a"}`
	f.Add([]byte(header), "stream/deployments.apps/shop", []byte(`{"version":"v1","settings":{"form":"json","labels":"a=b"},"checkpoint":{"position":"7","epoch":1},"later":1}`))
	f.Add([]byte(header), "object/pods/shop/a", []byte("123456789012\x01u\x017{}"))
	f.Add([]byte(`{"format":2}`), "awaited/x", []byte{})
	f.Fuzz(func(t *testing.T, header []byte, key string, value []byte) {
		store := records{key: value}
		store[metaKey] = header
		loaded, err := Load(t.Context(), store)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "the saved state ") {
				t.Fatalf("an error that does not say what to do: %v", err)
			}
			return
		}
		var m meta
		if err := kjson.Unmarshal(header, &m); err != nil || m != (meta{Format, loaded.Server()}) || m.Server == "" {
			t.Fatalf("the server is %q, and apimachinery reads %+v, %v", loaded.Server(), m, err)
		}
		if got, want := len(loaded.Streams()) == 1, strings.HasPrefix(key, streamPrefix); got != want {
			t.Fatalf("%q gave the streams %v", key, loaded.Streams())
		}
		for id, got := range loaded.Streams() {
			var want Stream
			if err := kjson.Unmarshal(value, &want); err != nil || !sameStream(got, want) {
				t.Fatalf("got %+v, and apimachinery reads %+v, %v", got, want, err)
			}
			loaded.journal.putStream(id, got)
			saved, _ := loaded.Take()
			saved[metaKey] = header
			if again, err := Load(t.Context(), records(saved)); err != nil || !maps.EqualFunc(again.Streams(), loaded.Streams(), sameStream) {
				t.Fatalf("saved again as %q: %v", saved, err)
			}
		}
	})
}

func sameStream(a, b Stream) bool {
	a.AsOf, b.AsOf = a.AsOf.UTC(), b.AsOf.UTC()
	return a == b
}
