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
		entry := func(t *rapid.T) Entry {
			body := bytes.Repeat(letter(t), size)
			return Entry{Body: body, Digest: uint32(max(body[0], 'b') - 'b')} // Two of the four have none.
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) { some(t).Put(letter(t), entry(t)) },
			"clone": func(t *rapid.T) {
				l, e := some(t), entry(t)
				e.Body = l.CloneBody(e.Body, e.Digest)
				l.Put(letter(t), e)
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

func TestBodiesWithOneDigestStayApart(t *testing.T) {
	var shared Bodies
	l, bodies := shared.NewLedger(), [][]byte{[]byte("one"), []byte("two")}
	for _, body := range bodies {
		l.Put(body, Entry{Digest: 1, Body: l.CloneBody(body, 1)})
	}
	for _, body := range bodies {
		if e, _ := l.Get(body); !bytes.Equal(e.Body, body) {
			t.Errorf("got %q, want %q", e.Body, body)
		}
		l.Delete(body)
	}
	if shared.Size() != 0 {
		t.Errorf("%d bytes are left", shared.Size())
	}
}
