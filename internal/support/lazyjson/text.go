package lazyjson

import (
	"encoding/binary"
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// ones has the lowest bit of each byte of a word.
const ones = 0x0101010101010101

// word returns eight bytes, with zeros beyond the end.
func word(b []byte, i int) uint64 {
	if i+8 <= len(b) {
		return binary.LittleEndian.Uint64(b[i:])
	}
	var last [8]byte
	copy(last[:], b[i:])
	return binary.LittleEndian.Uint64(last[:])
}

// plainBytes returns how many bytes at the start of a word no style escapes. Those are
// the printable ones of ASCII, without "\<>&.
func plainBytes(w uint64) int {
	// Flipping one bit puts the quote just above the control characters. A subtraction that borrows sets the top bit.
	borrows := (w ^ ones*2 - ones*0x21) | (w ^ ones*'\\' - ones) | (w ^ ones*'&' - ones) | ((w | ones*2) ^ ones*'>' - ones)
	return bits.TrailingZeros64((borrows|w|(w+ones))&(ones<<7)) >> 3
}

// appendPlain copies the plain bytes from i, and returns the position after them.
func appendPlain(b, text []byte, i int) ([]byte, int) {
	for ; ; i += 8 {
		w := word(text, i)
		b = binary.LittleEndian.AppendUint64(b, w)
		if n := plainBytes(w); n < 8 {
			return b[:len(b)-8+n], i + n
		}
	}
}

// unquote returns the content of the string at i, and its end.
func unquote(b []byte, i int) (text []byte, end int) {
	end = i + 1
	for n := 8; n == 8; end += n {
		n = plainBytes(word(b, end))
	}
	if at(b, end) == '"' {
		return b[i+1 : end : end], end + 1
	}
	text = make([]byte, 0, stringEnd(b, end)-i+8)
	for i++; ; {
		if text, i = appendPlain(text, b, i); i == len(b) || b[i] == '"' {
			return text, min(i+1, len(b))
		}
		var r rune
		r, i = decodeRune(b, i)
		text = utf8.AppendRune(text, r)
	}
}

// decodeRune returns the character at i of a string, and the position after it. Like
// Kubernetes' decoder, it gives U+FFFD for what is not UTF-8, and for half a surrogate pair.
func decodeRune(b []byte, i int) (rune, int) {
	if b[i] != '\\' {
		r, size := utf8.DecodeRune(b[i:])
		return r, i + size
	}
	r := codeUnit(b, i)
	switch {
	case r < 0:
		return rune("\"\\/\b\f\n\r\t"[max(strings.IndexByte(`"\/bfnrt`, at(b, i+1)), 0)]), min(i+2, len(b))
	case !utf16.IsSurrogate(r):
		return r, i + 6
	}
	if r = utf16.DecodeRune(r, codeUnit(b, i+6)); r == utf8.RuneError {
		return r, i + 6
	}
	return r, i + 12
}

// codeUnit reads \uXXXX, or returns -1.
func codeUnit(b []byte, i int) rune {
	if i+6 <= len(b) && b[i] == '\\' && b[i+1] == 'u' {
		if unit, err := strconv.ParseUint(string(b[i+2:i+6]), 16, 16); err == nil {
			return rune(unit)
		}
	}
	return -1
}
