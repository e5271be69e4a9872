package ledger

import (
	"bytes"
	"sync"
)

// bodyCost is about what [Bodies] needs for each body, beside its bytes.
const bodyCost = 64

// Bodies keeps one copy of each body for many ledgers. The zero value is empty, and it is safe for
// concurrent use.
type Bodies struct {
	mu   sync.Mutex
	byID map[bodyID]sharedBody
	size int64
}

// Equal bodies have equal IDs, and others rarely do.
type bodyID struct{ digest, length uint32 }

type sharedBody struct {
	bytes   []byte
	entries int // that have it
}

// NewLedger returns an empty ledger whose bodies are in b until it drops them.
func (b *Bodies) NewLedger() *Ledger { return &Ledger{table: table{shared: b}} }

// Size returns about how many bytes the bodies take.
func (b *Bodies) Size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size
}

// idOf hashes a body only if it has no digest, as in a Table.
func idOf(body []byte, digest uint32) bodyID {
	if digest == 0 {
		digest = hash(body)
	}
	return bodyID{digest, uint32(len(body))}
}

// clone makes no copy of a body that is kept already. b may be nil, here and in add and remove.
func (b *Bodies) clone(body []byte, digest uint32) []byte {
	if b != nil {
		id := idOf(body, digest)
		b.mu.Lock()
		s := b.byID[id]
		b.mu.Unlock()
		if s.entries > 0 && bytes.Equal(s.bytes, body) {
			return s.bytes
		}
	}
	return bytes.Clone(body)
}

// add returns the copy that an entry must keep.
func (b *Bodies) add(body []byte, digest uint32) []byte {
	if b == nil || len(body) == 0 {
		return body
	}
	id := idOf(body, digest)
	b.mu.Lock()
	defer b.mu.Unlock()
	switch s := b.byID[id]; {
	case s.entries == 0:
		if b.byID == nil {
			b.byID = map[bodyID]sharedBody{}
		}
		b.byID[id] = sharedBody{body, 1}
	case bytes.Equal(s.bytes, body):
		b.byID[id] = sharedBody{s.bytes, s.entries + 1}
		return s.bytes
	default: // Another body has the same ID, so this one is not shared.
		body = bytes.Clone(body)
	}
	b.size += int64(cap(body)) + bodyCost
	return body
}

// remove takes a result of add, and the same digest.
func (b *Bodies) remove(body []byte, digest uint32) {
	if b == nil || len(body) == 0 {
		return
	}
	id := idOf(body, digest)
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.byID[id]; s.entries > 0 && &s.bytes[0] == &body[0] {
		if s.entries--; s.entries > 0 {
			b.byID[id] = s
			return
		}
		if delete(b.byID, id); len(b.byID) == 0 {
			b.byID = nil // A map never shrinks.
		}
	}
	b.size -= int64(cap(body)) + bodyCost
}
