package expr

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// A budget is what an evaluation may still spend. One unit is about a byte of
// memory or a few nanoseconds, whichever the work needs more of. No clock is read,
// so replicas and later runs reach the same result.
type budget struct {
	left     int64
	patterns map[string]*pattern // those whose cost is already spent
}

// The fixed part covers what Kubernetes allows one expression.
const (
	fixedBudget   = 64 << 20
	budgetPerByte = 64
)

const (
	nodeCost    = 8   // evaluating one node of the tree
	elementCost = 16  // reading or keeping an element of a list
	entryCost   = 64  // the same for a map
	listCost    = 128 // making a list
	mapCost     = 384
	errorCost   = 64
)

func newBudget(size int) budget { return budget{left: fixedBudget + budgetPerByte*int64(size)} }

func budgetOf(vars interpreter.Activation) *budget { return &inputOf(vars).budget }

var errCostLimit = interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: "the cost limit is exceeded"}

// spend ends the evaluation if there is too little left. It panics as cel-go's own
// limit does, since a loop would go on after an error. [cel.Program.Eval] recovers.
func (b *budget) spend(cost int64) {
	if b.left -= cost; b.left < 0 {
		panic(errCostLimit)
	}
}

// read spends the cost of reading all of v, and returns that cost and how deeply v is
// nested. A list that holds one value many times is cheap to make, but not to read.
func (b *budget) read(v ref.Val) (cost, depth int64) {
	before := b.left
	below := func(v ref.Val) {
		_, d := b.read(v)
		depth = max(depth, d+1)
	}
	b.spend(elementCost + length(v))
	switch v := v.(type) {
	case types.String, types.Bytes, types.Timestamp, types.Duration:
	case traits.Mapper:
		for key := range elements(v) {
			b.spend(entryCost + length(key))
			below(v.Get(key))
		}
	case traits.Lister:
		for element := range elements(v) {
			below(element)
		}
	case *types.Optional:
		if v.HasValue() {
			below(v.GetValue())
		}
	case fmt.Stringer: // such as a URL
		b.spend(int64(len(v.String())))
	}
	return before - b.left, depth
}

// equal is [types.Equal], and spends only up to the first difference.
func (b *budget) equal(x, y ref.Val) ref.Val {
	b.spend(elementCost + min(length(x), length(y)))
	switch x := x.(type) {
	case types.String, types.Bytes:
	case traits.Mapper:
		y, ok := y.(traits.Mapper)
		if !ok || count(x) != count(y) {
			return types.False
		}
		for key := range elements(x) {
			b.spend(entryCost + length(key))
			if other, found := y.Find(key); !found || b.equal(x.Get(key), other) == types.False {
				return types.False
			}
		}
		return types.True
	case traits.Lister:
		y, ok := y.(traits.Lister)
		if !ok || count(x) != count(y) {
			return types.False
		}
		for i := range types.Int(count(x)) {
			if b.equal(x.Get(i), y.Get(i)) == types.False {
				return types.False
			}
		}
		return types.True
	case fmt.Stringer:
		b.read(x.(ref.Val))
		b.read(y)
	}
	return types.Equal(x, y)
}

// equalVersions is equal for one field in two versions of an object. Most of it has not
// changed, so it compares text first, and makes values only of what differs.
func (b *budget) equalVersions(x, y ref.Val) ref.Val {
	first, ok := x.(*object)
	second, also := y.(*object)
	if !ok || !also {
		return b.equal(x, y)
	}
	return types.Bool(b.equalJSON(first.whole(), second.whole(), 0))
}

func (b *budget) equalJSON(x, y lazyjson.Value, depth int) bool {
	const maxDepth = 64 // Each level compares the same text again.
	if len(x.Raw()) == len(y.Raw()) {
		if b.spend(int64(len(x.Raw()) / 32)); bytes.Equal(x.Raw(), y.Raw()) {
			return true
		}
	}
	if kind := x.Kind(); kind != y.Kind() || kind != '{' && kind != '[' || depth == maxDepth {
		return b.equal(decode(x), decode(y)) != types.False
	}
	var buffers [2][8]lazyjson.Member
	xs, ys := x.AppendMembers(buffers[0][:0]), y.AppendMembers(buffers[1][:0])
	b.spend(elementCost*int64(len(xs)+len(ys)) + int64(len(x.Raw())+len(y.Raw()))/32)
	if x.Kind() == '{' && (len(xs) > fewFields || !sameNames(xs, ys) || !distinctNames(xs)) { // Mostly they need no sorting.
		xs, ys = x.Parts(xs), y.Parts(ys)
	}
	equal := sameNames(xs, ys)
	for i := 0; equal && i < len(xs); i++ {
		equal = b.equalJSON(xs[i].Value, ys[i].Value, depth+1)
	}
	return equal
}

func sameNames(xs, ys []lazyjson.Member) bool {
	return slices.EqualFunc(xs, ys, func(x, y lazyjson.Member) bool { return bytes.Equal(x.Name, y.Name) })
}

func distinctNames(members []lazyjson.Member) bool {
	for i := range members {
		for k := range i {
			if bytes.Equal(members[i].Name, members[k].Name) {
				return false
			}
		}
	}
	return true
}

// asKey spends the cost of hashing a key, and of the error that may quote it.
func asKey(vars interpreter.Activation, v ref.Val) ref.Val {
	if isMissing(v) {
		return types.WrapErr(errAbsent)
	}
	budgetOf(vars).read(v)
	return v
}

// asField spends the cost of copying a value into a message, such as google.protobuf.ListValue.
func asField(vars interpreter.Activation, v ref.Val) ref.Val {
	b := budgetOf(vars)
	b.spend(copyCost(b, v))
	return v
}

// length is the number of bytes in a string or bytes, and otherwise 0.
func length(v ref.Val) int64 {
	switch v := v.(type) {
	case types.String:
		return int64(len(v))
	case types.Bytes:
		return int64(len(v))
	}
	return 0
}

// count is the number of elements in a list or map, and otherwise 0.
func count(v ref.Val) int64 {
	switch v := v.(type) {
	case traits.Lister:
		return int64(v.Size().(types.Int))
	case traits.Mapper:
		return int64(v.Size().(types.Int))
	}
	return 0
}

// textOf is a string's text, and otherwise empty.
func textOf(v ref.Val) string {
	text, _ := v.(types.String)
	return string(text)
}
