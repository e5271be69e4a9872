package codec

import (
	"bytes"
	"reflect"
	"strings"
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
	b := builder{chunkSize: min(len(body), maxChunk)}
	return b.value(p, reflect.ValueOf(object).UnsafePointer(), 0, body)
}

// maxChunk bounds the memory that a short string keeps alive.
const maxChunk = 256

// A builder fills one object. It knows only protobuf as a server writes it, with the fields in order
// of their numbers. So it never merges, and can size each slice and map at once. Its methods report
// false for anything else.
//
// It writes through pointers, since with reflect.Value it is no quicker than the generated code.
// Each pointer is to a zero value of the plan's type.
type builder struct {
	chunk     strings.Builder // holds short strings, which would be most of the allocations
	chunkSize int
}

func (b *builder) message(fields []field, to unsafe.Pointer, in []byte) bool {
	for last := 0; len(in) > 0; {
		tag, n, content, rest := next(in)
		number, ok := int(tag>>3), true
		if number == 0 {
			return false
		}
		if number >= len(fields) || fields[number].kind == unknownKind {
			in = rest // A newer server knows it.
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
			rest, ok = b.repeated(f.plan, at, in)
		}
		if !ok {
			return false
		}
		last, in = number, rest
	}
	return true
}

// value takes the number of a varint, or the content of any other field.
func (b *builder) value(p *plan, at unsafe.Pointer, n uint64, content []byte) (ok bool) {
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
		*(*[]byte)(at) = bytes.Clone(content)
	case structKind:
		return b.message(p.fields, at, content)
	case timeKind:
		return (*metav1.Time)(at).Unmarshal(content) == nil
	case quantityKind:
		*(*resource.Quantity)(at), ok = unmarshalQuantity(content)
		return ok
	case pointerKind:
		elem := p.allocate(1)
		*(*unsafe.Pointer)(at) = elem
		return b.value(p.elem, elem, n, content)
	default:
		return reflect.NewAt(p.typ, at).Interface().(unmarshaler).Unmarshal(content) == nil
	}
	return true
}

// allocate returns so many zero elements of a pointer or a slice.
func (p *plan) allocate(count int) unsafe.Pointer {
	switch {
	case count > 1:
		return reflect.MakeSlice(p.typ, count, count).UnsafePointer()
	case p.wire == protowire.VarintType:
		return unsafe.Pointer(new(int64)) // It has room for any of them, and is quicker than reflect.
	}
	return reflect.New(p.elem.typ).UnsafePointer()
}

// repeated takes all the fields at the start of in that have the same tag.
func (b *builder) repeated(p *plan, at unsafe.Pointer, in []byte) (rest []byte, ok bool) {
	count := 1
	first, _, _, rest := next(in)
	for tag, _, _, after := next(rest); tag == first; tag, _, _, after = next(rest) {
		count, rest = count+1, after
	}
	switch p.kind {
	case stringMapKind:
		return rest, buildMap(b, at, in, count, func(v []byte) (string, bool) { return b.string(v), true })
	case bytesMapKind:
		return rest, buildMap(b, at, in, count, func(v []byte) ([]byte, bool) { return bytes.Clone(v), true })
	case quantityMapKind:
		return rest, buildMap(b, at, in, count, unmarshalQuantity)
	default:
		return rest, b.slice(p, at, in, count)
	}
}

func (b *builder) slice(p *plan, at unsafe.Pointer, in []byte, count int) bool {
	elems, size := p.allocate(count), p.elem.typ.Size()
	*(*[]struct{})(at) = unsafe.Slice((*struct{})(elems), count) // All slices have one layout.
	for i := range uintptr(count) {
		_, n, content, after := next(in)
		if in = after; !b.value(p.elem, unsafe.Add(elems, i*size), n, content) {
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
func buildMap[V any](b *builder, at unsafe.Pointer, in []byte, count int, decode func([]byte) (V, bool)) bool {
	m := make(map[string]V, count)
	*(*map[string]V)(at) = m
	for range count {
		_, _, entry, after := next(in)
		first, _, key, entry := next(entry)
		second, _, value, entry := next(entry)
		v, ok := decode(value)
		if !ok || first != keyTag || second != valueTag || len(entry) > 0 {
			return false
		}
		m[b.string(key)], in = v, after
	}
	return true
}

func (b *builder) string(content []byte) string {
	switch {
	case len(content) == 0 || len(content) > maxChunk/2:
		return string(content)
	case len(content) > b.chunk.Cap()-b.chunk.Len():
		b.chunk.Reset()
		b.chunk.Grow(b.chunkSize)
	}
	start := b.chunk.Len()
	b.chunk.Write(content)
	return b.chunk.String()[start:]
}

// next splits off a varint or a length-delimited field. n is the value or the length. The tag is zero
// for any other field, and for damage.
func next(in []byte) (tag uint32, n uint64, content, rest []byte) {
	if len(in) >= 2 && in[0]|in[1] < 0x80 { // Most fields begin so.
		tag, n, in = uint32(in[0]), uint64(in[1]), in[2:]
	} else {
		long, i := protowire.ConsumeVarint(in)
		if i < 0 || long > 1<<32-1 {
			return 0, 0, nil, nil
		}
		tag, in = uint32(long), in[i:]
		if n, i = protowire.ConsumeVarint(in); i < 0 {
			return 0, 0, nil, nil
		}
		in = in[i:]
	}
	switch wire := protowire.Type(tag & 7); {
	case wire == protowire.BytesType && n <= uint64(len(in)):
		return tag, n, in[:n], in[n:]
	case wire == protowire.VarintType:
		return tag, n, nil, in
	}
	return 0, 0, nil, nil
}
