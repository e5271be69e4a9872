package expr

import (
	"errors"
	"reflect"
	"strings"

	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// To cel-go, an absent field is an error, which spreads to all that is made from
// it. The hooks here stop it at the nearest test, as a label selector does. They
// only ever replace an error, so what has a value in Kubernetes has the same here.

var errAbsent = errors.New("no such key")

// absent represents an absent field in a list or map, which cannot hold an error.
var absent ref.Val = absentValue{}

type absentValue struct{}

var absentType = types.NewOpaqueType("absent")

func (absentValue) ConvertToNative(reflect.Type) (any, error) { return nil, errAbsent }
func (absentValue) ConvertToType(ref.Type) ref.Val            { return types.WrapErr(errAbsent) }
func (absentValue) Equal(other ref.Val) ref.Val               { return types.Bool(other == absent) }
func (absentValue) Type() ref.Type                            { return absentType }
func (absentValue) Value() any                                { return nil }

// isAbsent compares the error's text, because cel-go does not export these errors.
func isAbsent(vars interpreter.Activation, v ref.Val) bool {
	err, ok := v.(*types.Err)
	if !ok {
		return v == absent
	}
	text := err.Error()
	budgetOf(vars).spend(errorCost + int64(len(text))) // It quotes the key.
	return strings.HasPrefix(text, errAbsent.Error()) || strings.HasPrefix(text, "index out of bounds") || text == "optional.none() dereference"
}

// asCondition wraps each place where a bool is needed or made.
func asCondition(vars interpreter.Activation, v ref.Val) ref.Val {
	if v == types.NullValue || isAbsent(vars, v) {
		return types.False
	}
	return v
}

// asElement keeps one absent field from making all of [a, b] absent.
func asElement(vars interpreter.Activation, v ref.Val) ref.Val {
	if isAbsent(vars, v) {
		return absent
	}
	return v
}

// asOptional makes a.?b empty also where a is absent.
func asOptional(vars interpreter.Activation, v ref.Val) ref.Val {
	switch {
	case isAbsent(vars, v):
		return types.OptionalNone
	case v.Type() == types.OptionalType:
		return v
	}
	return types.MaybeNoSuchOverloadErr(v)
}

// equality plans == or !=. An absent field is equal to null, so that "!= null"
// asks whether it is set. With sameField, one that was absent and still is has
// not changed. It is equal to nothing else.
func equality(call interpreter.InterpretableCall, sameField bool) *step {
	left, right, negated := call.Args()[0], call.Args()[1], call.Function() == operators.NotEquals
	return &step{call.ID(), func(vars interpreter.Activation) ref.Val {
		a, b := asElement(vars, left.Eval(vars)), asElement(vars, right.Eval(vars))
		var equal ref.Val
		switch {
		case types.IsError(a):
			return a
		case types.IsError(b):
			return b
		case a == absent && b == absent:
			equal = types.Bool(sameField)
		case a == absent || b == absent:
			equal = types.Bool(a == types.NullValue || b == types.NullValue)
		case sameField:
			equal = budgetOf(vars).equalVersions(a, b)
		default:
			equal = budgetOf(vars).equal(a, b)
		}
		if negated {
			return types.Bool(equal != types.True)
		}
		return types.LabelErrNode(call.ID(), equal)
	}}
}

func isMissing(v ref.Val) bool { return v == absent || v == types.NullValue }

// lacksValue reports whether an argument, or an element of one, is null or absent.
// Then a function's failure is not a mistake in the expression.
func lacksValue(b *budget, args []ref.Val) bool {
	for _, arg := range args {
		if isMissing(arg) {
			return true
		}
		if list, ok := arg.(traits.Lister); ok {
			b.spend(elementCost * count(list))
			for element := range elements(list) {
				if isMissing(element) {
					return true
				}
			}
		}
	}
	return false
}
