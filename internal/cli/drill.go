package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/drill"
)

// drillCommand is the command drill.
type drillCommand struct {
	*app
	options drill.Options

	only       []string
	list       bool
	format     string
	junit      string
	commandLog string
	grace      time.Duration

	// Set by complete.
	command []string
	cluster *steadywatch.Cluster
}

func (a *app) drillCommand() *cobra.Command {
	d := &drillCommand{app: a}
	cmd := &cobra.Command{
		Use:   "drill [--only FAULT,...] -- COMMAND...",
		Short: "Test how a program's watches handle faults",
		Long: `Put the watches of a program in any language through faults, and judge them on the wire.

The program is started once for each fault, with a KUBECONFIG that points at a proxy
in front of your cluster. The drill writes nothing to the cluster, but the program's
own writes reach it.`,
		Example: a.examples(
			[2]string{"Drill an operator", "drill -- python controller.py"},
			[2]string{"See the traffic behind one verdict", "drill -v --only 410-event -- python controller.py"},
			[2]string{"In CI", "drill --junit drill.xml --command-log operator.log -- ./operator"},
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := d.complete(cmd.Flags(), args); err != nil {
				return err
			}
			if d.list {
				return d.print(d.options.Drills, drill.List(d.options.Drills))
			}
			return d.run(cmd.Context())
		},
	}
	d.addFlags(cmd.Flags())
	return cmd
}

func (d *drillCommand) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringSliceVar(&d.only, "only", nil, "Play only this `fault`; repeatable")
	flags.BoolVar(&d.list, "list", false, "List the faults, and play none")
	flags.StringSliceVar(&d.options.Resources, "resource", nil, "Drill only the watches of this `plural`, such as pods or deployments.apps; repeatable")
	flags.DurationVar(&d.options.Patience, "patience", drill.DefaultPatience, "Give COMMAND this long to open a watch, and to bring it back after a fault")
	flags.StringVarP(&d.format, "output", "o", "table", "Print the verdicts in this `format`: table or json")
	flags.StringVar(&d.junit, "junit", "", "Also write the verdicts to this `file`, as JUnit XML")
	flags.StringVar(&d.commandLog, "command-log", "", "Write COMMAND's output to this `file` (default: standard error)")
	flags.StringVarP(&d.options.Proxy.Namespace, "namespace", "n", "", "Give COMMAND this default `namespace` (default: your own)")
	flags.DurationVar(&d.grace, "grace-period", 5*time.Second, "When ending COMMAND's processes, wait this long between SIGTERM and SIGKILL")
}

// complete checks the command line, and only then reads the files that it names.
func (d *drillCommand) complete(flags *pflag.FlagSet, args []string) error {
	d.command = args
	err := cmp.Or(refuseEmpty(flags, "junit", "command-log", "namespace", "resource", "only"), d.checkMode(flags), d.checkValues(), d.chooseDrills())
	if err != nil || d.list {
		return err
	}
	cluster, namespace, err := d.connection.cluster(0, d.log)
	d.cluster, d.options.Proxy.Namespace = cluster, cmp.Or(d.options.Proxy.Namespace, namespace)
	return err
}

func (d *drillCommand) checkMode(flags *pflag.FlagSet) error {
	switch hasCommand := len(d.command) > 0; {
	case hasCommand && flags.ArgsLenAtDash() != 0:
		return usagef("unexpected argument %q: a command goes after --, as in: %s drill -- python controller.py", d.command[0], d.name)
	case d.list && (hasCommand || d.junit != ""):
		return usagef("--list plays no drill, so it takes no command and no --junit")
	case !d.list && !hasCommand:
		return usagef("give a command after --, as in: %s drill -- python controller.py", d.name)
	}
	return nil
}

func (d *drillCommand) checkValues() error {
	switch namespace := d.options.Proxy.Namespace; {
	case d.format != "table" && d.format != "json":
		return usagef("--output is %q, and must be table or json", d.format)
	case d.options.Patience < drill.LeastPatience:
		return usagef("--patience is %v, and must be at least %v", d.options.Patience, drill.LeastPatience)
	case d.grace < 0:
		return usagef("--grace-period is %v, and must not be negative", d.grace)
	case namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0:
		return usagef("--namespace: %q is not the name of a namespace", namespace)
	}
	for _, resource := range d.options.Resources {
		if len(validation.IsDNS1123Subdomain(resource)) > 0 {
			return usagef("--resource: %q is not a plural in lower case, such as pods or deployments.apps", resource)
		}
	}
	return nil
}

func (d *drillCommand) chooseDrills() error {
	d.options.Drills = drill.All()
	if len(d.only) == 0 {
		return nil
	}
	for _, name := range d.only {
		var near []string
		for _, known := range d.options.Drills {
			if name != "" && strings.Contains(known.Name, name) {
				near = append(near, known.Name)
			}
		}
		switch {
		case len(near) == 0:
			return usagef("--only: there is no fault %q; see %s drill --list", name, d.name)
		case !slices.Contains(near, name):
			return usagef("--only: there is no fault %q; did you mean %s?", name, strings.Join(near, ", "))
		}
	}
	d.options.Drills = slices.DeleteFunc(d.options.Drills, func(known drill.Drill) bool { return !slices.Contains(d.only, known.Name) })
	return nil
}
