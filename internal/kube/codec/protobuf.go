package codec

import (
	"bytes"
	"reflect"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type unmarshaler interface{ Unmarshal([]byte) error }

// unmarshal takes a zero object of the plan's type. It gives the value that the generated code gives,
// and fails when that does. A [builder] goes first, since it allocates far less.
func (p *plan) unmarshal(body []byte, object unmarshaler) error {
	if p.build(body, object) {
		return nil
	}
	reflect.ValueOf(object).Elem().SetZero()
	return object.Unmarshal(body)
}

func (p *plan) build(body []byte, object unmarshaler) bool {
	b := builder{body: body}
	return b.value(p, reflect.ValueOf(object).UnsafePointer(), 0, span{0, len(body)})
}

// A builder fills one object. It knows only protobuf as a server writes it, with the fields in order
// of their numbers. So it never merges, and can size each slice and map at once. Its methods report
// false for anything else.
//
// It writes through pointers, since with reflect.Value it is no quicker than the generated code.
// Each pointer is to a zero value of the plan's type.
type builder struct {
	body []byte

	// Short strings and numbers would be most of the allocations, so several share one. This is the room that is left.
	chunk   []byte
	numbers []int64
}

// span is a part of the body.
type span struct{ from, to int }

func (b *builder) bytes(s span) []byte { return b.body[s.from:s.to] }

func (b *builder) message(fields []field, to unsafe.Pointer, in span) bool {
	body := b.body[:in.to]
	for i, last := in.from, 0; i < len(body); {
		var tag uint32
		var n uint64
		var content span
		if i+1 < len(body) && body[i]|body[i+1] < 0x80 { // Most fields begin so, and this saves them a call.
			tag, n = uint32(body[i]), uint64(body[i+1])
			tag, content = contentOf(tag, n, i+2, len(body))
		} else {
			tag, n, content = next(body, i)
		}
		number, end, ok := int(tag>>3), content.to, true
		if number == 0 {
			return false
		}
		if number >= len(fields) || fields[number].kind == unknownKind {
			i = end // A newer server knows it.
			continue
		}
		f := &fields[number]
		switch at := unsafe.Add(to, f.offset); {
		case number <= last, f.wire != protowire.Type(tag&7):
			return false
		case n == 0 && f.kind < generatedKind: // A server writes empty fields too.
		case f.kind == stringKind: // This and the next save a call.
			*(*string)(at) = b.string(content)
		case f.kind == structKind:
			ok = b.message(f.plan.fields, at, content)
		case f.kind < sliceKind:
			ok = b.value(f.plan, at, n, content)
		default:
			end, ok = b.repeated(f.plan, at, tag, span{i, in.to}, end)
		}
		if !ok {
			return false
		}
		last, i = number, end
	}
	return true
}

// value takes the number of a varint, or the content of any other field.
func (b *builder) value(p *plan, at unsafe.Pointer, n uint64, content span) (ok bool) {
	switch p.kind {
	case boolKind:
		*(*bool)(at) = n != 0
	case int32Kind:
		*(*int32)(at) = int32(n)
	case int64Kind:
		*(*int64)(at) = int64(n)
	case stringKind:
		*(*string)(at) = b.string(content)
	case bytesKind:
		*(*[]byte)(at) = bytes.Clone(b.bytes(content))
	case structKind:
		return b.message(p.fields, at, content)
	case timeKind:
		return (*metav1.Time)(at).Unmarshal(b.bytes(content)) == nil
	case quantityKind:
		*(*resource.Quantity)(at), ok = unmarshalQuantity(b.bytes(content))
		return ok
	case pointerKind:
		elem := b.allocate(p, 1)
		*(*unsafe.Pointer)(at) = elem
		return b.value(p.elem, elem, n, content)
	default:
		return reflect.NewAt(p.typ, at).Interface().(unmarshaler).Unmarshal(b.bytes(content)) == nil
	}
	return true
}

// allocate returns so many zero elements of a pointer or a slice.
func (b *builder) allocate(p *plan, count int) unsafe.Pointer {
	switch {
	case count > 1:
		return reflect.MakeSlice(p.typ, count, count).UnsafePointer()
	case p.wire != protowire.VarintType:
		return reflect.New(p.elem.typ).UnsafePointer()
	case len(b.numbers) == 0:
		b.numbers = make([]int64, 8) // Each has room for any varint.
	}
	number := &b.numbers[0]
	b.numbers = b.numbers[1:]
	return unsafe.Pointer(number)
}

// repeated takes all the fields at the start of in that have the tag. The first ends at end.
func (b *builder) repeated(p *plan, at unsafe.Pointer, tag uint32, in span, end int) (_ int, ok bool) {
	count, body := 1, b.body[:in.to]
	for end < len(body) && body[end] == body[in.from] {
		other, _, content := next(body, end)
		if other != tag {
			break
		}
		count, end = count+1, content.to
	}
	switch p.kind {
	case stringMapKind:
		return end, buildMap(b, at, in, count, func(v span) (string, bool) { return b.string(v), true })
	case bytesMapKind:
		return end, buildMap(b, at, in, count, func(v span) ([]byte, bool) { return bytes.Clone(b.bytes(v)), true })
	case quantityMapKind:
		return end, buildMap(b, at, in, count, func(v span) (resource.Quantity, bool) { return unmarshalQuantity(b.bytes(v)) })
	default:
		return end, b.slice(p, at, in.from, count)
	}
}

func (b *builder) slice(p *plan, at unsafe.Pointer, from, count int) bool {
	elems, size := b.allocate(p, count), p.elem.size
	*(*[]struct{})(at) = unsafe.Slice((*struct{})(elems), count) // All slices have one layout.
	for i := range uintptr(count) {
		_, n, content := next(b.body, from)
		if from = content.to; !b.value(p.elem, unsafe.Add(elems, i*size), n, content) {
			return false
		}
	}
	return true
}

// The tags of a map's entry.
const (
	keyTag   = 1<<3 | uint32(protowire.BytesType)
	valueTag = 2<<3 | uint32(protowire.BytesType)
)

// buildMap also serves maps with named types of string, which Kubernetes' own conversions cast likewise.
func buildMap[V any](b *builder, at unsafe.Pointer, in span, count int, decode func(span) (V, bool)) bool {
	m := make(map[string]V, count)
	*(*map[string]V)(at) = m
	for range count {
		_, _, entry := next(b.body, in.from)
		first, _, key := next(b.body[:entry.to], entry.from)
		second, _, value := next(b.body[:entry.to], key.to)
		v, ok := decode(value)
		if !ok || first != keyTag || second != valueTag || value.to < entry.to {
			return false
		}
		m[b.string(key)], in.from = v, entry.to
	}
	return true
}

// maxChunk bounds the memory that a short string keeps alive.
const maxChunk = 256

func (b *builder) string(s span) string {
	content := b.bytes(s)
	switch {
	case len(content) == 0 || len(content) > maxChunk/2:
		return string(content)
	case len(content) > len(b.chunk):
		b.chunk = make([]byte, min(len(b.body)-s.from, maxChunk))
	}
	text := unsafe.String(&b.chunk[0], copy(b.chunk, content)) // Nothing writes to these bytes again.
	b.chunk = b.chunk[len(text):]
	return text
}

// next reads the varint or the length-delimited field at i. n is the value or the length, and the
// field ends with its content. The tag is zero for any other field, and for damage.
func next(in []byte, i int) (tag uint32, n uint64, content span) {
	if i+2 < len(in) {
		switch a, b, c := uint32(in[i]), uint32(in[i+1]), uint32(in[i+2]); {
		case a|b < 0x80: // The tag and n have one byte each.
			tag, content = contentOf(a, uint64(b), i+2, len(in))
			return tag, uint64(b), content
		case a|c < 0x80: // n has two.
			n = uint64(b&0x7f | c<<7)
			tag, content = contentOf(a, n, i+3, len(in))
			return tag, n, content
		case b|c < 0x80: // The tag has two.
			tag, content = contentOf(a&0x7f|b<<7, uint64(c), i+3, len(in))
			return tag, uint64(c), content
		}
	}
	long, tagSize := protowire.ConsumeVarint(in[i:])
	if tagSize < 0 || long > 1<<32-1 {
		return 0, 0, span{}
	}
	n, size := protowire.ConsumeVarint(in[i+tagSize:])
	if size < 0 {
		return 0, 0, span{}
	}
	tag, content = contentOf(uint32(long), n, i+tagSize+size, len(in))
	return tag, n, content
}

func contentOf(tag uint32, n uint64, from, limit int) (uint32, span) {
	switch wire := protowire.Type(tag & 7); {
	case wire == protowire.BytesType && n <= uint64(limit-from):
		return tag, span{from, from + int(n)}
	case wire == protowire.VarintType:
		return tag, span{from, from}
	}
	return 0, span{}
}
