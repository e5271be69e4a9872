package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// pflag lets the last of a flag's values win. Here no value is dropped: a flag
// either takes them all, or refuses a second one.

// refuseRepeats wraps each flag of cmd and the commands below it that can hold
// only one value.
func refuseRepeats(cmd *cobra.Command) {
	wrap := func(f *pflag.Flag) {
		switch f.Value.(type) {
		case pflag.SliceValue, *expressions, *selector, *singleValue:
		default:
			if f.Value.Type() != "count" {
				f.Value = &singleValue{Value: f.Value}
			}
		}
		if f.DefValue == "0s" {
			f.DefValue = "0" // The help leaves out a zero, and knows "0s" only by the value's Go type.
		}
	}
	cmd.Flags().VisitAll(wrap)
	cmd.PersistentFlags().VisitAll(wrap)
	for _, below := range cmd.Commands() {
		refuseRepeats(below)
	}
}

var errRepeated = errors.New("is given twice with different values, and takes only one")

// A singleValue refuses a second value. The same one again is harmless, and an alias
// often supplies it.
type singleValue struct {
	pflag.Value
	given *string
}

func (s *singleValue) Set(text string) error {
	if s.given != nil && *s.given != text {
		return errRepeated
	}
	s.given = &text
	return s.Value.Set(text)
}

// flagError reports a repeat without the value, which may be a token.
func flagError(_ *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && errors.Is(err, errRepeated) {
		return usagef("--%s %w", invalid.GetFlag().Name, errRepeated)
	}
	return usageError{err}
}

// A selector requires what each of its values requires.
type selector string

func (s *selector) Set(text string) error {
	switch {
	case strings.TrimSpace(string(*s)) == "":
		*s = selector(text)
	case strings.TrimSpace(text) != "" && text != string(*s):
		*s += selector("," + text)
	}
	return nil
}

func (s *selector) String() string { return string(*s) }
func (*selector) Type() string     { return "string" }

// expressions are the values of a flag that takes CEL. They stay apart, so that
// an error's line and column are those of what the user wrote.
type expressions []string

func (e *expressions) Set(source string) error {
	if !slices.Contains(*e, source) {
		*e = append(*e, source)
	}
	return nil
}

func (e *expressions) String() string { return strings.Join(*e, "\n") }
func (*expressions) Type() string     { return "string" }
