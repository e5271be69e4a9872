package lazyjson

import (
	"bytes"
	"math/bits"
)

// A Body is JSON that is indexed from its end, and only as far as it is read. Of members with one
// name the last counts, so a search can stop there. And a reader of an object's spec or status
// never steps over the metadata, which is often half of it.
type Body struct {
	blocks blockReader
	nests  []nest   // the one that opens last is the first
	ends   []ending // of the nests whose start has not been reached
	tail   Value    // the members that have been indexed, from the comma before them
}

// A nest is an object or an array, other than {} and []. Those would be half of a Pod's.
type nest struct {
	size  int32 // in bytes
	inner int32 // how many it holds, at any depth
}

type ending struct {
	at    int32
	after int32 // how many nests follow
}

// Of returns the value that text is.
func Of(text []byte) Value {
	var b Body
	b.Reset(text)
	return b.Whole()
}

// Reset begins another text. The values of the one before must no longer be used.
func (b *Body) Reset(text []byte) {
	if b.ends == nil {
		const bytesPerNest = 56 // a little less than in a Pod
		b.nests, b.ends = make([]nest, 0, min(len(text)/bytesPerNest, 512)), make([]ending, 0, 16)
	}
	text = bytes.TrimSpace(text)
	*b = Body{blocks: blockReader{text: text, unread: len(text)}, nests: b.nests[:0], ends: b.ends[:0]}
}

// IsObject reads nothing but the first byte.
func (b *Body) IsObject() bool { return at(b.blocks.text, 0) == '{' }

// Whole returns the value that the body is.
func (b *Body) Whole() Value {
	for b.blocks.unread > 0 {
		b.indexBlock()
	}
	return Value{b.blocks.text, b.nests[:max(len(b.nests)-1, 0)]}
}

// Get is [Value.Get].
func (b *Body) Get(name string) Value {
	const tries = 8 // Each searches the whole tail.
	for i := 0; i < tries && b.IsObject() && b.blocks.unread > 0; i++ {
		if found := b.tail.Get(name); found.Kind() != 0 {
			return found
		}
		for known := len(b.tail.raw); len(b.tail.raw) == known && b.blocks.unread > 0; {
			b.indexBlock()
		}
	}
	return b.Whole().Get(name)
}

func (b *Body) indexBlock() {
	text, nests, ends := b.blocks.text, b.nests, b.ends
	for start, brackets := b.blocks.read(); brackets != 0; {
		n := bits.Len64(brackets) - 1
		brackets &^= 1 << (n & 63)
		switch i := start + n; {
		case !opens(text[i]):
			if len(ends) == 1 {
				b.tail = Value{text[space(text, i+1):], nests}
			}
			ends = append(ends, ending{int32(i + 1), int32(len(nests))})
		case len(ends) > 0:
			end := ends[len(ends)-1]
			nests, ends = append(nests, nest{end.at - int32(i), int32(len(nests)) - end.after}), ends[:len(ends)-1]
		}
	}
	b.nests, b.ends = nests, ends
}
