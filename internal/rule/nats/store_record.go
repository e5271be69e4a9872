package nats

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// layout is the first byte of every message. docs/reference/state-format.md describes the rest.
const layout = 1

type kind byte

const (
	claim    kind = 'C' // a writer has taken over
	change   kind = 'D' // edits of the state before it
	snapshot kind = 'S' // edits of an empty state
)

type writerID [16]byte

// A record is one message: a claim, or one part of a commit.
type record struct {
	kind        kind
	writer      writerID
	part, parts uint32
	body        []byte
}

const (
	headerSize   = 26
	checksumSize = 4
)

func (r record) encode() []byte {
	b := append(make([]byte, 0, headerSize+len(r.body)+checksumSize), layout, byte(r.kind))
	b = append(b, r.writer[:]...)
	b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, r.part), r.parts)
	b = append(b, r.body...)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func decode(b []byte) (record, error) {
	end := len(b) - checksumSize
	switch {
	case end < 1 || crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]):
		return record{}, damaged(errors.New("a message has the wrong checksum"))
	case b[0] > layout:
		return record{}, fmt.Errorf("%w: it has layout %d, and this release reads up to %d; upgrade steadywatch, or use another bucket", ErrUnusableState, b[0], layout)
	case b[0] != layout || end < headerSize || kind(b[1]) != claim && kind(b[1]) != change && kind(b[1]) != snapshot:
		return record{}, damaged(errors.New("a message has an unknown header"))
	}
	return record{
		kind: kind(b[1]), writer: writerID(b[2:18]),
		part: binary.BigEndian.Uint32(b[18:]), parts: binary.BigEndian.Uint32(b[22:]), body: b[headerSize:end],
	}, nil
}

var errDamaged = fmt.Errorf("%w: it is damaged", ErrUnusableState)

func damaged(cause error) error {
	return fmt.Errorf("%w (%w); restore the stream from a backup, or delete it to start with no state", errDamaged, cause)
}
