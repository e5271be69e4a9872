package expr

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/ext"
	"k8s.io/apiserver/pkg/cel/library"
)

// costLimit bounds one evaluation. It is what Kubernetes allows one expression.
const costLimit = 1_000_000

// The names of the variables.
const (
	objectName    = "object"
	oldObjectName = "oldObject"
	typeName      = "type"
)

// A role is one of the uses of an expression.
type role struct {
	flag      string
	condition bool   // the result must be a bool
	event     bool   // it sees type and oldObject too
	onFailure string // for the log
}

var (
	whenRole     = role{flag: "--when", condition: true, onFailure: "the condition counts as false"}
	onChangeRole = role{flag: "--on-change", onFailure: "the change is delivered"}
	filterRole   = role{flag: "--filter", condition: true, event: true, onFailure: "the event is left out"}
)

func (r role) environment() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.Variable(objectName, cel.MapType(cel.StringType, cel.DynType)),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.DefaultUTCTimeZone(true),
		cel.EnableMacroCallTracking(), // to print an expression as it was written
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals()),
		ext.Strings(), ext.Lists(), ext.Sets(), ext.Math(), ext.Encoders(), ext.Bindings(), ext.TwoVarComprehensions(),
		library.URLs(), library.Regex(), library.Lists(), library.Quantity(), library.IP(), library.CIDR(), library.Format(),
		library.SemverLib(library.SemverVersion(1)),
		rangeFunction, partFunction, noteFunction, cel.Variable(witnessName, cel.DynType),
	}
	if r.event {
		options = append(options, cel.Variable(typeName, cel.StringType), cel.Variable(oldObjectName, cel.DynType))
	}
	return cel.NewEnv(options...)
}

// compile returns an error that shows the line of source, and a mark under the
// place of the mistake.
func compile(source string, r role, log *slog.Logger) (*program, error) {
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("the expression is empty")
	}
	env, err := r.environment()
	if err != nil {
		return nil, err
	}
	// Mistakes are looked for in what the user wrote, before it is rewritten.
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, explain(issues, env)
	}
	if result := checked.OutputType(); r.condition && result.Kind() != types.BoolKind && result.Kind() != types.DynKind {
		issues = cel.NewIssuesWithSourceInfo(common.NewErrors(checked.Source()), checked.NativeRep().SourceInfo())
		issues.ReportErrorAtID(checked.NativeRep().Expr().ID(), "a condition must be a bool, and this is of type %s", cel.FormatCELType(result))
		return nil, explain(issues, env)
	}

	parsed, _ := env.Parse(source) // it has just parsed
	rewrite(parsed.NativeRep(), r)
	if checked, issues = env.Check(parsed); issues.Err() != nil {
		return nil, explain(issues, env)
	}
	runnable, err := env.Program(checked, cel.CostLimit(costLimit), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, fmt.Errorf("invalid expression: %w", err)
	}
	return &program{runnable: runnable, tree: checked.NativeRep(), failures: newFailureLog(log, r)}, nil
}

var undeclared = regexp.MustCompile(`undeclared reference to '(.*)' \(in container ''\)`)

// explain keeps the first mistake: those after it mostly follow from it.
func explain(issues *cel.Issues, env *cel.Env) error {
	first, _, _ := strings.Cut(issues.String(), "\nERROR: ")
	if match := undeclared.FindStringSubmatch(first); match != nil {
		first = strings.Replace(first, " (in container '')", suggestion(match[1], env), 1)
	}
	return errors.New("at " + strings.TrimPrefix(first, "ERROR: <input>:"))
}

// suggestion offers the variable or function whose name is nearest, if one is near.
func suggestion(name string, env *cel.Env) string {
	known := slices.Sorted(maps.Keys(env.Functions()))
	for _, v := range env.Variables() {
		known = append(known, v.Name())
	}
	distance := func(to string) int { return levenshtein.ComputeDistance(name, to) }
	nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	if d := distance(nearest); d == 0 || d > min(2, len(name)/3) {
		return ""
	}
	return fmt.Sprintf(" (did you mean '%s'?)", nearest)
}
