package ledger

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestEqualBodiesAreKeptOnceUntilTheLastLedgerDropsThem(t *testing.T) {
	const size = 1 << 10
	rapid.Check(t, func(t *rapid.T) {
		var shared Bodies
		ledgers := []*Ledger{shared.NewLedger(), shared.NewLedger()}
		some := func(t *rapid.T) *Ledger { return rapid.SampledFrom(ledgers).Draw(t, "ledger") }
		letter := func(t *rapid.T) []byte { return []byte{rapid.ByteRange('a', 'd').Draw(t, "letter")} }
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) { some(t).Put(letter(t), Entry{Body: bytes.Repeat(letter(t), size)}) },
			"clone": func(t *rapid.T) {
				l := some(t)
				l.Put(letter(t), Entry{Body: l.CloneBody(bytes.Repeat(letter(t), size))})
			},
			"empty":  func(t *rapid.T) { some(t).Put(letter(t), Entry{}) },
			"delete": func(t *rapid.T) { some(t).Delete(letter(t)) },
			"drop":   func(t *rapid.T) { some(t).DropBodies() },
			"clear":  func(t *rapid.T) { some(t).Clear() },
			"": func(t *rapid.T) {
				contents, copies := map[byte]bool{}, map[*byte]bool{}
				for _, l := range ledgers {
					for _, key := range l.Keys() {
						if e, _ := l.Get(key); e.Body != nil {
							contents[e.Body[0]], copies[&e.Body[0]] = true, true
						}
					}
				}
				if len(copies) != len(contents) || shared.Size() != int64(len(contents))*(size+bodyCost) {
					t.Fatalf("%d bodies have %d copies and %d bytes", len(contents), len(copies), shared.Size())
				}
			},
		})
	})
}
