package ledger

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"slices"
)

// table is a hash table without pointers. A map[string]Entry would take twice
// the memory, and the garbage collector would walk all of it in every cycle.
type table struct {
	rows   []row    // dense, in no order
	slots  []uint32 // open addressing: 1 + the index of a row, or 0
	keys   []byte   // each after its length; only ever appended to, or replaced
	unused int      // bytes of keys that belong to deleted rows

	bodies    [][]byte // beside rows, once there is a body
	bodyBytes int64
	shared    *Bodies        // or nil
	odd       map[string]odd // by key: what does not fit a row
	index     index
}

// rowCost is about what a row takes with its slot and room to grow.
const rowCost = 96

// row is 48 bytes.
type row struct {
	uid         [16]byte
	version     uint64
	filterState uint64
	digest      uint32
	hash        uint32
	keyAt       [6]byte // a number of 48 bits, little-endian
	visited     bool
	odd         bool
}

type odd struct{ uid, version string }

var seed = maphash.MakeSeed()

func hash(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }

func (t *table) key(r *row) []byte {
	at := uint64(binary.LittleEndian.Uint32(r.keyAt[:])) | uint64(binary.LittleEndian.Uint16(r.keyAt[4:]))<<32
	length, n := binary.Uvarint(t.keys[at:])
	return slices.Clip(t.keys[at+uint64(n):][:length])
}

// appendKey appends the row's key to keys, and notes where it is.
func (r *row) appendKey(keys, key []byte) []byte {
	at := uint64(len(keys))
	binary.LittleEndian.PutUint32(r.keyAt[:], uint32(at))
	binary.LittleEndian.PutUint16(r.keyAt[4:], uint16(at>>32))
	return append(binary.AppendUvarint(keys, uint64(len(key))), key...)
}

func (t *table) mask() uint32 { return uint32(len(t.slots) - 1) }

// slot returns where key is, or the free slot where it belongs.
func (t *table) slot(key []byte, h uint32) uint32 {
	s := h & t.mask()
	for ; t.slots[s] != 0; s = (s + 1) & t.mask() {
		if r := &t.rows[t.slots[s]-1]; r.hash == h && bytes.Equal(t.key(r), key) {
			break
		}
	}
	return s
}

func (t *table) find(key []byte) (index int, ok bool) {
	if len(t.rows) == 0 {
		return 0, false
	}
	n := t.slots[t.slot(key, hash(key))]
	return int(n) - 1, n != 0
}

func (t *table) entry(i int) Entry {
	r := &t.rows[i]
	e := Entry{UID: UID{packed: r.uid}, Version: Version{number: r.version}, Digest: r.digest, FilterState: r.filterState}
	if r.odd {
		o := t.odd[string(t.key(r))]
		e.UID.text, e.Version.text = o.uid, o.version
	}
	if t.bodies != nil {
		e.Body = t.bodies[i]
	}
	return e
}

func (t *table) put(key []byte, e Entry) (index int) {
	i, ok := t.find(key)
	if !ok {
		i = t.insert(key)
	}
	if e.Body != nil && t.bodies == nil {
		t.bodies = make([][]byte, len(t.rows))
	}
	if t.bodies != nil {
		t.setBody(i, e.Body, e.Digest)
	}
	r := &t.rows[i]
	if r.odd {
		delete(t.odd, string(key))
	}
	r.uid, r.version, r.digest, r.filterState = e.UID.packed, e.Version.number, e.Digest, e.FilterState
	if r.odd = e.UID.text != "" || e.Version.text != ""; r.odd {
		if t.odd == nil {
			t.odd = map[string]odd{}
		}
		t.odd[string(key)] = odd{e.UID.text, e.Version.text}
	}
	return i
}

// setBody needs the row still to have the digest of its old body.
func (t *table) setBody(i int, body []byte, digest uint32) {
	t.shared.remove(t.bodies[i], t.rows[i].digest)
	body = t.shared.add(body, digest)
	t.bodyBytes += int64(cap(body) - cap(t.bodies[i]))
	t.bodies[i] = body
}

func (t *table) dropBodies() {
	for i, body := range t.bodies {
		t.shared.remove(body, t.rows[i].digest)
	}
	t.bodies, t.bodyBytes = nil, 0
}

func (t *table) insert(key []byte) (index int) {
	if 4*len(t.rows) >= 3*len(t.slots) {
		t.reindex()
	}
	h := hash(key)
	t.slots[t.slot(key, h)] = uint32(len(t.rows) + 1)
	r := row{hash: h}
	t.keys = r.appendKey(t.keys, key)
	t.rows = append(t.rows, r)
	if t.bodies != nil {
		t.bodies = append(t.bodies, nil)
	}
	return len(t.rows) - 1
}

func (t *table) delete(key []byte) {
	i, ok := t.find(key)
	if !ok {
		return
	}
	t.freeSlot(t.slot(key, t.rows[i].hash))
	delete(t.odd, string(key))
	t.unused += 1 + len(key) // A long key's length takes a little more.
	if t.bodies != nil {
		t.setBody(i, nil, 0)
	}

	// The last row fills the hole.
	last := len(t.rows) - 1
	if moved := &t.rows[last]; i != last {
		t.slots[t.slot(t.key(moved), moved.hash)] = uint32(i + 1)
		t.rows[i] = *moved
	}
	t.rows = t.rows[:last]
	t.index.delete(i, last)
	if t.bodies != nil {
		t.bodies[i], t.bodies[last] = t.bodies[last], nil
		t.bodies = t.bodies[:last]
	}
	if t.unused > 1<<10 && t.unused > len(t.keys)/4 {
		t.compact()
	}
}

// freeSlot frees a slot, and moves back each later one that could no longer be
// reached from its first slot.
func (t *table) freeSlot(hole uint32) {
	for s := (hole + 1) & t.mask(); t.slots[s] != 0; s = (s + 1) & t.mask() {
		home := t.rows[t.slots[s]-1].hash
		if (s-home)&t.mask() >= (s-hole)&t.mask() {
			t.slots[hole], hole = t.slots[s], s
		}
	}
	t.slots[hole] = 0
}

// reindex sizes the slots so that at most half are in use.
func (t *table) reindex() {
	t.slots = make([]uint32, max(8, 1<<bits.Len(uint(2*len(t.rows)))))
	for i := range t.rows {
		s := t.rows[i].hash & t.mask()
		for t.slots[s] != 0 {
			s = (s + 1) & t.mask()
		}
		t.slots[s] = uint32(i + 1)
	}
}

// compact gives back the memory of deleted rows.
func (t *table) compact() {
	keys := make([]byte, 0, len(t.keys)-t.unused)
	for i := range t.rows {
		r := &t.rows[i]
		keys = r.appendKey(keys, t.key(r))
	}
	t.keys, t.unused = keys, 0
	if len(t.rows) < cap(t.rows)/2 {
		t.rows, t.bodies, t.index.places = slices.Clone(t.rows), slices.Clone(t.bodies), slices.Clone(t.index.places)
		t.reindex()
	}
}
