package expr

import (
	"fmt"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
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
