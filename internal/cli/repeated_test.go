package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/cli/console"
)

func newRoot() *cobra.Command {
	return (&app{name: "steadywatch", console: console.New(nil, nil)}).rootCommand()
}

func TestNoFlagDropsItsFirstValue(t *testing.T) {
	var walk func(cmd *cobra.Command, path ...string)
	walk = func(cmd *cobra.Command, path ...string) {
		check := func(f *pflag.Flag) {
			checkRepeat(t, path, f, "--"+f.Name)
			if f.Shorthand != "" {
				checkRepeat(t, path, f, "-"+f.Shorthand)
			}
		}
		cmd.LocalFlags().VisitAll(check)
		cmd.InheritedFlags().VisitAll(check)
		for _, below := range cmd.Commands() {
			walk(below, append(path, below.Name())...)
		}
	}
	walk(newRoot())
}

// checkRepeat gives a flag two values, the first under the spelling. It must keep both, or be named in a usage error.
func checkRepeat(t *testing.T, path []string, f *pflag.Flag, spelling string) {
	t.Helper()
	values, ok := map[string][2]string{"bool": {"true", "false"}, "duration": {"1s", "2s"}, "int": {"1", "2"}}[f.Value.Type()]
	if !ok {
		values = [2]string{"first", "second"}
	}
	args := []string{spelling + "=" + values[0], "--" + f.Name + "=" + values[1]}
	if f.Value.Type() == "count" {
		args, values = []string{spelling, "--" + f.Name}, [2]string{"2", "2"}
	}

	cmd, _, _ := newRoot().Find(path)
	if err := cmd.ParseFlags(args); err != nil {
		err = cmd.FlagErrorFunc()(cmd, err)
		if !errors.As(err, new(usageError)) || !strings.HasPrefix(err.Error(), "--"+f.Name+" is given twice") {
			t.Errorf("%s %s: %v", path, args, err)
		}
	} else if got := cmd.Flag(f.Name).Value.String(); !strings.Contains(got, values[0]) || !strings.Contains(got, values[1]) {
		t.Errorf("%s %s: the value is %q", path, args, got)
	}
}
