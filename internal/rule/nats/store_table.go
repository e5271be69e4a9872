package nats

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// A table is the state in memory. A value is never changed in place.
type table struct {
	values map[string][]byte
	size   int // about that of a snapshot
}

const entryOverhead = 4

// appendEdits encodes each key after its length, doubled. If one is added to
// that, a value follows, after its own length.
func appendEdits(b []byte, puts map[string][]byte, deletes []string) []byte {
	for key, value := range puts {
		b = append(binary.AppendUvarint(b, uint64(len(key))<<1|1), key...)
		b = append(binary.AppendUvarint(b, uint64(len(value))), value...)
	}
	for _, key := range deletes {
		b = append(binary.AppendUvarint(b, uint64(len(key))<<1), key...)
	}
	return b
}

var errTruncated = errors.New("a commit is cut short")

func (t *table) apply(edits []byte) error {
	if t.values == nil {
		t.values = map[string][]byte{}
	}
	for len(edits) > 0 {
		tag, n := binary.Uvarint(edits)
		if n <= 0 || tag>>1 > uint64(len(edits)-n) {
			return errTruncated
		}
		key := string(edits[n:][:tag>>1])
		edits = edits[n+len(key):]
		if old, ok := t.values[key]; ok {
			t.size -= len(key) + len(old) + entryOverhead
			delete(t.values, key)
		}
		if tag&1 == 0 {
			continue
		}
		length, n := binary.Uvarint(edits)
		if n <= 0 || length > uint64(len(edits)-n) {
			return errTruncated
		}
		t.values[key], edits = bytes.Clone(edits[n:][:length]), edits[n:][length:]
		t.size += len(key) + int(length) + entryOverhead
	}
	return nil
}
