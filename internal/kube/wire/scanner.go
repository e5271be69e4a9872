package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

var errSyntax = malformed("invalid JSON")

// scanner validates JSON as it arrives. It accepts what the server's decoder
// does, duplicate names and invalid UTF-8 included. It exists for speed alone: a
// general tokenizer took most of the time of an event.
//
// Positions count from the start of the frame, so they hold when the buffer
// moves. After an error every method returns stop.
type scanner struct {
	in    *buffer // nil if data is all there is
	data  []byte  // of the frame so far, and perhaps more
	err   error
	depth int    // that the caller has entered
	stack []byte // the closing bracket of each open value
}

const stop = -1

// span is a part of the frame.
type span struct{ from, to int }

func (s *scanner) bytes(p span) []byte { return s.data[p.from:p.to:p.to] }

// text returns the content of a string, and nil for any other value.
func (s *scanner) text(p span) []byte {
	switch quoted := s.bytes(p); {
	case len(quoted) == 0 || quoted[0] != '"':
		return nil
	case !utf8.Valid(quoted):
		return unescape(quoted)
	default:
		return unquote(quoted)
	}
}

// unquote may leave invalid UTF-8 as it is, which is enough for comparing a name.
func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1 : len(quoted)-1]
	}
	return unescape(quoted)
}

func unescape(quoted []byte) []byte {
	content, _ := jsontext.AppendUnquote(nil, quoted) // Invalid UTF-8 is replaced.
	return content
}

func (s *scanner) fail(err error) int {
	if s.err == nil {
		s.err = err
	}
	return stop
}

// discard begins a new frame at i.
func (s *scanner) discard(i int) {
	if s.data = s.data[i:]; s.in != nil {
		s.in.skip(i)
	}
}

// at returns the byte at i, reading if it must. Zero, which is valid nowhere,
// stands for a failure.
func (s *scanner) at(i int) byte {
	if uint(i) < uint(len(s.data)) {
		return s.data[i]
	}
	return s.read(i)
}

func (s *scanner) read(i int) byte {
	for s.err == nil && i >= len(s.data) {
		switch {
		case s.in == nil:
			s.fail(errSyntax)
		case i >= MaxFrame:
			s.fail(ErrTooLarge)
		default:
			err := s.in.fill(i + 1)
			if s.data = s.in.unread(); err != nil {
				s.fail(unexpected(err))
			}
		}
	}
	if s.err != nil {
		return 0
	}
	return s.data[i]
}

// space returns the first position from i that is not white space.
func (s *scanner) space(i int) int {
	for isSpace(s.at(i)) {
		i++
	}
	return i
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// expect returns the position after c, which must be next.
func (s *scanner) expect(i int, c byte) int {
	if i = s.space(i); s.at(i) != c {
		return s.fail(errSyntax)
	}
	return i + 1
}

// each steps through an object or an array. It calls visit at the start of each
// member or element, and visit returns the position after it.
func (s *scanner) each(i int, open, shut byte, visit func(i int) int) int {
	if i = s.space(s.expect(i, open)); s.at(i) == shut {
		return i + 1
	}
	for s.err == nil {
		if i = s.space(visit(i)); s.at(i) == shut {
			return i + 1
		}
		i = s.space(s.expect(i, ','))
	}
	return stop
}

// members calls visit with each name of an object and the start of its value.
// The name is valid until the scanner next reads.
func (s *scanner) members(i int, visit func(name []byte, i int) int) int {
	return s.each(i, '{', '}', func(i int) int {
		name := span{i, s.string(s.expect(i, '"'))}
		if i = s.space(s.expect(name.to, ':')); s.err != nil {
			return stop
		}
		return visit(unquote(s.bytes(name)), i)
	})
}

// span validates the value at i, notes where it is, and returns its end.
func (s *scanner) span(i int, p *span) int {
	end := s.value(i)
	if s.err == nil {
		*p = span{i, end}
	}
	return end
}

// value validates the value at i, and returns its end. Nearly all bytes pass
// through here, so the server's compact JSON gets through without a call. And each
// state has its own branches, which a processor then predicts better.
func (s *scanner) value(i int) int {
	stack := s.stack[:0]
	var shut byte // of the innermost open value, which is not on the stack
	var plain bool
value:
	switch c := s.at(i); c {
	case '"':
		if i, plain = plainString(s.data[:min(len(s.data), i+longString)], i+1); !plain {
			i = s.string(i)
		}
	case '{', '[':
		if s.depth+len(stack) >= MaxDepth {
			return s.fail(errTooDeep)
		}
		if i++; s.at(i) <= ' ' {
			i = s.space(i)
		}
		if s.at(i) == c+2 { // In ASCII each pair is two apart.
			i++
			break
		}
		if stack, shut = append(stack, shut), c+2; c == '{' {
			goto name
		}
		goto value
	default:
		if isSpace(c) {
			i++
			goto value
		}
		i = s.scalar(i)
	}

	for ; len(stack) > 0; i++ {
		switch c := s.at(i); {
		case c == ',' && shut == '}':
			i++
			goto name
		case c == ',':
			i++
			goto value
		case c == shut:
			stack, shut = stack[:len(stack)-1], stack[len(stack)-1]
		case !isSpace(c):
			return s.fail(errSyntax)
		}
	}
	s.stack = stack
	return i

name:
	if s.at(i) != '"' {
		if i = s.expect(i, '"') - 1; s.err != nil {
			return stop
		}
	}
	if i, plain = plainString(s.data, i+1); !plain {
		i = s.string(i)
	}
	if s.at(i) == ':' {
		i++
	} else {
		i = s.expect(i, ':')
	}
	goto value
}

// ones has the lowest bit of each byte of a word.
const ones = 0x0101010101010101

// plainString looks, eight bytes at a time, for the end of a string that has no
// escapes. If it is not ok, it returns how far it got.
func plainString(b []byte, i int) (end int, ok bool) {
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i:])
		// Flipping one bit puts the quote just above the control characters, so one
		// subtraction finds them all. The top bit marks the first byte that matched.
		if found := ((w ^ ones*2 - ones*0x21) | (w ^ ones*'\\' - ones)) &^ w & (ones << 7); found != 0 {
			i += bits.TrailingZeros64(found) >> 3
			if b[i] == '"' {
				return i + 1, true
			}
			break
		}
	}
	return i, false
}

