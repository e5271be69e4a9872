package codec

import (
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A plan says how protobuf fills a Go type.
type plan struct {
	kind   kind
	wire   protowire.Type
	typ    reflect.Type
	size   uintptr // of typ
	elem   *plan   // of a pointer or a slice
	fields []field // of a struct, by number
}

// field repeats the head of its plan, which most fields then need not load.
type field struct {
	kind   kind
	wire   protowire.Type
	offset uint32
	plan   *plan
}

type kind uint8

const (
	unknownKind kind = iota
	boolKind
	int32Kind
	int64Kind
	stringKind
	structKind
	timeKind
	quantityKind

	// From here on, an empty field need not give the zero value.
	generatedKind // a struct that is left to its own Unmarshal
	bytesKind
	pointerKind

	// From here on, a field is repeated.
	sliceKind
	stringMapKind
	bytesMapKind
	quantityMapKind
)

var (
	kindOfType = map[reflect.Type]kind{
		reflect.TypeFor[[]byte]():            bytesKind,
		reflect.TypeFor[metav1.Time]():       timeKind,
		reflect.TypeFor[resource.Quantity](): quantityKind,
	}
	kindOfMapOf = map[kind]kind{stringKind: stringMapKind, bytesKind: bytesMapKind, quantityKind: quantityMapKind}
)

// plans holds those that have been made.
type plans map[reflect.Type]*plan

// of gives unknownKind for a type that only the generated code of its struct can decode.
func (made plans) of(t reflect.Type) *plan {
	if p := made[t]; p != nil {
		return p
	}
	p := &plan{kind: kindOfType[t], wire: protowire.BytesType, typ: t, size: t.Size()}
	made[t] = p
	switch k := t.Kind(); {
	case p.kind != unknownKind:
	case has[unmarshaler](t):
		if k != reflect.Struct {
			break
		}
		// Its kind is still unknown, so a struct that contains itself gets no fields. That bounds the depth.
		if p.fields = made.fieldsOf(t); p.fields != nil {
			p.kind = structKind
		} else {
			p.kind = generatedKind
		}
	case k == reflect.Bool:
		p.kind, p.wire = boolKind, protowire.VarintType
	case k == reflect.Int32:
		p.kind, p.wire = int32Kind, protowire.VarintType
	case k == reflect.Int64:
		p.kind, p.wire = int64Kind, protowire.VarintType
	case k == reflect.String:
		p.kind = stringKind
	case k == reflect.Pointer:
		p.hold(pointerKind, made.of(t.Elem()))
	case k == reflect.Slice:
		p.hold(sliceKind, made.of(t.Elem()))
	case k == reflect.Map && t.Key().Kind() == reflect.String:
		p.kind = kindOfMapOf[made.of(t.Elem()).kind]
	}
	return p
}

func (p *plan) hold(k kind, elem *plan) {
	if elem.kind != unknownKind && elem.kind < pointerKind {
		p.kind, p.wire, p.elem = k, elem.wire, elem
	}
}

// fieldsOf reads the tags from which a struct's code was generated. It returns nil unless it knows every field.
func (made plans) fieldsOf(t reflect.Type) (fields []field) {
	for f := range t.Fields() {
		number, ok := fieldNumber(f)
		if !ok && f.Type == reflect.TypeFor[metav1.TypeMeta]() {
			continue // It is in the wrapper.
		}
		if !ok || made.of(f.Type).kind == unknownKind {
			return nil
		}
		p := made[f.Type]
		fields = append(fields, make([]field, max(number+1-len(fields), 0))...)
		fields[number] = field{p.kind, p.wire, uint32(f.Offset), p}
	}
	return fields
}

// fieldNumber does not tell the two encodings apart: many tags have the wrong one, and the generator goes by the type.
func fieldNumber(f reflect.StructField) (_ int, ok bool) {
	encoding, rest, _ := strings.Cut(f.Tag.Get("protobuf"), ",")
	digits, _, _ := strings.Cut(rest, ",")
	number, err := strconv.ParseUint(digits, 10, 10)
	return int(number), err == nil && (encoding == "bytes" || encoding == "varint")
}
