package expr

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

// Saved state holds what conditions were, and hashes of canonical values. Whoever
// changes the result of an expression must change its version, so that the saved
// objects are evaluated again.
//
// That needs the server's history: without it, an object that changed meanwhile
// counts as new. So an expression keeps the first version if the rules for absent
// fields and quantities cannot have changed its result.
const (
	firstRules   = "1:"
	currentRules = "2:"
)

// WhenVersion names the meaning of conditions, for [steadywatch.Options.FilterVersion].
// Layout and comments do not change it.
func WhenVersion(sources ...string) string { return version(sources, isPlainCondition) }

// OnChangeVersion is [WhenVersion] for values.
func OnChangeVersion(sources ...string) string { return version(sources, isPlainValue) }

func version(sources []string, isPlain func(ast.Expr) bool) string {
	rules, texts := firstRules, make([]string, len(sources))
	for i, source := range sources {
		var tree ast.Expr
		if texts[i], tree = normalize(source); tree == nil || !isPlain(tree) {
			rules = currentRules
		}
	}
	sum := sha256.Sum256([]byte(rules + strings.Join(texts, "\n")))
	return hex.EncodeToString(sum[:16])
}

// normalize returns source as it is if it does not parse.
func normalize(source string) (string, ast.Expr) {
	env, err := whenRole.environment()
	if err != nil {
		return source, nil
	}
	parsed, issues := env.Parse(source)
	if issues.Err() != nil {
		return source, nil
	}
	text, err := cel.AstToString(parsed)
	if err != nil {
		return source, nil
	}
	return text, parsed.NativeRep().Expr()
}

// isPlainCondition accepts fields that equal constants, joined by &&, ||, all and exists.
func isPlainCondition(e ast.Expr) bool {
	switch args := e.AsCall().Args(); e.AsCall().FunctionName() {
	case operators.LogicalAnd, operators.LogicalOr:
		return isPlainCondition(args[0]) && isPlainCondition(args[1])
	case operators.Equals, operators.In:
		return isField(args[0]) && isConstant(args[1]) && args[1].AsLiteral() != types.NullValue
	}
	return isField(e) || isPlainLoop(e, isPlainCondition)
}

// isPlainValue accepts fields, and lists of them that are written out or made by map.
func isPlainValue(e ast.Expr) bool {
	if e.Kind() == ast.ListKind {
		return !slices.ContainsFunc(e.AsList().Elements(), func(e ast.Expr) bool { return !isPlainValue(e) })
	}
	return isField(e) || isPlainLoop(e, func(step ast.Expr) bool {
		return step.AsCall().FunctionName() == operators.Add && isPlainValue(step.AsCall().Args()[1])
	})
}

func isPlainLoop(e ast.Expr, isPlainStep func(ast.Expr) bool) bool {
	loop := e.AsComprehension()
	return e.Kind() == ast.ComprehensionKind && !loop.HasIterVar2() && isField(loop.IterRange()) && isPlainStep(loop.LoopStep())
}

func isField(e ast.Expr) bool { return !strings.HasPrefix(pathOf(e)[0], "#") }
