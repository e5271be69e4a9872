// Package expr owns the CEL expressions of the command: --when, --on-change and
// --filter. It compiles them, and evaluates them over JSON bodies.
//
// A field that is absent is no error: it makes a condition false. Any other
// failure is logged. Everything here is safe for concurrent use.
package expr

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"log/slog"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"

	"github.com/steadywatch/steadywatch"
)

// When compiles a condition over object, for [steadywatch.Options.When].
func When(source string, log *slog.Logger) (func(*json.RawMessage) bool, error) {
	p, err := compile(source, whenRole, log)
	if err != nil {
		return nil, err
	}
	return func(body *json.RawMessage) bool { return p.holds(&input{object: lazily(body)}) }, nil
}

// OnChange compiles a value over object, for [steadywatch.Options.OnChange]. Equal
// values give equal results, in every run. If the evaluation fails, the result
// is one that only this version of the object has, so that the change passes.
func OnChange(source string, log *slog.Logger) (func(*json.RawMessage) any, error) {
	p, err := compile(source, onChangeRole, log)
	if err != nil {
		return nil, err
	}
	return func(body *json.RawMessage) any {
		in := &input{object: lazily(body)}
		value, ok := p.eval(in)
		if !ok {
			return "failed at " + in.metadata("resourceVersion")
		}
		return canonical(value)
	}, nil
}

// Filter is a condition over an event's type, object and oldObject.
type Filter struct{ program *program }

// NewFilter compiles a filter.
func NewFilter(source string, log *slog.Logger) (*Filter, error) {
	p, err := compile(source, filterRole, log)
	if err != nil {
		return nil, err
	}
	return &Filter{p}, nil
}

// Match reports whether e passes. A Synced event always does: it has no object.
func (f *Filter) Match(e *steadywatch.Event[json.RawMessage]) bool {
	return e.Type == steadywatch.Synced ||
		f.program.holds(&input{eventType: types.String(e.Type), object: lazily(e.Object), old: lazily(e.Old)})
}

// NeedsObjects reports whether the filter reads oldObject, which only
// [steadywatch.Options.KeepObjects] provides.
func (f *Filter) NeedsObjects() bool { return f.program.reads(oldObjectName) }

// FilterVersion names the meaning of source, for
// [steadywatch.Options.FilterVersion]. Layout and comments do not change it. It
// is empty for an empty source.
func FilterVersion(source string) string {
	if source == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(canonicalForm + normalize(source)))
	return hex.EncodeToString(sum[:16])
}

// normalize returns source as it is if it does not parse.
func normalize(source string) string {
	env, err := whenRole.environment()
	if err != nil {
		return source
	}
	parsed, issues := env.Parse(source)
	if issues.Err() != nil {
		return source
	}
	text, err := cel.AstToString(parsed)
	if err != nil {
		return source
	}
	return text
}
