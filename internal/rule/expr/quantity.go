package expr

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// In JSON a quantity is a string, and as text "500m" comes after "2".
var errQuantityAsText = errors.New("quantities cannot be ordered as text: write quantity(a).isGreaterThan(quantity(b)), or isLessThan")

// quantityText is stricter than Kubernetes' parser, to which a name such as "m" is zero.
var quantityText = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$`)

func isQuantityText(v ref.Val) bool { return length(v) <= 64 && quantityText.MatchString(textOf(v)) }

func isOrdering(function string) bool {
	return function == operators.Less || function == operators.LessEquals || function == operators.Greater || function == operators.GreaterEquals
}

// orderedBy returns the check of whether a call would order quantities as text, or
// nil for a function that orders nothing.
func orderedBy(function string) func(args []ref.Val) bool {
	switch {
	case isOrdering(function):
		return func(args []ref.Val) bool {
			return areQuantities(args) || isNumber(args[0]) && isQuantityText(args[1]) || isNumber(args[1]) && isQuantityText(args[0])
		}
	case slices.Contains([]string{"sort", sortByKeys, "isSorted", "min", "max"}, function):
		return func(args []ref.Val) bool {
			keys, ok := args[len(args)-1].(traits.Lister)
			return ok && count(keys) > 1 && isQuantityText(keys.Get(types.IntZero)) && areQuantities(slices.Collect(elements(keys)))
		}
	}
	return nil
}

// areQuantities leaves out whole numbers of one length, such as the dates 20261231
// and 20270101. As text they have the same order.
func areQuantities(values []ref.Val) bool {
	return !slices.ContainsFunc(values, func(v ref.Val) bool { return length(v) == 0 || !isQuantityText(v) }) &&
		slices.ContainsFunc(values, func(v ref.Val) bool {
			return length(v) != length(values[0]) || strings.Trim(textOf(v), "0123456789") != ""
		})
}

func isNumber(v ref.Val) bool {
	return v.Type() == types.IntType || v.Type() == types.UintType || v.Type() == types.DoubleType
}

// resourceLists are the fields in which Kubernetes keeps a quantity for each resource.
var resourceLists = []string{"limits", "requests", "capacity", "allocatable", "hard", "used", "usage", "overhead"}

// quantityValidator refuses at the start what the text of an expression shows.
// If it were found only on an object, the mistake would lose that object's event.
type quantityValidator struct{}

// Name implements [cel.ASTValidator].
func (quantityValidator) Name() string { return "steadywatch.quantities" }

// Validate implements [cel.ASTValidator].
func (quantityValidator) Validate(_ *cel.Env, _ cel.ValidatorConfig, tree *ast.AST, issues *cel.Issues) {
	isLiteral := func(e ast.Expr) bool { return e.Kind() == ast.LiteralKind && isQuantityText(e.AsLiteral()) }
	isSize := func(e ast.Expr) bool { return isLiteral(e) && strings.HasSuffix(textOf(e.AsLiteral()), "i") }
	isResource := func(e ast.Expr) bool {
		path := pathOf(e)
		return len(path) > 2 && slices.Contains(resourceLists, path[len(path)-2])
	}
	ast.PreOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if args := e.AsCall().Args(); isOrdering(e.AsCall().FunctionName()) &&
			(slices.ContainsFunc(args, isSize) || slices.ContainsFunc(args, isResource) && slices.ContainsFunc(args, isLiteral)) {
			issues.ReportErrorAtID(e.ID(), "%v", errQuantityAsText)
		}
	}))
}

var quantityDigits = regexp.MustCompile(`^[+-]?[\d.]*(?:[eE][+-]?(\d+))?`)

// maxQuantityDigits bounds a quantity with its zeros written out, as Kubernetes
// does to round or compare it. 1e999999999 would take hours.
const maxQuantityDigits = 1000

func quantityCost(_ *budget, args []ref.Val) int64 {
	text := textOf(args[0])
	parts := quantityDigits.FindStringSubmatch(text[:min(len(text), 4*maxQuantityDigits)])
	exponent, _ := strconv.ParseInt(parts[1], 10, 32) // Too large gives the largest.
	digits := int64(len(parts[0])) + exponent
	if digits > maxQuantityDigits && (len(parts[0]) > maxQuantityDigits || len(parts[0]) == len(text)) {
		return math.MaxInt64 / 2
	}
	return 256 + 4*(length(args[0])+min(digits, maxQuantityDigits))
}
