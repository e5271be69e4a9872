package expr

import (
	"fmt"
	"strconv"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// canonicalForm is part of every FilterVersion. Saved state holds hashes of what
// canonical returns, so whoever changes that must change this.
const canonicalForm = "1:"

// canonical spells a value so that equal values, and only those, read the same.
// JSON would not do: it has no NaN, no bytes, no keys but strings, and nothing
// to tell absent from null.
func canonical(v ref.Val) string { return string(appendCanonical(nil, v)) }

func appendCanonical(b []byte, v ref.Val) []byte {
	switch v := v.(type) {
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
			return appendCanonical(b, v.GetValue())
		}
		return append(b, "absent"...)
	case traits.Mapper:
		b = append(b, '{')
		for _, key := range sortedKeys(v) {
			b = append(appendCanonical(b, key), ':')
			b = append(appendCanonical(b, v.Get(key)), ',')
		}
		return append(b, '}')
	case traits.Lister:
		b = append(b, '[')
		for _, element := range elements(v) {
			b = append(appendCanonical(b, element), ',')
		}
		return append(b, ']')
	default: // a type
		return fmt.Appendf(b, "type(%v)", v.Value())
	}
}
