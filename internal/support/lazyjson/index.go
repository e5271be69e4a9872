package lazyjson

import "math/bits"

// A nest is an object or an array, other than {} and []. Those would be half of a Pod's.
type nest struct {
	size  int32 // in bytes
	inner int32 // how many it holds, at any depth
}

// indexNests returns the nests of a value, in the order in which they open. It may use buffer.
func indexNests(b []byte, buffer []nest) []nest {
	const (
		bytesPerNest = 56 // a little less than in a Pod
		none         = -1
	)
	nests, open := buffer[:0], int32(none)
	if buffer == nil {
		nests = make([]nest, 0, min(len(b)/bytesPerNest, 512))
	}
	for blocks := (blockReader{text: b}); blocks.next < len(b); {
		for start, brackets := blocks.read(); brackets != 0; brackets &= brackets - 1 {
			switch i := start + bits.TrailingZeros64(brackets); {
			case opens(b[i]): // While a nest is open, it has its start and its parent.
				nests, open = append(nests, nest{int32(i), open}), int32(len(nests))
			case open != none:
				n := &nests[open]
				*n, open = nest{size: int32(i) + 1 - n.size, inner: int32(len(nests)) - 1 - open}, n.inner
			}
		}
	}
	return nests
}
