package lazyjson

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"unicode/utf8"
)

// Size counts what has been written.
type Size struct {
	Values, Text    int64 // with the bytes of those that are strings
	Names, NameText int64
	Comparisons     int64 // for each name, the binary digits of how many its object has
}

// maxDepth bounds how often sorting moves a byte.
const maxDepth = 64

// Append writes v in one pass. It gives up on what a caller must then take apart: a name
// that an object has twice, a very deep value, or a number that the style refuses.
func (s *Style) Append(b []byte, v Value) (_ []byte, _ Size, ok bool) {
	w := writers.Get().(*writer)
	defer writers.Put(w)
	*w = writer{Style: s, raw: v.raw, out: w.out[:0], members: w.members[:0]}
	if w.value(0, 0) < 0 {
		return b, Size{}, false
	}
	const closers = 64 // room for what the caller adds
	return append(slices.Grow(b, len(w.out)+closers), w.out...), w.size, true
}

var writers = sync.Pool{New: func() any { return new(writer) }}

// writer's methods take a position in raw, and return the one after what they have written, or -1.
type writer struct {
	*Style
	raw, out []byte
	members  []written // of the objects that are open
	size     Size
}

// written is a member.
type written struct {
	prefix   uint64 // of its name, which mostly decides the order
	name     int    // where it is in raw
	from, to int    // where it is in out, with its comma
}

func (w *writer) compare(a, b written) int {
	if a.prefix != b.prefix {
		return cmp.Compare(a.prefix, b.prefix)
	}
	x, _ := unquote(w.raw, a.name)
	y, _ := unquote(w.raw, b.name)
	return bytes.Compare(x, y)
}

func (w *writer) value(i, depth int) int {
	w.size.Values++
	switch c := at(w.raw, i); {
	case c == '"':
		end, length, _ := w.string(i)
		w.size.Text += int64(length)
		return end
	case !opens(c):
		return w.scalar(i)
	case depth < maxDepth:
		return w.nest(i, depth+1)
	}
	return -1
}

// string also returns the length of the content, and how many bytes at its start are plain.
func (w *writer) string(i int) (end, length, plain int) {
	b, end := appendPlain(w.appendQuote(w.out), w.raw, i+1)
	plain = end - i - 1
	for length = plain; end < len(w.raw) && w.raw[end] != '"'; {
		r, next := decodeRune(w.raw, end)
		b, end = appendPlain(w.appendRune(b, r), w.raw, next)
		length += utf8.RuneLen(r) + end - next
	}
	w.out = w.appendQuote(b)
	return min(end+1, len(w.raw)), length, plain
}

func (w *writer) scalar(i int) int {
	end := scalarEnd(w.raw, i)
	switch raw := w.raw[i:end]; {
	case len(raw) == 0:
		return -1
	case raw[0] > '9' || isSimplest(raw):
		w.out = append(w.out, raw...)
	default:
		if w.out = w.Number(w.out, Value{raw: raw}); w.out == nil {
			return -1
		}
	}
	return end
}

// isSimplest reports whether a number is written as every style would: it has no more digits
// than a float64 keeps, no sign or exponent, and no size that calls for one.
func isSimplest(number []byte) bool {
	point := -1
	for i, c := range number {
		if c == '.' {
			point = i
		} else if c-'0' > 9 {
			return false
		}
	}
	return len(number) <= 15 && (point < 0 || point <= 6 && number[len(number)-1] != '0' && !bytes.HasPrefix(number, []byte("0.0")))
}

func (w *writer) nest(i, depth int) int {
	open, outer := w.raw[i], len(w.members)
	shut := open + 2 // In ASCII each pair is two apart.
	w.out = append(w.out, open)
	for i = space(w.raw, i+1); at(w.raw, i) != shut; {
		m := written{name: i, from: len(w.out)}
		if open == '{' {
			if at(w.raw, i) != '"' {
				return -1
			}
			m.prefix, i = w.name(i)
		}
		if i = w.value(i, depth); i < 0 {
			return -1
		}
		if w.out = append(w.out, ','); open == '{' {
			m.to = len(w.out)
			w.members = append(w.members, m)
		}
		if i = space(w.raw, i); at(w.raw, i) == ',' {
			i = space(w.raw, i+1)
		}
	}

	members := w.members[outer:]
	if w.members = w.members[:outer]; !w.inOrder(members) && !w.sort(members) {
		return -1
	}
	w.size.Names += int64(len(members))
	w.size.Comparisons += int64(len(members) * bits.Len(uint(len(members))))
	if last := len(w.out) - 1; w.out[last] == ',' && !w.TrailingComma {
		w.out = w.out[:last]
	}
	w.out = append(w.out, shut)
	return i + 1
}

func (w *writer) name(i int) (prefix uint64, _ int) {
	end, length, plain := w.string(i)
	w.out, w.size.NameText = append(w.out, ':'), w.size.NameText+int64(length)
	if prefix = word(w.raw, i+1); plain < min(length, 8) {
		text, _ := unquote(w.raw, i)
		prefix = word(text, 0)
	} else if length < 8 {
		prefix &= 1<<(8*length) - 1
	}
	return bits.ReverseBytes64(prefix), space(w.raw, space(w.raw, end)+1)
}

// inOrder is false too if two members have one name.
func (w *writer) inOrder(members []written) bool {
	for i := 1; i < len(members); i++ {
		if members[i-1].prefix >= members[i].prefix && w.compare(members[i-1], members[i]) >= 0 {
			return false
		}
	}
	return true
}

// sort moves the members at the end of the output, and reports whether they are then in order.
func (w *writer) sort(members []written) bool {
	start, end := members[0].from, len(w.out)
	slices.SortFunc(members, w.compare)
	for _, m := range members {
		w.out = append(w.out, w.out[m.from:m.to]...)
	}
	w.out = append(w.out[:start], w.out[end:]...)
	return w.inOrder(members)
}
