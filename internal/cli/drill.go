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

	only, skip []string
	quick      bool
	probe      string
	namespace  string
	list       bool
	format     string
	junit      string
	commandLog string
	grace      time.Duration

	// Set by complete.
	command []string
	skipped []string
	cluster *steadywatch.Cluster
}

func (a *app) drillCommand() *cobra.Command {
	d := &drillCommand{app: a}
	cmd := &cobra.Command{
		Use:   "drill [--quick] [--probe URL] -- COMMAND...",
		Short: "Test how a program's watches handle faults",
		Long: `Break the watches of a program in any language, and judge how it recovers.

The program is started once for each fault, with a KUBECONFIG that points at a proxy
in front of your cluster. The drill writes nothing to the cluster, but the program's
own writes reach it. The report ends with the line that heals the failures.`,
		Example: a.examples(
			[2]string{"See in two minutes whether an operator loses its watches", "drill --quick -- python controller.py"},
			[2]string{"Play every drill, and see whether its health check tells the truth", "drill --probe http://localhost:8081/readyz -- ./operator"},
			[2]string{"See the traffic behind one verdict", "drill -v --only 410-event -- python controller.py"},
			[2]string{"In CI, with one known failure", "drill --skip stall --junit drill.xml --command-log operator.log -- ./operator"},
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
	flags.SetInterspersed(false) // Without --, the error is about that, and not about COMMAND's flags.
	flags.BoolVar(&d.quick, "quick", false, "Play only the most common faults, with less patience, and end within two minutes")
	flags.StringVar(&d.probe, "probe", "", "Also judge whether COMMAND's health check at this `URL` fails while it can see no change")
	flags.StringSliceVar(&d.only, "only", nil, "Play only this `fault`; repeatable")
	flags.StringSliceVar(&d.skip, "skip", nil, "Do not play this `fault`, such as one that is known to fail; repeatable")
	flags.BoolVar(&d.list, "list", false, "List the faults, and play none")
	flags.StringSliceVar(&d.options.Resources, "resource", nil, "Drill only the watches of this `plural`, such as pods or deployments.apps; repeatable")
	flags.DurationVar(&d.options.Patience, "patience", drill.DefaultPatience, "Give COMMAND this long to open a watch, and to bring it back after a fault")
	flags.StringVarP(&d.format, "output", "o", "table", "Print the verdicts in this `format`: table or json")
	flags.StringVar(&d.junit, "junit", "", "Also write the verdicts to this `file`, as JUnit XML")
	flags.StringVar(&d.commandLog, "command-log", "", "Write COMMAND's output to this `file` (default: standard error)")
	flags.StringVarP(&d.namespace, "namespace", "n", "", "Give COMMAND this default `namespace` (default: your own)")
	flags.DurationVar(&d.grace, "grace-period", 5*time.Second, "When ending COMMAND's processes, wait this long between SIGTERM and SIGKILL")
}

// complete checks the command line, and only then reads the files that it names.
func (d *drillCommand) complete(flags *pflag.FlagSet, args []string) error {
	d.command = args
	err := cmp.Or(
		refuseEmpty(flags, "junit", "command-log", "namespace", "resource", "only", "skip", "probe"),
		d.checkMode(flags), d.checkValues(), d.completeProbe(), d.chooseDrills(),
	)
	if err != nil || d.list {
		return err
	}
	if d.quick {
		d.options.TimeLimit = drill.QuickTime - min(d.grace+time.Second, drill.QuickTime/2) // The command has yet to end then.
	}
	if !flags.Changed("patience") {
		d.options.Patience = 0
	}
	cluster, namespace, err := d.connection.cluster(0, d.log)
	d.cluster, d.options.Proxy.Namespace = cluster, cmp.Or(d.namespace, namespace)
	return err
}

func (d *drillCommand) checkMode(flags *pflag.FlagSet) error {
	switch hasCommand := len(d.command) > 0; {
	case hasCommand && flags.ArgsLenAtDash() != 0:
		return usagef("unexpected argument %q: a command goes after --, as in: %s drill -- python controller.py", d.command[0], d.name)
	case d.list && (hasCommand || d.junit != ""):
		return usagef("--list plays no drill, so it takes no command and no --junit")
	case d.quick && len(d.only) > 0:
		return usagef("--quick and --only both choose the drills: give one of them")
	case !d.list && !hasCommand:
		return usagef("give a command after --, as in: %s drill -- python controller.py", d.name)
	}
	return nil
}

func (d *drillCommand) checkValues() error {
	switch {
	case d.format != "table" && d.format != "json":
		return usagef("--output is %q, and must be table or json", d.format)
	case d.options.Patience < drill.LeastPatience:
		return usagef("--patience is %v, and must be at least %v", d.options.Patience, drill.LeastPatience)
	case d.grace < 0:
		return usagef("--grace-period is %v, and must not be negative", d.grace)
	case d.namespace != "" && len(validation.IsDNS1123Label(d.namespace)) > 0:
		return usagef("--namespace: %q is not the name of a namespace", d.namespace)
	}
	for _, resource := range d.options.Resources {
		if len(validation.IsDNS1123Subdomain(resource)) > 0 {
			return usagef("--resource: %q is not a plural in lower case, such as pods or deployments.apps", resource)
		}
	}
	return nil
}

func (d *drillCommand) chooseDrills() error {
	if err := cmp.Or(d.checkFaults("only", d.only), d.checkFaults("skip", d.skip)); err != nil {
		return err
	}
	drills := drill.All()
	if d.quick {
		drills = drill.Quick()
	}
	for _, known := range drills {
		switch named := slices.Contains(d.only, known.Name); {
		case known.NeedsProbe() && d.probe == "" && !d.list:
			if named {
				return usagef("--only: %s judges only the probe, so it needs --probe", known.Name)
			}
		case !named && len(d.only) > 0:
		case slices.Contains(d.skip, known.Name):
			d.skipped = append(d.skipped, known.Name)
		default:
			d.options.Drills = append(d.options.Drills, known)
		}
	}
	if len(d.options.Drills) == 0 {
		return usagef("--skip leaves no drill to play")
	}
	return nil
}

func (d *drillCommand) checkFaults(flag string, names []string) error {
	for _, name := range names {
		var near []string
		for _, known := range drill.All() {
			if name != "" && strings.Contains(known.Name, name) {
				near = append(near, known.Name)
			}
		}
		switch {
		case len(near) == 0:
			return usagef("--%s: there is no fault %q; see %s drill --list", flag, name, d.name)
		case !slices.Contains(near, name):
			return usagef("--%s: there is no fault %q; did you mean %s?", flag, name, strings.Join(near, ", "))
		}
	}
	return nil
}
