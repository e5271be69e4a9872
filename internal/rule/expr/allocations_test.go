// The race detector makes sync.Pool drop values at random, and regexp then allocates for each match.
//go:build !race

package expr

import (
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/cel-go/common/operators"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// It calls each overload, so a function that a new library brings is covered too.
func TestNoFunctionAllocatesFarBeyondItsCost(t *testing.T) {
	const size = 10_000
	arguments := map[string][]string{
		"string": {`object.s`, `""`, `"x"`, `"%s"`, `"1.0.0-" + object.s.replace("x", "1.") + "1"`},
		"bytes":  {`bytes(object.s)`},
		"int":    {`1`, `999`},
		"list":   {`object.names`, `[object.names, object.keys, object.s]`, `object.deep`, `lists.range(1000)`},
		"dyn":    {`object.s`, `object.names`, `object.keys`, `object.deep`},

		"kubernetes.URL":         {`url("/?" + object.s.replace("xx", "a&"))`},
		"kubernetes.NamedFormat": {`format.dns1123Subdomain()`, `format.uri()`},
	}
	arguments["A"], arguments["T"], arguments["V"] = arguments["dyn"], arguments["dyn"], arguments["dyn"]
	object, env := large(size), testkit.Value(onChangeRole.environment())
	in, limit := &input{object: lazyNode(object)}, newBudget(len(*object)).left
	canonical(in.object.value()) // Decoding is linear, and has no cost.
	tried, callable := map[string]bool{}, regexp.MustCompile(`^[a-z][\w.]*$|^(_[+<]_|@in)$`)
	for name, function := range env.Functions() {
		for _, overload := range function.OverloadDecls() {
			calls := [][]string{nil}
			for _, parameter := range overload.ArgTypes() {
				var longer [][]string
				for _, argument := range arguments[parameter.TypeName()] {
					for _, call := range calls {
						longer = append(longer, append(slices.Clone(call), "dyn("+argument+")"))
					}
				}
				calls = longer
			}
			for _, args := range calls {
				source := "type(" + formatCall(name, overload.IsMemberFunction(), args) + ")"
				longPattern := searches[name] != nil && strings.Contains(args[1], "object") // slow, and tested above
				if tried[source] || !callable.MatchString(name) || longPattern {
					continue
				}
				tried[source] = true
				p, err := compile(env, source, onChangeRole)
				if err != nil {
					continue // such as an old name of an operator
				}
				p.failures = newFailureLog(Options{Log: slog.New(slog.DiscardHandler)}, onChangeRole)
				bytes := allocated(func() { p.eval(in) })
				if spent := min(limit-in.budget.left, limit); bytes > 8*spent+64<<10 {
					t.Errorf("%s allocates %d bytes, and spends %d", source, bytes, spent)
				}
			}
		}
	}
	if len(tried) < 300 {
		t.Errorf("only %d calls were tried", len(tried))
	}
}

func formatCall(name string, member bool, args []string) string {
	if symbol, ok := operators.FindReverseBinaryOperator(name); ok {
		return strings.Join(args, " "+symbol+" ")
	}
	if member {
		name, args = args[0]+"."+name, args[1:]
	}
	return name + "(" + strings.Join(args, ", ") + ")"
}
