package cli

import (
	"cmp"
	"encoding/json"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/expr"
	"github.com/steadywatch/steadywatch/internal/output"
)

// conditions are the expressions that choose among the changes.
type conditions struct {
	whenSource, onChangeSource, filterSource string

	// Set by complete; nil without their flags.
	when     func(*json.RawMessage) bool
	onChange func(*json.RawMessage) any
	filter   *expr.Filter
	log      *slog.Logger
}

func (c *conditions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.whenSource, "when", "", "Deliver only the change that makes this `CEL` condition over object true")
	flags.StringVar(&c.onChangeSource, "on-change", "", "Deliver a modification only if this `CEL` value over object has changed")
	flags.StringVar(&c.filterSource, "filter", "", "Deliver only the events that meet this `CEL` condition over type, object and oldObject")
}

func (c *conditions) complete(flags *pflag.FlagSet, log *slog.Logger) error {
	err := refuseEmpty(flags, "when", "on-change", "filter")
	if err != nil {
		return err
	}
	c.log = log
	switch {
	case c.whenSource != "" && c.onChangeSource != "":
		return usagef("--when and --on-change cannot be combined, since each decides which modifications count; --filter goes with either")
	case c.whenSource != "":
		if c.when, err = expr.When(c.whenSource, log); err != nil {
			return usagef("--when: %w", err)
		}
	case c.onChangeSource != "":
		if c.onChange, err = expr.OnChange(c.onChangeSource, log); err != nil {
			return usagef("--on-change: %w", err)
		}
	}
	if c.filterSource != "" {
		if c.filter, err = expr.NewFilter(c.filterSource, log); err != nil {
			return usagef("--filter: %w", err)
		}
	}
	return nil
}

func (c *conditions) version() string {
	return expr.FilterVersion(cmp.Or(c.whenSource, c.onChangeSource))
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
