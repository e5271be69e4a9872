package ledger

import "encoding/hex"

// UID is an object's uid. The usual kind, a UUID in lower case, is held in 16
// bytes.
type UID struct {
	packed [16]byte
	text   string
}

// uuidGroups are the lengths, in bytes, of the parts between the dashes.
var uuidGroups = [...]int{4, 2, 2, 2, 6}

// ParseUID allocates nothing for a UUID.
func ParseUID(s []byte) UID {
	if packed, ok := pack(s); ok && packed != [16]byte{} {
		return UID{packed: packed}
	}
	return UID{text: string(s)}
}

func pack(s []byte) (packed [16]byte, ok bool) {
	if len(s) != 36 || s[8] != '-' || s[13] != '-' || s[18] != '-' || s[23] != '-' {
		return packed, false
	}
	for i, at := range [16]int{0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34} {
		high, low := nibbles[s[at]], nibbles[s[at+1]]
		if high == 0 || low == 0 {
			return packed, false
		}
		packed[i] = (high-1)<<4 | (low - 1)
	}
	return packed, true
}

// nibbles holds one more than each digit's value. Unlike encoding/hex it refuses
// upper case, which Append could not give back.
var nibbles = func() (table [256]byte) {
	for i, c := range "0123456789abcdef" {
		table[c] = byte(i + 1)
	}
	return table
}()

// Append appends the uid as the server wrote it.
func (u UID) Append(b []byte) []byte {
	if u.packed == [16]byte{} {
		return append(b, u.text...)
	}
	rest := u.packed[:]
	for i, n := range uuidGroups {
		if i > 0 {
			b = append(b, '-')
		}
		b, rest = hex.AppendEncode(b, rest[:n]), rest[n:]
	}
	return b
}
