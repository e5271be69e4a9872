package expr

import (
	"fmt"
	"strconv"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/api/resource"
	apiservercel "k8s.io/apiserver/pkg/cel"
)

// asCanonical wraps a whole --on-change value.
func asCanonical(vars interpreter.Activation, v ref.Val) ref.Val {
	if types.IsError(v) {
		return v
	}
	return types.String(appendCanonical(nil, v, budgetOf(vars)))
}

// appendCanonical encodes a value so that equal values, and only those, give the same text.
// JSON cannot: it has no NaN, no bytes, no keys but strings, and nothing
// to tell absent from null. See [currentRules] before changing it.
func appendCanonical(b []byte, v ref.Val, limit *budget) []byte {
	limit.spend(4*elementCost + 16*length(v)) // Escapes make text longer, and it is copied to be hashed.
	switch v := v.(type) {
	case absentValue:
		return append(b, "absent"...)
	case types.String:
		return strconv.AppendQuoteToASCII(b, string(v))
	case types.Bytes:
		return fmt.Appendf(b, "bytes(%x)", []byte(v))
	case types.Bool, types.Int, types.Uint:
		return fmt.Append(b, v.Value())
	case types.Double:
		if isWhole(float64(v)) {
			return strconv.AppendInt(b, int64(v), 10)
		}
		return strconv.AppendFloat(b, float64(v), 'g', -1, 64)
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
		for element := range elements(v) {
			b = append(appendCanonical(b, element, limit), ',')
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
		return fmt.Appendf(b, "%s(%v)", v.Type().TypeName(), value)
	}
}
