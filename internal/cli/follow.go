package cli

import (
	"bufio"
	"cmp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// follow is the command of that name.
type follow struct {
	*app
	selection  selection
	conditions conditions
	state      savedState
	delivery   deliveryFlags
	election   leaderFlags
	exit       exitFlags
	listen     listenFlag
	timing     timingFlags

	format       string
	metadataOnly bool
	keepObjects  bool
	skipExisting bool
	showSynced   bool

	// Set by complete.
	printing   sink.Sink
	config     *rest.Config
	namespaces []string
}

func (a *app) followCommand() *cobra.Command {
	f := &follow{app: a}
	cmd := &cobra.Command{
		Use:        "follow RESOURCE[,RESOURCE...] [NAME]",
		SuggestFor: []string{"get", "watch"},
		Short:      "Print every change to some resources, through any outage",
		Long: `Print the objects that exist, then every change to them, once and in order.

Every failure of the network or the server is retried. Standard error says when
a stream stops being live and why, and when it is live again.`,
		Example: a.examples(
			[2]string{"Follow the pods of all namespaces", "follow pods -A"},
			[2]string{"Follow two resources in two namespaces, as lines of JSON", "follow deploy,svc -n shop -n billing -o json"},
			[2]string{"Wait up to five minutes for a Secret to exist", "follow secret/tls --exit-after 1 --timeout 5m"},
			[2]string{"Run a command for each Pod that finishes, across restarts", `follow pods -A --when 'object.status.phase == "Succeeded"' --state ./state --exec ./count.sh`},
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.complete(cmd.Flags(), args); err != nil {
				return err
			}
			return f.run(cmd.Context())
		},
	}
	f.addFlags(cmd.Flags())
	return cmd
}

func (f *follow) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	f.selection.addFlags(flags)
	f.conditions.addFlags(flags)
	flags.StringVarP(&f.format, "output", "o", "table", "Print events in this `format`: "+output.Formats())
	flags.BoolVar(&f.metadataOnly, "metadata-only", false, "Ask the server for metadata only")
	flags.BoolVar(&f.keepObjects, "keep-objects", false, "Keep the objects in memory, for oldObject and for whole objects on inferred deletions")
	flags.BoolVar(&f.skipExisting, "skip-existing", false, "Leave out the objects that exist at the start")
	flags.BoolVar(&f.showSynced, "show-synced", false, "Print a SYNCED event when a stream has caught up")
	f.timing.addFlags(flags)
	f.state.addFlags(flags)
	f.delivery.addFlags(flags)
	f.election.addFlags(flags)
	f.listen.addFlags(flags)
	f.exit.addFlags(flags)
}

// complete checks the command line, and only then reads the files that it names.
func (f *follow) complete(flags *pflag.FlagSet, args []string) error {
	if f.logging.verbosity == 1 && len(args) == 2 && len(args[1]) == 1 && '0' <= args[1][0] && args[1][0] <= '9' {
		// kubectl's "-v 4" would follow an object named 4, and print nothing.
		return usagef("-v takes no level; if %[2]s is a NAME, write %[1]s/%[2]s", args[0], args[1])
	}
	if err := f.selection.complete(args); err != nil {
		return err
	}
	if err := cmp.Or(f.exit.check(flags), f.listen.check(), f.timing.complete(), f.state.check(flags), f.delivery.check(flags), f.delivery.secrets.check(flags, f.selection.resources), f.election.check(flags), f.conditions.complete(flags, f.log)); err != nil {
		return err
	}

	out := bufio.NewWriterSize(f.console.Stdout, burstBuffer)
	printer, err := output.New(f.format, lineWriter{out}, output.Options{
		SeveralResources:  len(f.selection.resources) > 1,
		SeveralNamespaces: f.selection.severalNamespaces(),
		Terminal:          output.IsTerminal(f.console.StdoutFile),
		Color:             output.ColorOn(f.console.StdoutFile),
		Logger:            f.log,
	})
	if err != nil {
		return usagef("--output: %w", err)
	}
	if f.printing = (printing{printer, out}); f.state.dir == "" {
		f.printing = &burstPrinting{printing: printing{printer, out}}
	}
	f.keepObjects = f.keepObjects || f.conditions.needObjects() || output.NeedsObjects(f.format)

	f.state.nats, f.state.log = &f.delivery.nats, f.log
	if err := f.delivery.complete(); err != nil {
		return err
	}
	if f.state.dir != "" && f.delivery.sink == nil {
		if f.state.beforeCommit, err = f.console.BeforeCommit(); err != nil {
			return err
		}
	}
	config, namespace, err := f.connection.load()
	f.config, f.namespaces = config, f.selection.namespacesOr(namespace)
	f.election.namespace = cmp.Or(f.election.namespace, namespace)
	return err
}
