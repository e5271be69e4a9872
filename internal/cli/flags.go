package cli

import (
	"strings"

	"github.com/spf13/pflag"
)

// refuseEmpty catches an unset shell variable, which would otherwise turn a flag
// off without a word.
func refuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if f := flags.Lookup(name); f.Changed && strings.TrimSpace(f.Value.String()) == "" {
			return usagef("--%s is empty", name)
		}
	}
	return nil
}

// refuseWithout refuses the companions of a flag that was not given.
func refuseWithout(flags *pflag.FlagSet, needed string, companions ...string) error {
	for _, name := range companions {
		if flags.Changed(name) && !flags.Changed(needed) {
			return usagef("--%s needs --%s", name, needed)
		}
	}
	return nil
}
