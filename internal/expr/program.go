package expr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
)

// A program is a compiled expression.
type program struct {
	runnable cel.Program
	tree     *ast.AST
	failures *failureLog
}

// absent is the value of an expression that reads a field which is not there.
var absent = types.OptionalNone

// isAbsence goes by the text, because cel-go does not export these errors.
func isAbsence(err error) bool {
	return strings.HasPrefix(err.Error(), "no such key") || strings.HasPrefix(err.Error(), "index out of bounds")
}

// eval logs a failure, and then reports false.
func (p *program) eval(in *input) (value ref.Val, ok bool) {
	value, _, err := p.runnable.Eval(in)
	switch {
	case err == nil:
		return value, true
	case isAbsence(err) && in.witness.failure == nil:
		return absent, true
	case isAbsence(err):
		err = in.witness.failure
	}
	p.failures.report(in, causeOf(err)+p.placeOf(err))
	return nil, false
}

// holds evaluates a condition.
func (p *program) holds(in *input) bool {
	value, ok := p.eval(in)
	if !ok || value == absent || value == types.NullValue {
		return false
	}
	if value.Type() != types.BoolType {
		p.failures.report(in, "the result is of type "+value.Type().TypeName()+", not bool")
	}
	return value == types.True
}

// placeOf returns " at LINE:COLUMN", or nothing if err has no place.
func (p *program) placeOf(err error) string {
	if failure, ok := errors.AsType[*types.Err](err); ok {
		if at := p.tree.SourceInfo().GetStartLocation(failure.NodeID()); at.Line() > 0 {
			return fmt.Sprintf(" at %d:%d", at.Line(), at.Column()+1)
		}
	}
	return ""
}

func (p *program) reads(variable string) bool {
	for _, reference := range p.tree.ReferenceMap() {
		if reference.Name == variable {
			return true
		}
	}
	return false
}
