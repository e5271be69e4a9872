// Package ledger remembers what a stream has delivered: for each object its key,
// UID and version. That is enough to drop a repeat, and to turn a list into a
// difference.
package ledger

import (
	"bytes"
	"hash/maphash"
	"slices"
	"sync"
)

// Entry is what is known of one object.
type Entry struct {
	UID     UID
	Version Version

	// Digest is a checksum of the body. After a rollback the server uses its
	// version numbers again, for other content.
	Digest uint32

	// FilterState belongs to the consumer: the state of When or OnChange.
	FilterState uint64

	// Body is nil unless bodies are kept. It is never changed in place.
	Body []byte
}

// Ledger maps keys to entries. The zero value is empty, and it is safe for
// concurrent use.
type Ledger struct {
	mu    sync.RWMutex
	table table
}

// Len returns the number of objects.
func (l *Ledger) Len() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(l.table.rows)
}

// Size returns about how many bytes the ledger holds for its entries, and for their bodies.
func (l *Ledger) Size() (entries, bodies int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return int64(len(l.table.rows))*rowCost + int64(len(l.table.keys)), l.table.bodyBytes
}

// CloneBody returns a body for [Ledger.Put] that nobody will change. digest is that of its entry.
func (l *Ledger) CloneBody(body []byte, digest uint32) []byte {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.table.shared.clone(body, digest)
}

// DropBodies forgets all bodies.
func (l *Ledger) DropBodies() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.table.dropBodies()
}

// Clear forgets everything.
func (l *Ledger) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.table.dropBodies()
	l.table = table{shared: l.table.shared}
}

// Fingerprint is equal for ledgers that hold the same objects at the same
// versions. It holds only within one process.
func (l *Ledger) Fingerprint() (sum uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for i := range l.table.rows {
		e := l.table.entry(i)
		sum += maphash.Comparable(seed, struct {
			UID
			Version
		}{e.UID, e.Version})
	}
	return sum
}

// Get returns the entry for a key.
func (l *Ledger) Get(key []byte) (Entry, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if i, ok := l.table.find(key); ok {
		return l.table.entry(i), true
	}
	return Entry{}, false
}

// Put adds or replaces an entry, whose index values stay. It keeps e.Body, but not key.
func (l *Ledger) Put(key []byte, e Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.table.put(key, e)
}

// PutIndexed is [Ledger.Put] that also replaces the index values, in one step. It may reorder them.
func (l *Ledger) PutIndexed(key []byte, e Entry, values []IndexValue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.table.index.set(l.table.put(key, e), values)
}

// Delete removes an entry, if it is there.
func (l *Ledger) Delete(key []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.table.delete(key)
}

// BeginPass starts a comparison with a list: no entry has been visited.
func (l *Ledger) BeginPass() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.table.rows {
		l.table.rows[i].visited = false
	}
}

// Visit is Get, and notes that the list has the key.
func (l *Ledger) Visit(key []byte) (Entry, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, ok := l.table.find(key)
	if !ok {
		return Entry{}, false
	}
	l.table.rows[i].visited = true
	return l.table.entry(i), true
}

// Unvisited returns, in order, the keys that this pass has not visited. The
// caller must not change them.
func (l *Ledger) Unvisited() [][]byte {
	return l.keys(func(r *row) bool { return !r.visited })
}

// Keys returns all keys in order. The caller must not change them.
func (l *Ledger) Keys() [][]byte {
	return l.keys(func(*row) bool { return true })
}

func (l *Ledger) keys(want func(*row) bool) [][]byte {
	var keys [][]byte
	l.mu.RLock()
	for i := range l.table.rows {
		if r := &l.table.rows[i]; want(r) {
			keys = append(keys, l.table.key(r))
		}
	}
	l.mu.RUnlock()
	slices.SortFunc(keys, bytes.Compare)
	return keys
}