// longString is the length from which a string is checked in pieces, as a Secret's values are.
const longString = 512

// isPlain reports whether a piece of a string has no end, escape or control character.
func isPlain(piece []byte) bool {
	var controls uint64
	for rest := piece; len(rest) >= 16; rest = rest[16:] {
		v, w := binary.LittleEndian.Uint64(rest), binary.LittleEndian.Uint64(rest[8:])
		controls |= (v-ones*' ')&^v | (w-ones*' ')&^w
	}
	return controls&(ones<<7) == 0 && bytes.IndexByte(piece, '"') < 0 && bytes.IndexByte(piece, '\\') < 0
}

// string returns the end of the string that i is inside.
func (s *scanner) string(i int) int {
	for s.err == nil {
		var ended bool
		limit := min(len(s.data), i+longString)
		if i, ended = plainString(s.data[:limit], i); ended {
			return i
		}
		for i == limit && i+longString <= len(s.data) && isPlain(s.data[i:i+longString]) {
			i, limit = i+longString, limit+longString
		}
		switch c := s.at(i); {
		case c == '"':
			return i + 1
		case c == '\\':
			i = s.escape(i + 1)
		case c < ' ':
			s.fail(errSyntax)
		default:
			i++
		}
	}
	return stop
}

func (s *scanner) escape(i int) int {
	switch s.at(i) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i + 1
	case 'u':
		for range 4 {
			i++
			if c := s.at(i); !isDigit(c) && (c|0x20 < 'a' || c|0x20 > 'f') {
				return s.fail(errSyntax)
			}
		}
		return i + 1
	}
	return s.fail(errSyntax)
}

// scalar validates a literal or a number.
func (s *scanner) scalar(i int) int {
	switch s.at(i) {
	case 't':
		return s.literal(i, "true")
	case 'f':
		return s.literal(i, "false")
	case 'n':
		return s.literal(i, "null")
	case '-':
		i++
	}
	if s.at(i) == '0' {
		i++
	} else {
		i = s.digits(i)
	}
	if s.at(i) == '.' {
		i = s.digits(i + 1)
	}
	if s.at(i)|0x20 == 'e' {
		if i++; s.at(i) == '+' || s.at(i) == '-' {
			i++
		}
		i = s.digits(i)
	}
	return i
}

func (s *scanner) literal(i int, text string) int {
	for k := range len(text) {
		if s.at(i+k) != text[k] {
			return s.fail(errSyntax)
		}
	}
	return i + len(text)
}

func (s *scanner) digits(i int) int {
	if !isDigit(s.at(i)) {
		return s.fail(errSyntax)
	}
	for ; i+8 <= len(s.data); i += 8 {
		w := binary.LittleEndian.Uint64(s.data[i:]) ^ ones*'0'
		if others := (w + ones*(0x80-10) | w) & (ones << 7); others != 0 {
			return i + bits.TrailingZeros64(others)>>3
		}
	}
	for isDigit(s.at(i)) {
		i++
	}
	return i
}

func isDigit(c byte) bool { return c-'0' < 10 }

// member returns the value at a path of names in a valid object, or nil.
func member(object []byte, path ...string) []byte {
	for _, want := range path {
		s := scanner{data: object}
		var found span
		s.members(0, func(name []byte, i int) int {
			if string(name) == want {
				return s.span(i, &found)
			}
			return s.value(i)
		})
		object = s.bytes(found)
	}
	return object
}

// isA reports whether a valid value opens with c. One that is absent or null is
// of every type.
func isA(c byte, value []byte) bool { return len(value) == 0 || value[0] == c || value[0] == 'n' }

// text returns the content of a valid string, and nil for any other value.
func text(value []byte) []byte { return (&scanner{data: value}).text(span{0, len(value)}) }
