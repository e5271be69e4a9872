package expr

import (
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/api/resource"
	apiservercel "k8s.io/apiserver/pkg/cel"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// asCanonical wraps a whole --on-change value.
func asCanonical(vars interpreter.Activation, v ref.Val) ref.Val {
	if types.IsError(v) {
		return v
	}
	return types.Bytes(append(appendCanonical(append(make([]byte, 0, 128+length(v)), '"'), v, budgetOf(vars)), '"'))
}

// appendCanonical encodes a value so that equal values, and only those, give the same text.
// JSON cannot: it has no NaN, no bytes, no keys but strings, and nothing
// to tell absent from null. What is hashed is that text as a string of encoding/json, so it is
// written with those escapes. See [currentRules] before changing it.
func appendCanonical(b []byte, v ref.Val, limit *budget) []byte {
	if o, ok := v.(*object); ok {
		if b, size, ok := canonicalStyle.Append(b, o.whole()); ok {
			limit.spend(canonicalCost(size.Values+size.Names, size.Text+size.NameText) + sortingCost(size))
			return b
		}
	}
	limit.spend(canonicalCost(1, length(v)))
	switch v := v.(type) {
	case absentValue:
		return append(b, "absent"...)
	case types.String:
		return appendQuoted(b, string(v))
	case types.Bytes:
		return fmt.Appendf(b, "bytes(%x)", []byte(v))
	case types.Bool:
		return strconv.AppendBool(b, bool(v))
	case types.Int, types.Uint, types.Double:
		return appendCanonicalNumber(b, v)
	case types.Null:
		return append(b, "null"...)
	case types.Timestamp:
		return v.UTC().AppendFormat(b, time.RFC3339Nano)
	case types.Duration:
		return fmt.Appendf(b, "%dns", v.Nanoseconds())
	case *types.Optional:
		if v.HasValue() {
			return appendCanonical(b, v.GetValue(), limit)
		}
		return append(b, "absent"...)
	case traits.Mapper:
		b = append(b, '{')
		for _, key := range limit.sortedKeys(v) {
			b = append(appendCanonical(b, key, limit), ':')
			b = append(appendCanonical(b, v.Get(key), limit), ',')
		}
		return append(b, '}')
	case traits.Lister:
		b = append(b, '[')
		for i := range types.Int(count(v)) {
			b = append(appendCanonical(b, v.Get(i), limit), ',')
		}
		return append(b, ']')
	}
	cost, _ := limit.read(v)
	limit.spend(16 * cost)
	switch value := v.Value().(type) {
	case *resource.Quantity: // 1Ki is 1024.
		exact := value.DeepCopy()
		return fmt.Appendf(b, "quantity(%v)", resource.NewDecimalQuantity(*exact.AsDec(), resource.DecimalExponent))
	case apiservercel.Format:
		return fmt.Appendf(b, "format(%s)", value.Name)
	default: // a type, URL, IP, CIDR or version
		return lazyjson.AppendEscaped(b, fmt.Sprintf("%s(%v)", v.Type().TypeName(), value))
	}
}

func appendCanonicalNumber(b []byte, v ref.Val) []byte {
	switch v := v.(type) {
	case types.Int:
		return strconv.AppendInt(b, int64(v), 10)
	case types.Double:
		if isWhole(float64(v)) {
			return strconv.AppendInt(b, int64(v), 10)
		}
		return strconv.AppendFloat(b, float64(v), 'g', -1, 64)
	}
	return strconv.AppendUint(b, uint64(v.(types.Uint)), 10)
}

// canonicalStyle writes an object as any other map is written, but makes no value of its parts.
var canonicalStyle = lazyjson.NewStyle(lazyjson.Style{
	EscapedQuotes: true, TrailingComma: true,
	Number: func(b []byte, v lazyjson.Value) []byte { return appendCanonicalNumber(b, decode(v)) },
	Rune: func(b []byte, r rune) []byte {
		quoted := strconv.AppendQuoteToASCII(make([]byte, 0, 16), string(r))
		if r < utf8.RuneSelf {
			return lazyjson.AppendEscaped(b, string(quoted[1:len(quoted)-1]))
		}
		return append(append(b, '\\'), quoted[1:len(quoted)-1]...) // It has one backslash, and digits.
	},
})

// canonicalCost is for so many values with so much text. It allows for escapes.
func canonicalCost(values, text int64) int64 { return 4*elementCost*values + 16*text }

func appendQuoted(b []byte, text string) []byte {
	if !utf8.ValidString(text) {
		return lazyjson.AppendEscaped(b, strconv.QuoteToASCII(text))
	}
	return canonicalStyle.AppendText(b, []byte(text))
}
