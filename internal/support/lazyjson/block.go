package lazyjson

import "bytes"

// A block is a piece of text. In a set of its bytes, each has one bit, the first the lowest.
type block = [64]byte

// A blockReader finds the brackets of nests, from the end of a text. Unlike a parser it
// has no branch for each token, which a processor could not predict.
type blockReader struct {
	text   []byte
	unread int
	quoted uint64 // all bits if the unread text ends in a string
}

// read returns where the last unread block starts, which may be before the text, and the set of those brackets in it.
func (r *blockReader) read() (start int, brackets uint64) {
	var b *block
	if start = r.unread - len(b); start >= 0 {
		b = (*block)(r.text[start:])
	} else {
		b = new(block)
		copy(b[-start:], r.text)
	}
	r.unread = start
	quotes, backslashes, opening, closing := classify(b)
	if quotes == 0 && r.quoted != 0 { // Such a long string may be much longer.
		const stride = 512 // LastIndexByte is many times slower.
		for r.unread >= stride && bytes.IndexByte(r.text[r.unread-stride:r.unread], '"') < 0 {
			r.unread -= stride
		}
		return start, 0
	}

	if isEscaped(r.text, start) {
		quotes, backslashes = quotes&^1, backslashes&^1
	}
	for backslashes != 0 {
		first := backslashes & -backslashes
		quotes, backslashes = quotes&^(first<<1), backslashes&^(first|first<<1)
	}
	odd := oddUpTo(quotes)
	r.quoted ^= -(odd >> 63)
	inString := odd ^ r.quoted

	opening, closing = opening&^inString, closing&^inString
	if closing&1 != 0 && start > 0 && opens(r.text[start-1]) { // An empty pair lies across the start.
		closing, r.unread = closing&^1, start-1
	}
	empty := opening & (closing >> 1)
	return start, (opening | closing) &^ (empty | empty<<1)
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

// classes has what a byte adds to four sets of 16 bits, for each of eight places.
var classes = func() (t [8][256]uint64) {
	for set, members := range []string{`"`, `\`, `{[`, `}]`} {
		for _, c := range members {
			for place := range t {
				t[place][c] = 1 << (16*set + place)
			}
		}
	}
	return t
}()

// classify returns the sets of the quotes, the backslashes, and the two kinds of bracket.
func classify(b *block) (quotes, backslashes, opening, closing uint64) {
	t := &classes
	for i := len(b) - 16; i >= 0; i -= 16 {
		p := (*[16]byte)(b[i:]) // The compiler would not unroll a loop.
		sets := t[0][p[0]] | t[1][p[1]] | t[2][p[2]] | t[3][p[3]] | t[4][p[4]] | t[5][p[5]] | t[6][p[6]] | t[7][p[7]] |
			(t[0][p[8]]|t[1][p[9]]|t[2][p[10]]|t[3][p[11]]|t[4][p[12]]|t[5][p[13]]|t[6][p[14]]|t[7][p[15]])<<8
		quotes, backslashes = quotes<<16|sets&0xffff, backslashes<<16|sets>>16&0xffff
		opening, closing = opening<<16|sets>>32&0xffff, closing<<16|sets>>48
	}
	return quotes, backslashes, opening, closing
}
