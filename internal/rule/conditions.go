package rule

import (
	"encoding/json"
	"fmt"
	"log/slog"

	"github.com/steadywatch/steadywatch/internal/rule/expr"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// Conditions choose among the changes. With the zero value, all are delivered.
type Conditions struct {
	sources  map[string][]string // by flag
	version  string
	when     func(*json.RawMessage) bool
	onChange func(*json.RawMessage) any
	filter   *expr.Filter
	failures *counter
}

// Compile takes the CEL of --when, --on-change and --filter. Each may be empty. The
// result serves one rule.
func Compile(when, onChange, filter []string, log *slog.Logger) (c Conditions, err error) {
	c = Conditions{sources: map[string][]string{"when": when, "on-change": onChange, "filter": filter}, failures: new(counter)}
	opts := expr.Options{Log: log, Failed: c.failures.add}
	if len(when) > 0 {
		if c.when, err = expr.When(opts, when...); err != nil {
			return c, fmt.Errorf("--when: %w", err)
		}
		c.version = expr.Version(when...)
	}
	if len(onChange) > 0 {
		if c.onChange, err = expr.OnChange(opts, onChange...); err != nil {
			return c, fmt.Errorf("--on-change: %w", err)
		}
		c.version = expr.Version(onChange...)
	}
	if len(filter) > 0 {
		if c.filter, err = expr.NewFilter(opts, filter...); err != nil {
			return c, fmt.Errorf("--filter: %w", err)
		}
	}
	return c, nil
}

// pass reports whether an event that the library has delivered is wanted.
func (c *Conditions) pass(e *output.Event, log *slog.Logger) bool {
	if c.when != nil && e.Err != nil && e.AlertKey == "" {
		// It must not end a wait for the condition.
		log.Warn("object does not decode", "error", e.Err)
		return false
	}
	return c.filter == nil || c.filter.Match(e)
}

// over adapts an expression, which may be nil, to objects of type T.
func over[T, V any](expression func(*json.RawMessage) V, body func(*T) *json.RawMessage) func(*T) V {
	if expression == nil {
		return nil
	}
	return func(object *T) V { return expression(body(object)) }
}
