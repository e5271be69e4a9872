package ledger

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// AppendBinary appends the entry's saved form: the digest and the filter state as
// little-endian 32- and 64-bit numbers, the UID and the version as text with a
// varint length, and then the body, if there is one.
func (e Entry) AppendBinary(b []byte) ([]byte, error) {
	b = binary.LittleEndian.AppendUint32(b, e.Digest)
	b = binary.LittleEndian.AppendUint64(b, e.FilterState)
	var scratch [36]byte
	b = protowire.AppendBytes(b, e.UID.Append(scratch[:0]))
	b = protowire.AppendBytes(b, e.Version.append(scratch[:0]))
	return append(b, e.Body...), nil
}

var errShort = errors.New("the record is cut short")

// UnmarshalBinary is the reverse of [Entry.AppendBinary]. Body points into b.
func (e *Entry) UnmarshalBinary(b []byte) error {
	if len(b) < 12 {
		return errShort
	}
	uid, n := protowire.ConsumeBytes(b[12:])
	version, m := protowire.ConsumeBytes(b[12+max(n, 0):])
	if n < 0 || m < 0 {
		return errShort
	}
	*e = Entry{
		UID:         ParseUID(uid),
		Version:     ParseVersion(version),
		Digest:      binary.LittleEndian.Uint32(b),
		FilterState: binary.LittleEndian.Uint64(b[4:]),
	}
	if body := b[12+n+m:]; len(body) > 0 {
		e.Body = body
	}
	return nil
}
