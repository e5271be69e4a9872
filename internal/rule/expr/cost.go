package expr

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// A costFunc returns the most that a call will cost, beyond what it spent to compute that.
// The arguments may be of any type: the function has not checked them yet.
type costFunc func(b *budget, args []ref.Val) int64

const sortByKeys = "@sortByAssociatedKeys" // what sortBy expands to

// costOf assumes that a function that is not named here is linear in its arguments.
// A test checks that no function uses more than its cost.
func costOf(function string) costFunc {
	switch function {
	case "type", "dyn", "first", "last", "hasValue", "value", "optional.of", "optional.ofNonZeroValue",
		operators.Subtract, operators.Multiply, operators.Divide, operators.Modulo, operators.Negate:
		return func(*budget, []ref.Val) int64 { return 0 }
	case "size":
		return func(_ *budget, args []ref.Val) int64 { return length(args[0]) / 4 }
	case "startsWith", "endsWith", operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		return func(_ *budget, args []ref.Val) int64 { return min(length(args[0]), length(args[1])) }
	case "contains":
		return func(_ *budget, args []ref.Val) int64 { return length(args[0]) }
	case operators.Add, mapInsert:
		return addCost
	case operators.In:
		return func(b *budget, args []ref.Val) int64 { return lookupCost(b, args[1], args[0]) }
	case "includes", "indexOf", "lastIndexOf":
		return indexCost
	case "replace":
		return replaceCost
	case "split":
		return func(_ *budget, args []ref.Val) int64 {
			return length(args[0]) + 2*elementCost*occurrences(args, 2)
		}
	case "join":
		return func(b *budget, args []ref.Val) int64 {
			return linear(4)(b, args) + 4*count(args[0])*length(args[len(args)-1])
		}
	case "format":
		return formatCost
	case "flatten", "json.encode":
		return func(b *budget, args []ref.Val) int64 { return copyCost(b, args[0]) }
	case "slice", "reverse":
		return func(_ *budget, args []ref.Val) int64 { return 4*length(args[0]) + 4*elementCost*count(args[0]) }
	case "lists.range":
		return func(_ *budget, args []ref.Val) int64 {
			n, _ := args[0].(types.Int)
			return 2 * elementCost * min(max(int64(n), 0), 1<<40)
		}
	case "sort", sortByKeys:
		return func(b *budget, args []ref.Val) int64 {
			keys := args[len(args)-1]
			cost, _ := b.read(keys)
			return cost * int64(bits.Len64(uint64(count(keys))))
		}
	case "distinct", "sets.contains", "sets.intersects", "sets.equivalent":
		return pairsCost
	case "quantity", "isQuantity":
		return quantityCost
	case "semver", "isSemver", "getQuery", "validate", "json.parse":
		return linear(48)
	case "getFullYear", "getMonth", "getDayOfYear", "getDayOfMonth", "getDate", "getDayOfWeek",
		"getHours", "getMinutes", "getSeconds", "getMilliseconds":
		return func(b *budget, args []ref.Val) int64 {
			return linear(4)(b, args) + 4096*int64(len(args)-1) // A time zone is read from a file.
		}
	}
	return linear(4)
}

func linear(times int64) costFunc {
	return func(b *budget, args []ref.Val) (total int64) {
		for _, arg := range args {
			cost, _ := b.read(arg)
			total += (times - 1) * cost
		}
		return total
	}
}

// addCost charges for all of a list although cel-go does not copy it, so that no
// list is longer than the budget allows. A loop's own result grows in place.
func addCost(b *budget, args []ref.Val) (cost int64) {
	switch args[0].(type) {
	case traits.MutableLister:
		return 2 * elementCost * count(args[1])
	case traits.Mapper:
		if entries, ok := args[1].(traits.Mapper); ok {
			for key := range elements(entries) {
				b.spend(2*entryCost + length(key))
			}
			return 0
		}
		return 2*entryCost + linear(1)(b, args[1:2])
	}
	return length(args[0]) + length(args[1]) + elementCost*(count(args[0])+count(args[1]))
}

func lookupCost(b *budget, in, wanted ref.Val) int64 {
	each, _ := b.read(wanted)
	switch _, isList := in.(traits.Lister); {
	case !isList:
		return 0
	case each <= 8*elementCost:
		return count(in) * each / 2
	}
	b.read(in)
	return 0
}

// indexCost allows for a search in text that starts again at each possible place.
func indexCost(b *budget, args []ref.Val) int64 {
	text, wanted := textOf(args[0]), textOf(args[1])
	if text == "" || wanted == "" {
		return 4*length(args[0]) + lookupCost(b, args[0], args[1])
	}
	return 4*length(args[0]) + (4+int64(strings.Count(text, wanted[:1])))*length(args[1])
}

func replaceCost(_ *budget, args []ref.Val) int64 {
	return 2*length(args[0]) + occurrences(args, 3)*(nodeCost+length(args[2]))
}

// occurrences counts the second argument in the first, up to the limit that a call
// may give at that place.
func occurrences(args []ref.Val, limitAt int) int64 {
	n := int64(strings.Count(textOf(args[0]), textOf(args[1])))
	if len(args) > limitAt {
		if limit, ok := args[limitAt].(types.Int); ok && limit >= 0 {
			return min(n, int64(limit))
		}
	}
	return n
}

// formatCost allows for the printer that each number's clause sets up, and for the
// digits that a clause such as %.9f asks for.
func formatCost(b *budget, args []ref.Val) int64 {
	for _, clause, found := strings.Cut(textOf(args[0]), "%."); found; _, clause, found = strings.Cut(clause, "%.") {
		digits := clause[:len(clause)-len(strings.TrimLeft(clause, "0123456789"))]
		precision, _ := strconv.ParseInt(digits, 10, 32) // Of a number that is too large, it gives the largest.
		b.spend(errorCost + 16*precision)
	}
	clauses := min(int64(strings.Count(textOf(args[0]), "%")), count(args[1]))
	return 4*length(args[0]) + 2048*clauses + copyCost(b, args[1])
}

// copyCost is for a function that copies what lies below each level once more.
func copyCost(b *budget, v ref.Val) int64 {
	cost, depth := b.read(v)
	return cost * (16 + depth)
}

// pairsCost is for comparing each element of one list with each of another, or of the same.
func pairsCost(b *budget, args []ref.Val) int64 {
	x, y := args[0], args[len(args)-1]
	xCost, _ := b.read(x)
	yCost, _ := b.read(y)
	return min(xCost*count(y), yCost*count(x))
}
