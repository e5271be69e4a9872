package expr

import (
	"iter"
	"math/bits"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"

	"github.com/steadywatch/steadywatch/internal/support/lazyjson"
)

// asRange wraps what a loop such as map or exists runs over. It gives a
// map's keys an order, where cel-go has Go's random one, and treats null as
// absent, as a field selection does.
func asRange(vars interpreter.Activation, v ref.Val) ref.Val {
	switch v := v.(type) {
	case traits.Mapper:
		return orderedMap{v, budgetOf(vars).sortedKeys(v)}
	case traits.Lister:
		return v
	case types.Null, absentValue:
		return types.WrapErr(errAbsent)
	}
	return types.MaybeNoSuchOverloadErr(v)
}

// asStep spends on each iteration of a loop, according to the size of its body.
func asStep(body ast.Expr) hook {
	var cost int64
	ast.PostOrderVisit(body, ast.NewExprVisitor(func(e ast.Expr) {
		switch {
		case isConstant(e):
			cost++
		case e.Kind() == ast.ListKind:
			cost += listCost + elementCost*int64(e.AsList().Size())
		case e.Kind() == ast.MapKind:
			cost += mapCost + entryCost*int64(e.AsMap().Size())
		default:
			cost += nodeCost
		}
	}))
	return func(vars interpreter.Activation, v ref.Val) ref.Val {
		budgetOf(vars).spend(cost)
		return v
	}
}

type orderedMap struct {
	traits.Mapper
	keys []ref.Val
}

// Iterator implements [traits.Iterable].
func (m orderedMap) Iterator() traits.Iterator {
	return listOf(m.keys).Iterator()
}

func listOf(values []ref.Val) traits.Lister {
	return types.NewRefValList(types.DefaultTypeAdapter, values)
}

func (b *budget) sortedKeys(m traits.Mapper) []ref.Val {
	keys := slices.AppendSeq(make([]ref.Val, 0, count(m)), elements(m))
	for _, key := range keys {
		b.spend(sortCost(length(key), len(keys)))
	}
	if _, sorted := m.(*object); sorted {
		return keys
	}
	slices.SortFunc(keys, func(a, b ref.Val) int {
		if a, ok := a.(traits.Comparer); ok {
			if order, ok := a.Compare(b).(types.Int); ok {
				return int(order)
			}
		}
		return strings.Compare(a.Type().TypeName(), b.Type().TypeName())
	})
	return keys
}

// sortCost is for one of so many keys.
func sortCost(length int64, keys int) int64 {
	return entryCost + length + elementCost*int64(bits.Len(uint(keys)))
}

// sortingCost is the sum of sortCost over all keys of a value.
func sortingCost(size lazyjson.Size) int64 {
	return entryCost*size.Names + size.NameText + elementCost*size.Comparisons
}

// elements yields a list's elements, or a map's keys.
func elements(of traits.Iterable) iter.Seq[ref.Val] {
	return func(yield func(ref.Val) bool) {
		for it := of.Iterator(); it.HasNext() == types.True; {
			if !yield(it.Next()) {
				return
			}
		}
	}
}
