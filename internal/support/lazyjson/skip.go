package lazyjson

import (
	"bytes"
	"math/bits"
)

// at returns zero beyond the end.
func at(b []byte, i int) byte {
	if i < len(b) {
		return b[i]
	}
	return 0
}

// space returns the first position from i that is not white space.
func space(b []byte, i int) int {
	for i < len(b) && b[i] <= ' ' {
		i++
	}
	return min(i, len(b))
}

func opens(c byte) bool { return c == '{' || c == '[' }

// valueEnd returns the end of the value at i.
func valueEnd(b []byte, i int) int {
	switch c := at(b, i); {
	case c == '"':
		return stringEnd(b, i+1)
	case opens(c):
		return brackets(b, i, nil)
	}
	for i < len(b) && b[i] > ' ' && b[i] != ',' && b[i] != '}' && b[i] != ']' {
		i++
	}
	return i
}

// stringEnd returns the end of the string that i is inside.
func stringEnd(b []byte, i int) int {
	for {
		n := bytes.IndexByte(b[i:], '"')
		if n < 0 {
			return len(b)
		}
		backslashes := 0
		for backslashes < n && b[i+n-1-backslashes] == '\\' {
			backslashes++
		}
		if i += n + 1; backslashes%2 == 0 {
			return i
		}
	}
}

// brackets follows the nest at i, a block at a time, and returns its end. Unlike a parser it has
// no branch for each token, which a processor could not predict. If visit is not nil, it
// gets the position of each bracket that is not in a string.
func brackets(b []byte, i int, visit func(i int)) int {
	var quoted, escaped uint64 // at i: all bits in a string, and the first after a backslash
	for depth := 0; i < len(b); {
		var quotes, backslashes, opening, closing uint64
		if len(b)-i >= len(block{}) {
			quotes, backslashes, opening, closing = classify((*block)(b[i:]))
		} else {
			var last block
			copy(last[:], b[i:])
			quotes, backslashes, opening, closing = classify(&last)
		}
		if quotes == 0 && quoted != 0 { // Such a long string may be much longer.
			i, quoted, escaped = stringEnd(b, i+int(escaped)), 0, 0
			continue
		}

		quotes, backslashes, escaped = quotes&^escaped, backslashes&^escaped, 0
		for backslashes != 0 {
			first := backslashes & -backslashes
			quotes, backslashes, escaped = quotes&^(first<<1), backslashes&^(first|first<<1), first>>63
		}
		inString := oddUpTo(quotes) ^ quoted
		found := (opening | closing) &^ inString
		if shut := bits.OnesCount64(found & closing); shut < depth && visit == nil {
			depth, found = depth+bits.OnesCount64(found)-2*shut, 0
		}
		for ; found != 0; found &= found - 1 {
			n := bits.TrailingZeros64(found)
			if visit != nil {
				visit(i + n)
			}
			if depth += 2*int(opening>>n&1) - 1; depth <= 0 {
				return i + n + 1
			}
		}
		i, quoted = i+len(block{}), -(inString >> 63)
	}
	return len(b)
}

// oddUpTo sets each bit where an odd number of those up to it are set.
func oddUpTo(set uint64) uint64 {
	set ^= set << 1
	set ^= set << 2
	set ^= set << 4
	set ^= set << 8
	set ^= set << 16
	return set ^ set<<32
}

// A nest is an object or an array.
type nest struct {
	size  int32 // in bytes
	inner int32 // how many it holds, at any depth
}

// indexNests returns the nests of an object or an array, in the order in which they open.
func indexNests(b []byte) []nest {
	const bytesPerNest = 32 // a little less than in a Pod
	nests, open := make([]nest, 0, 1+min(len(b)/bytesPerNest, 1024)), int32(0)
	brackets(b, 0, func(i int) {
		if b[i]&2 != 0 { // While a nest is open, it has its start and its parent.
			nests, open = append(nests, nest{int32(i), open}), int32(len(nests))
			return
		}
		n := &nests[open]
		*n, open = nest{int32(i) + 1 - n.size, int32(len(nests)) - 1 - open}, n.inner
	})
	return nests
}
