package lazyjson

// A block is a piece of text. In a set of its bytes, each has one bit, the first the lowest.
type block = [64]byte

// A blockReader finds the brackets of nests. Unlike a parser it has no branch for each
// token, which a processor could not predict.
type blockReader struct {
	text    []byte
	next    int
	quoted  uint64 // all bits if next is in a string
	escaped uint64 // 1 if next follows a backslash
}

// read returns where the next block starts, and the set of those brackets in it.
func (r *blockReader) read() (start int, brackets uint64) {
	start = r.next
	var b *block
	if rest := r.text[start:]; len(rest) >= len(b) {
		b = (*block)(rest)
	} else {
		b = new(block)
		copy(b[:], rest)
	}
	quotes, backslashes, opening, closing := classify(b)
	if quotes == 0 && r.quoted != 0 { // Such a long string may be much longer.
		r.next, r.quoted, r.escaped = stringEnd(r.text, start+int(r.escaped)), 0, 0
		return start, 0
	}

	quotes, backslashes, r.escaped = quotes&^r.escaped, backslashes&^r.escaped, 0
	for backslashes != 0 {
		first := backslashes & -backslashes
		quotes, backslashes, r.escaped = quotes&^(first<<1), backslashes&^(first|first<<1), first>>63
	}
	inString := oddUpTo(quotes) ^ r.quoted
	r.next, r.quoted = start+len(b), -(inString >> 63)

	opening, closing = opening&^inString, closing&^inString
	empty := opening & (closing >> 1)
	if opening>>63 != 0 && shuts(at(r.text, r.next)) { // The pair lies across the block's end.
		empty, r.next = empty|1<<63, r.next+1
	}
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
