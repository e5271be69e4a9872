package cli

import (
	"encoding/json"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/rule/expr"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// conditions are the expressions that choose among the changes.
type conditions struct {
	whenSources, onChangeSources, filterSources expressions

	// Set by complete; nil without their flags.
	when     func(*json.RawMessage) bool
	onChange func(*json.RawMessage) any
	filter   *expr.Filter
	log      *slog.Logger
}

func (c *conditions) addFlags(flags *pflag.FlagSet) {
	flags.Var(&c.whenSources, "when", "Deliver only the change that makes this `CEL` condition over object true; if repeated, all must be")
	flags.Var(&c.onChangeSources, "on-change", "Deliver a modification only if this `CEL` value over object has changed; if repeated, any may")
	flags.Var(&c.filterSources, "filter", "Deliver only the events that meet this `CEL` condition over type, object and oldObject; if repeated, all")
}

func (c *conditions) complete(flags *pflag.FlagSet, log *slog.Logger) error {
	err := refuseEmpty(flags, "when", "on-change", "filter")
	if err != nil {
		return err
	}
	c.log = log
	switch {
	case c.whenSources != nil && c.onChangeSources != nil:
		return usagef("--when and --on-change cannot be combined, since each decides which modifications count; --filter goes with either")
	case c.whenSources != nil:
		if c.when, err = expr.When(log, c.whenSources...); err != nil {
			return usagef("--when: %w", err)
		}
	case c.onChangeSources != nil:
		if c.onChange, err = expr.OnChange(log, c.onChangeSources...); err != nil {
			return usagef("--on-change: %w", err)
		}
	}
	if c.filterSources != nil {
		if c.filter, err = expr.NewFilter(log, c.filterSources...); err != nil {
			return usagef("--filter: %w", err)
		}
	}
	return nil
}

func (c *conditions) version() string {
	switch {
	case c.when != nil:
		return expr.Version(c.whenSources...)
	case c.onChange != nil:
		return expr.Version(c.onChangeSources...)
	}
	return ""
}

func (c *conditions) needObjects() bool { return c.filter != nil && c.filter.NeedsObjects() }

// pass reports whether an event that the library has let through is wanted.
func (c *conditions) pass(e *output.Event) bool {
	if c.when != nil && e.Err != nil {
		// It must not end a wait for the condition.
		c.log.Warn("object does not decode", "error", e.Err)
		return false
	}
	return c.filter == nil || c.filter.Match(e)
}

// over adapts an expression, which may be nil, to the objects that travel.
func over[T, V any](expression func(*json.RawMessage) V, asJSON func(*T) *json.RawMessage) func(*T) V {
	if expression == nil {
		return nil
	}
	return func(object *T) V { return expression(asJSON(object)) }
}
