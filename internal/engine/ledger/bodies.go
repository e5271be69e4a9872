package ledger

import (
	"bytes"
	"hash/maphash"
	"sync"
)

// bodyCost is about what [Bodies] needs for each body, beside its bytes.
const bodyCost = 64

// Bodies keeps one copy of each body for many ledgers. The zero value is empty, and it is safe for
// concurrent use.
type Bodies struct {
	mu     sync.Mutex
	byHash map[uint64]*sharedBody
	size   int64
}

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

// clone makes no copy of a body that is kept already. b may be nil, here and in add and remove.
func (b *Bodies) clone(body []byte) []byte {
	if b != nil {
		sum := maphash.Bytes(seed, body)
		b.mu.Lock()
		s := b.byHash[sum]
		b.mu.Unlock()
		if s != nil && bytes.Equal(s.bytes, body) {
			return s.bytes
		}
	}
	return bytes.Clone(body)
}

// add returns the copy that an entry must keep.
func (b *Bodies) add(body []byte) []byte {
	if b == nil || len(body) == 0 {
		return body
	}
	sum := maphash.Bytes(seed, body)
	b.mu.Lock()
	defer b.mu.Unlock()
	switch s := b.byHash[sum]; {
	case s == nil:
		if b.byHash == nil {
			b.byHash = map[uint64]*sharedBody{}
		}
		b.byHash[sum] = &sharedBody{body, 1}
	case bytes.Equal(s.bytes, body):
		s.entries++
		return s.bytes
	default: // Another body has the same hash, so this one is not shared.
		body = bytes.Clone(body)
	}
	b.size += int64(cap(body)) + bodyCost
	return body
}

// remove takes a result of add.
func (b *Bodies) remove(body []byte) {
	if b == nil || len(body) == 0 {
		return
	}
	sum := maphash.Bytes(seed, body)
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.byHash[sum]; s != nil && &s.bytes[0] == &body[0] {
		if s.entries--; s.entries > 0 {
			return
		}
		if delete(b.byHash, sum); len(b.byHash) == 0 {
			b.byHash = nil // A map never shrinks.
		}
	}
	b.size -= int64(cap(body)) + bodyCost
}
