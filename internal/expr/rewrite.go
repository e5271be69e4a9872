package expr

import (
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// No source text can spell these names, so only rewrite uses them.
const (
	rangeName   = "@range"
	partName    = "@part"
	noteName    = "@note"
	witnessName = "@witness"
)

// rangeFunction stands around what a loop such as map or exists runs over. It
// gives a map's keys an order, where cel-go has Go's random one, and makes null
// as absent as it is before a dot.
var rangeFunction = cel.Function(rangeName,
	cel.Overload("range", []*cel.Type{cel.TypeParamType("T")}, cel.TypeParamType("T"),
		cel.UnaryBinding(func(v ref.Val) ref.Val {
			switch v := v.(type) {
			case traits.Mapper:
				return orderedMap{v}
			case traits.Lister:
				return v
			case types.Null:
				return types.NewErr("no such key")
			}
			return types.NewErr("no such overload")
		})))

// partFunction stands around each part of an --on-change value. Without it, one
// absent field would make all of [a, b] absent, and hide changes to the other.
var partFunction = cel.Function(partName,
	cel.Overload("part", []*cel.Type{cel.DynType}, cel.DynType, cel.OverloadIsNonStrict(),
		cel.UnaryBinding(func(v ref.Val) ref.Val {
			if err, ok := v.(*types.Err); ok && isAbsence(err) {
				return absent
			}
			return v
		})))

// noteFunction stands around the right side of && and ||. When both sides fail,
// CEL returns the left one's error, so an absent field would hide a real failure.
var noteFunction = cel.Function(noteName,
	cel.Overload("note", []*cel.Type{cel.DynType, cel.DynType}, cel.DynType, cel.OverloadIsNonStrict(),
		cel.BinaryBinding(func(v, w ref.Val) ref.Val {
			if err, ok := v.(*types.Err); ok && !isAbsence(err) {
				w.(*witness).failure = err
			}
			return v
		})))

// A witness keeps what noteFunction saw in one evaluation.
type witness struct {
	types.Null // makes it a value that a variable can hold
	failure    error
}

type orderedMap struct{ traits.Mapper }

// Iterator implements [traits.Iterable].
func (m orderedMap) Iterator() traits.Iterator {
	return types.NewRefValList(types.DefaultTypeAdapter, sortedKeys(m.Mapper)).Iterator()
}

func sortedKeys(m traits.Mapper) []ref.Val {
	keys := elements(m)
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

func elements(of traits.Iterable) []ref.Val {
	var all []ref.Val
	for it := of.Iterator(); it.HasNext() == types.True; {
		all = append(all, it.Next())
	}
	return all
}

// rewrite puts the calls of the functions above into a parsed tree.
func rewrite(tree *ast.AST, r role) {
	w := rewriter{ExprFactory: ast.NewExprFactory(), places: tree.SourceInfo(), lastID: ast.MaxID(tree)}
	if !r.condition {
		w.wrapParts(tree.Expr())
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.ComprehensionKind {
			w.wrap(rangeName, e.AsComprehension().IterRange())
		}
		if call := e.AsCall(); call.FunctionName() == operators.LogicalAnd || call.FunctionName() == operators.LogicalOr {
			w.wrap(noteName, call.Args()[1], w.NewIdent(w.nextID(), witnessName))
		}
	}))
}

type rewriter struct {
	ast.ExprFactory
	places *ast.SourceInfo
	lastID int64
}

func (w *rewriter) nextID() int64 {
	w.lastID++
	return w.lastID
}

// wrap turns e into function(e, more...). Both have e's place in the source.
func (w *rewriter) wrap(function string, e ast.Expr, more ...ast.Expr) {
	inner := w.NewUnspecifiedExpr(w.nextID())
	inner.SetKindCase(e)
	if place, ok := w.places.GetOffsetRange(e.ID()); ok {
		w.places.SetOffsetRange(inner.ID(), place)
	}
	e.SetKindCase(w.NewCall(e.ID(), function, append([]ast.Expr{inner}, more...)...))
}

// wrapParts follows the lists and maps that end up in the result of e. It leaves
// those that are only an argument, since no function expects an absent value.
func (w *rewriter) wrapParts(e ast.Expr) {
	var parts, sources []ast.Expr
	switch e.Kind() {
	case ast.ListKind:
		parts = e.AsList().Elements()
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			parts = append(parts, entry.AsMapEntry().Value())
		}
	case ast.ComprehensionKind:
		sources = []ast.Expr{e.AsComprehension().LoopStep(), e.AsComprehension().Result()}
	case ast.CallKind:
		if call := e.AsCall(); call.FunctionName() == operators.Add || call.FunctionName() == operators.Conditional {
			sources = call.Args()
		}
	default:
	}
	for _, source := range slices.Concat(sources, parts) {
		w.wrapParts(source)
	}
	for _, part := range parts {
		w.wrap(partName, part)
	}
}
