package nats

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"strings"
	"testing"
)

// FuzzRecord supplies the checksum, which no mutation would get past.
func FuzzRecord(f *testing.F) {
	whole := record{kind: change, parts: 1, body: appendEdits(nil, map[string][]byte{"a": []byte("1")}, []string{"b"})}.encode()
	f.Add(whole[:len(whole)-checksumSize], uint(9))
	f.Add([]byte{layout + 1}, uint(0))
	f.Fuzz(func(t *testing.T, content []byte, bit uint) {
		message := binary.BigEndian.AppendUint32(bytes.Clone(content), crc32.ChecksumIEEE(content))
		if r, err := decode(message); err == nil && !bytes.Equal(r.encode(), message) {
			t.Fatalf("%x was read as %+v", message, r)
		}
		if err := new(logReader).take(message); err != nil && !errors.Is(err, ErrUnusableState) {
			t.Fatalf("an error of no known class: %v", err)
		}
		message[bit/8%uint(len(message))] ^= 1 << (bit % 8)
		if _, err := decode(message); !errors.Is(err, ErrUnusableState) {
			t.Fatalf("with a flipped bit: %v", err)
		}
	})
}

// FuzzCommit compares a logReader with a plain map. A word with = is put, any other is
// deleted, and a semicolon ends a commit.
func FuzzCommit(f *testing.F) {
	f.Add("a=1 b= =2;a c=3;b="+strings.Repeat("x", 200), uint8(3))
	f.Fuzz(func(t *testing.T, script string, partSize uint8) {
		var r logReader
		want, size := map[string][]byte{}, int(partSize)+1
		for commit := range strings.SplitSeq(script, ";") {
			puts, deletes := map[string][]byte{}, []string{}
			for word := range strings.SplitSeq(commit, " ") {
				if key, value, ok := strings.Cut(word, "="); ok {
					puts[key] = []byte(value)
				} else {
					deletes = append(deletes, key)
				}
			}
			maps.Copy(want, puts)
			for _, key := range deletes {
				delete(want, key)
			}
			edits := appendEdits(nil, puts, deletes)
			parts := (len(edits) + size - 1) / size
			for i := range parts {
				part := record{kind: change, part: uint32(i), parts: uint32(parts), body: edits[i*size : min((i+1)*size, len(edits))]}
				if err := r.take(part.encode()); err != nil {
					t.Fatal(err)
				}
			}
		}
		if !maps.EqualFunc(r.table.values, want, bytes.Equal) || r.gap != nil {
			t.Fatalf("got %q and %v, want %q", r.table.values, r.gap, want)
		}
	})
}
