package ledger

import (
	"encoding/binary"
	"errors"
)

// AppendBinary appends the entry's saved form: the digest and the filter state as
// little-endian 32- and 64-bit numbers, the UID and the version as text with a
// varint length, and then the body, if there is one.
func (e Entry) AppendBinary(b []byte) ([]byte, error) {
	b = binary.LittleEndian.AppendUint32(b, e.Digest)
	b = binary.LittleEndian.AppendUint64(b, e.FilterState)
	var scratch [36]byte
	b = appendText(b, e.UID.Append(scratch[:0]))
	b = appendText(b, e.Version.String())
	return append(b, e.Body...), nil
}

var errShort = errors.New("the record is cut short")

// UnmarshalBinary is the reverse of [Entry.AppendBinary]. Body points into b.
func (e *Entry) UnmarshalBinary(b []byte) error {
	if len(b) < 12 {
		return errShort
	}
	uid, rest, uidOK := cutText(b[12:])
	version, body, versionOK := cutText(rest)
	if !uidOK || !versionOK {
		return errShort
	}
	*e = Entry{
		UID:         ParseUID(uid),
		Version:     ParseVersion(version),
		Digest:      binary.LittleEndian.Uint32(b),
		FilterState: binary.LittleEndian.Uint64(b[4:]),
	}
	if len(body) > 0 {
		e.Body = body
	}
	return nil
}

func appendText[S string | []byte](b []byte, text S) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func cutText(b []byte) (text, rest []byte, ok bool) {
	length, n := binary.Uvarint(b)
	if n <= 0 || length > uint64(len(b)-n) {
		return nil, nil, false
	}
	return b[n : n+int(length)], b[n+int(length):], true
}
