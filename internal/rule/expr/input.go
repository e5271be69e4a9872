package expr

import (
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// input holds the variables of one evaluation.
type input struct {
	object, old node
	event       *steadywatch.Event[json.RawMessage]
	fields      ref.Val // of event, once it is read
	now         time.Time
	env         map[string]types.String

	budget budget
	args   []ref.Val // of the calls under way
}

func eventInput(e *steadywatch.Event[json.RawMessage]) *input {
	return &input{event: e, object: lazyNode(e.Object), old: lazyNode(e.Old)}
}

// No expression can contain this name.
const inputName = "@input"

func inputOf(vars interpreter.Activation) *input {
	in, _ := vars.ResolveName(inputName)
	return in.(*input)
}

// ResolveName implements [interpreter.Activation].
func (in *input) ResolveName(name string) (any, bool) {
	switch name {
	case objectName:
		return in.object.value(), true
	case oldObjectName:
		return in.old.value(), true
	case typeName:
		return types.String(in.event.Type), true
	case eventName:
		if in.fields == nil {
			in.fields = types.NewRefValMap(types.DefaultTypeAdapter, fieldsOf(in.event))
		}
		return in.fields, true
	case nowName:
		return timestamp(in.now), true
	case inputName:
		return in, true
	}
	value, ok := in.env[name]
	return value, ok
}

// Parent implements [interpreter.Activation].
func (*input) Parent() interpreter.Activation { return nil }

// metadata returns a string from the object's metadata, or "".
func (in *input) metadata(field string) string {
	return textOf(member(member(in.object.value(), "metadata"), field))
}

func member(parent ref.Val, name string) ref.Val {
	if m, ok := parent.(traits.Mapper); ok {
		return m.Get(types.String(name))
	}
	return absent
}

// A node is a body, which is parsed when it is first read.
type node struct {
	raw     []byte
	decoded ref.Val
}

// lazyNode returns null for a nil body.
func lazyNode(body *json.RawMessage) node {
	if body == nil {
		return node{decoded: types.NullValue}
	}
	return node{raw: *body}
}

func (n *node) value() ref.Val {
	if n.decoded == nil {
		body := new(lazyjson.Body)
		if body.Reset(n.raw); body.IsObject() {
			n.decoded = &object{body: body}
		} else {
			n.decoded = decode(body.Whole())
		}
	}
	return n.decoded
}

// A part is a member or an element, which is decoded when it is first read.
type part struct {
	json    lazyjson.Value
	decoded ref.Val
}

func (p *part) value() ref.Val {
	if p.decoded == nil {
		p.decoded = decode(p.json)
	}
	return p.decoded
}

// partAdapter lets cel-go's own maps and lists hold parts.
type partAdapter struct{}

// NativeToValue implements [types.Adapter].
func (partAdapter) NativeToValue(native any) ref.Val {
	switch native := native.(type) {
	case *part:
		return native.value()
	// A sum of lists takes the lists in it apart, and leaves them to the adapter of the first.
	case []any:
		return types.NewDynamicList(partAdapter{}, native)
	case []ref.Val:
		return types.NewRefValList(partAdapter{}, native)
	}
	return types.DefaultTypeAdapter.NativeToValue(native)
}

func decode(v lazyjson.Value) ref.Val {
	switch v.Kind() {
	case '{':
		return &object{json: v}
	case '[':
		var parts []any
		for _, element := range v.All() {
			parts = append(parts, &part{json: element})
		}
		return types.NewDynamicList(partAdapter{}, parts)
	case '"':
		return types.String(v.Text())
	case 'n', 0:
		return types.NullValue
	case 't', 'f':
		return types.Bool(v.Kind() == 't')
	default:
		return number(string(v.Raw()))
	}
}

// number makes an int of a whole number, without converting it to float64 first.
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
