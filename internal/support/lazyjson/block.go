package lazyjson

import "encoding/binary"

// A block is a piece of text. In a set of its bytes, each has one bit, the first the lowest.
type block = [64]byte

// classifyPortably returns the sets of the quotes, the backslashes, and the two kinds of bracket.
func classifyPortably(b *block) (quotes, backslashes, opening, closing uint64) {
	for i := 0; i < len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i:])
		quotes |= equalTo(w, '"') << i
		backslashes |= equalTo(w, '\\') << i
		w |= ones * ('{' - '[')
		opening |= equalTo(w, '{') << i
		closing |= equalTo(w, '}') << i
	}
	return quotes, backslashes, opening, closing
}

// ones has the lowest bit of each byte of a word.
const ones = 0x0101010101010101

// equalTo returns a bit for each byte of a word that is c.
func equalTo(w uint64, c byte) uint64 {
	w ^= ones * uint64(c)
	topBits := ^(w&(ones*0x7f) + ones*0x7f | w) & (ones << 7)
	return topBits * 0x0002040810204081 >> 56 // The product moves them next to each other.
}
