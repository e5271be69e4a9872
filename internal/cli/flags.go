package cli

import (
	"strings"

	"github.com/spf13/pflag"
)

// refuseEmpty catches an unset shell variable, which would otherwise turn a flag
// off with no message.
func refuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		f := flags.Lookup(name)
		list, isList := f.Value.(pflag.SliceValue)
		if f.Changed && (strings.TrimSpace(f.Value.String()) == "" || isList && len(list.GetSlice()) == 0) {
			return usagef("--%s is empty", name)
		}
	}
	return nil
}

// refuseWithout refuses the flags that depend on one that was not given.
func refuseWithout(flags *pflag.FlagSet, needed string, dependents ...string) error {
	for _, name := range dependents {
		if flags.Changed(name) && !flags.Changed(needed) {
			return usagef("--%s needs --%s", name, needed)
		}
	}
	return nil
}
