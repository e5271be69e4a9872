package expr

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

var (
	errNoJSON  = errors.New("a value has no form in JSON")
	errSameKey = errors.New("two keys of a map are the same text")
)

// asJSON wraps a whole --body value.
func asJSON(vars interpreter.Activation, v ref.Val) ref.Val {
	if types.IsError(v) {
		return v
	}
	text, err := appendJSON(make([]byte, 0, 512), v, budgetOf(vars))
	if err != nil {
		return types.WrapErr(err)
	}
	return types.Bytes(text)
}

// appendJSON does not go through protobuf as json.encode does, which would make a
// string of a large int, and has no form for what is absent.
func appendJSON(b []byte, v ref.Val, limit *budget) (_ []byte, err error) {
	if o, ok := v.(*object); ok {
		if b, size, ok := jsonStyle.Append(b, o.whole()); ok {
			limit.spend(jsonCost(size.Values, size.Text) + sortingCost(size))
			return b, nil
		}
	}
	limit.spend(jsonCost(1, length(v)))
	switch v := v.(type) {
	case *types.Err:
		return nil, v
	case absentValue, types.Null:
		return append(b, "null"...), nil
	case types.String:
		return appendString(b, string(v)), nil
	case types.Bytes:
		return append(base64.StdEncoding.AppendEncode(append(b, '"'), v), '"'), nil
	case types.Bool:
		return strconv.AppendBool(b, bool(v)), nil
	case types.Int, types.Uint, types.Double:
		return appendNumber(b, v), nil
	case types.Timestamp:
		return appendString(b, v.UTC().Format(time.RFC3339Nano)), nil
	case types.Duration:
		return appendString(b, strconv.FormatFloat(v.Seconds(), 'f', -1, 64)+"s"), nil
	case *types.Optional:
		if v.HasValue() {
			return appendJSON(b, v.GetValue(), limit)
		}
		return append(b, "null"...), nil
	case traits.Mapper:
		return appendObject(b, v, limit)
	case traits.Lister:
		b = append(b, '[')
		for i := range types.Int(count(v)) {
			if i > 0 {
				b = append(b, ',')
			}
			if b, err = appendJSON(b, v.Get(i), limit); err != nil {
				return nil, err
			}
		}
		return append(b, ']'), nil
	}
	if value, ok := v.Value().(fmt.Stringer); ok { // a quantity, URL, IP, CIDR or version
		return appendJSON(b, types.String(value.String()), limit)
	}
	if name, ok := v.(ref.Type); ok {
		return appendString(b, name.TypeName()), nil
	}
	return nil, errNoJSON
}

// jsonCost is for so many values with so much text, which escapes make longer.
func jsonCost(values, text int64) int64 { return 2*elementCost*values + 8*text }

// jsonStyle writes an object as any other map is written, but makes no value of its parts.
var jsonStyle = lazyjson.NewStyle(lazyjson.Style{
	Number: func(b []byte, v lazyjson.Value) []byte { return appendNumber(b, decode(v)) },
	Rune: func(b []byte, r rune) []byte {
		if r >= utf8.RuneSelf {
			return utf8.AppendRune(b, r)
		}
		quoted := appendString(nil, string(r))
		return append(b, quoted[1:len(quoted)-1]...)
	},
})

func appendNumber(b []byte, v ref.Val) []byte {
	switch f, ok := v.(types.Double); {
	case !ok:
		return fmt.Append(b, v.Value())
	case math.IsNaN(float64(f)) || math.IsInf(float64(f), 0):
		return append(b, "null"...)
	default:
		return jsontext.AppendFloat(b, float64(f), 64)
	}
}

func appendObject(b []byte, m traits.Mapper, limit *budget) (_ []byte, err error) {
	b = append(b, '{')
	for i, key := range limit.sortedKeys(m) {
		if i > 0 {
			b = append(b, ',')
		}
		name, ok := key.ConvertToType(types.StringType).(types.String)
		if !ok {
			return nil, errNoJSON
		}
		if key.Type() != types.StringType && m.Contains(name) == types.True {
			return nil, errSameKey
		}
		if b, err = appendJSON(append(appendString(b, string(name)), ':'), m.Get(key), limit); err != nil {
			return nil, err
		}
	}
	return append(b, '}'), nil
}

func appendString(b []byte, text string) []byte {
	b, _ = jsontext.AppendQuote(b, text) // Invalid UTF-8 is replaced.
	return b
}
