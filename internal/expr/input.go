package expr

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
	"github.com/go-json-experiment/json/jsontext"
)

// input holds the variables of one evaluation.
type input struct {
	eventType   types.String
	object, old node
	witness     witness
}

// ResolveName implements [interpreter.Activation].
func (in *input) ResolveName(name string) (any, bool) {
	switch name {
	case objectName:
		return in.object.value(), true
	case oldObjectName:
		return in.old.value(), true
	case typeName:
		return in.eventType, true
	case witnessName:
		return &in.witness, true
	}
	return nil, false
}

// Parent implements [interpreter.Activation].
func (*input) Parent() interpreter.Activation { return nil }

// metadata returns a string from the object's metadata, or "".
func (in *input) metadata(field string) string {
	text, _ := member(member(in.object.value(), "metadata"), field).(types.String)
	return string(text)
}

func member(parent ref.Val, name string) ref.Val {
	if m, ok := parent.(traits.Mapper); ok {
		return m.Get(types.String(name))
	}
	return absent
}

var errBadJSON = errors.New("the object is not valid JSON")

// A node is JSON that is decoded one level deep, when it is first read. Most
// expressions read a field or two of a large object.
type node struct {
	raw     []byte
	decoded ref.Val
}

// lazily makes null of a nil body.
func lazily(body *json.RawMessage) node {
	if body == nil {
		return node{decoded: types.NullValue}
	}
	return node{raw: *body}
}

func (n *node) value() ref.Val {
	if n.decoded == nil {
		var err error
		if n.decoded, err = decode(n.raw); err != nil {
			n.decoded = types.WrapErr(errBadJSON)
		}
	}
	return n.decoded
}

// nodeAdapter lets cel-go's own maps and lists hold nodes.
type nodeAdapter struct{}

// NativeToValue implements [types.Adapter].
func (nodeAdapter) NativeToValue(native any) ref.Val {
	if n, ok := native.(*node); ok {
		return n.value()
	}
	return types.DefaultTypeAdapter.NativeToValue(native)
}

func decode(raw []byte) (ref.Val, error) {
	d := jsontext.NewDecoder(bytes.NewBuffer(raw), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	token, err := d.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case '{':
		return decodeMembers(d, raw)
	case '[':
		return decodeElements(d, raw)
	case '"':
		return types.String(token.String()), nil
	case '0':
		return number(token.String()), nil
	case 't', 'f':
		return types.Bool(token.Bool()), nil
	default:
		return types.NullValue, nil
	}
}

func decodeMembers(d *jsontext.Decoder, raw []byte) (ref.Val, error) {
	members := map[string]any{}
	for d.PeekKind() != '}' {
		token, err := d.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		if members[name], err = nextNode(d, raw); err != nil {
			return nil, err
		}
	}
	return types.NewStringInterfaceMap(nodeAdapter{}, members), nil
}

func decodeElements(d *jsontext.Decoder, raw []byte) (ref.Val, error) {
	var elements []*node
	for d.PeekKind() != ']' {
		element, err := nextNode(d, raw)
		if err != nil {
			return nil, err
		}
		elements = append(elements, element)
	}
	return types.NewDynamicList(nodeAdapter{}, elements), nil
}

// nextNode points into raw, which d reads: d's own buffer is not ours to keep.
func nextNode(d *jsontext.Decoder, raw []byte) (*node, error) {
	value, err := d.ReadValue()
	if err != nil {
		return nil, err
	}
	end := int(d.InputOffset())
	return &node{raw: raw[end-len(value) : end]}, nil
}

// number makes an int of a whole number, without a detour through float64.
func number(text string) ref.Val {
	if i, err := strconv.ParseInt(text, 10, 64); err == nil {
		return types.Int(i)
	}
	if u, err := strconv.ParseUint(text, 10, 64); err == nil {
		return types.Uint(u)
	}
	f, _ := strconv.ParseFloat(text, 64) // the syntax is valid, and too large is infinite
	if isWhole(f) {
		return types.Int(f)
	}
	return types.Double(f)
}

func isWhole(f float64) bool { return f == math.Trunc(f) && math.Abs(f) < 1<<63 }
