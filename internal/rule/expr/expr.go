package expr

import (
	"encoding/json"
	"slices"

	"github.com/google/cel-go/common/types"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/engine/state"
)

// When compiles conditions over object that must all be true, for
// [steadywatch.Options.When].
func When(opts Options, sources ...string) (func(*json.RawMessage) bool, error) {
	all, err := compileAll(sources, whenRole, opts)
	if err != nil {
		return nil, err
	}
	return func(body *json.RawMessage) bool { return all.allTrue(&input{object: lazyNode(body)}) }, nil
}

// OnChange compiles values over object, for [steadywatch.Options.OnChange]. Equal
// values give equal results, in every run. If an evaluation fails, the result
// is one that only this version of the object has, so that the change passes.
func OnChange(opts Options, sources ...string) (func(*json.RawMessage) any, error) {
	all, err := compileAll(sources, onChangeRole, opts)
	if err != nil {
		return nil, err
	}
	return func(body *json.RawMessage) any {
		in := &input{object: lazyNode(body)}
		var text state.Encoded // one string, with commas between the values
		for i, p := range all {
			value, ok := p.eval(in)
			switch {
			case !ok:
				return "failed at " + in.metadata("resourceVersion")
			case i == 0:
				text = state.Encoded(value.(types.Bytes))
			default:
				text = append(append(text[:len(text)-1], ','), value.(types.Bytes)[1:]...)
			}
		}
		return text
	}, nil
}

// Filter is a condition over an event.
type Filter struct{ programs programs }

// NewFilter compiles conditions that must all be true.
func NewFilter(opts Options, sources ...string) (*Filter, error) {
	all, err := compileAll(sources, filterRole, opts)
	if err != nil {
		return nil, err
	}
	return &Filter{all}, nil
}

// Match reports whether e passes. A Synced event always does: it has no object.
func (f *Filter) Match(e *steadywatch.Event[json.RawMessage]) bool {
	in := eventInput(e)
	in.markUnsaved(e)
	return e.Type == steadywatch.Synced || f.programs.allTrue(in)
}

// NeedsObjects reports whether the filter reads oldObject, which only
// [steadywatch.Options.KeepObjects] provides.
func (f *Filter) NeedsObjects() bool {
	return slices.ContainsFunc(f.programs, func(p *program) bool { return p.reads(oldObjectName) })
}
