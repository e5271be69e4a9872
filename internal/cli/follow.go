package cli

import (
	"cmp"
	"context"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// follow is the command of that name. Its flags fill in spec.
type follow struct {
	*app
	spec rule.Spec

	selection selection
	delivery  deliveryFlags
	election  electionFlags
	listen    listenFlag
	timing    timingFlags

	when, onChange, filter expressions
	format                 string
	state                  string // a directory, or a URL that may hold a password
}

func (a *app) followCommand() *cobra.Command {
	f := &follow{app: a}
	cmd := &cobra.Command{
		Use:        "follow RESOURCE[,RESOURCE...] [NAME]",
		SuggestFor: []string{"get", "watch"},
		Short:      "Print every change to some resources, through any outage",
		Long: `Print the objects that exist, then every change to them, in order.

Every failure of the network or the server is retried. Standard error says when
a stream stops being live and why, and when it is live again.

A reconnect repeats no event. A restart repeats every object, unless you set
--state. Even then, the last events may come again after a crash.`,
		Example: a.examples(
			[2]string{"Follow the pods of all namespaces", "follow pods -A"},
			[2]string{"Follow two resources in two namespaces, as lines of JSON", "follow deploy,svc -n shop -n billing -o json"},
			[2]string{"Wait up to five minutes for a Secret to exist", "follow secret/tls --exit-after 1 --timeout 5m"},
			[2]string{"Run a command for each Pod that finishes, across restarts", `follow pods -A --when 'object.status.phase == "Succeeded"' --state ./state --exec ./count.sh`},
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := f.complete(cmd.Flags(), args)
			if err != nil {
				return err
			}
			return rule.Run(cmd.Context(), cluster, f.spec)
		},
	}
	f.addFlags(cmd.Flags())
	return cmd
}

func (f *follow) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	f.selection.addFlags(flags)
	flags.Var(&f.when, "when", "Deliver only the change that makes this `CEL` condition over object true; if repeated, all must be")
	flags.DurationVar(&f.spec.For, "for", 0, "Deliver the event of --when only once the condition has held for this long")
	flags.BoolVar(&f.spec.SendResolved, "resolved", false, "Deliver a RESOLVED event when a --when that has fired turns false, or its object goes")
	flags.Var(&f.onChange, "on-change", "Deliver a modification only if this `CEL` value over object has changed; if repeated, any may")
	flags.Var(&f.filter, "filter", "Deliver only the events that meet this `CEL` condition over type, object, oldObject and event; if repeated, all")
	flags.StringVarP(&f.format, "output", "o", "table", "Print events in this `format`: "+output.Formats)
	flags.BoolVar(&f.spec.MetadataOnly, "metadata-only", false, "Ask the server for metadata only")
	flags.BoolVar(&f.spec.KeepObjects, "keep-objects", false, "Keep objects in memory and in --state, for oldObject and whole inferred deletions")
	flags.BoolVar(&f.spec.SkipExisting, "skip-existing", false, "Leave out the objects that exist at the start")
	flags.BoolVar(&f.spec.ShowSynced, "show-synced", false, "Print a SYNCED event when a stream has caught up")
	f.timing.addFlags(flags)
	flags.StringVar(&f.state, "state", "", "Save the position in this `directory`, or in nats://HOST/BUCKET, and resume from it after a restart; none saves nothing")
	f.delivery.addFlags(flags)
	f.election.addFlags(flags)
	f.listen.addFlags(flags)
	flags.IntVar(&f.spec.Exit.After, "exit-after", 0, "Exit with status 0 after `N` changes")
	flags.BoolVar(&f.spec.Exit.OnSync, "exit-on-sync", false, "Exit with status 0 once every stream has caught up")
	flags.DurationVar(&f.spec.Exit.Timeout, "timeout", 0, "Exit with status 1 after this long (default: never)")
}

// complete checks the command line, and only then reads the files that it names.
func (f *follow) complete(flags *pflag.FlagSet, args []string) (*steadywatch.Cluster, error) {
	if f.logging.verbosity == 1 && len(args) == 2 && len(args[1]) == 1 && '0' <= args[1][0] && args[1][0] <= '9' {
		// kubectl's "-v 4" would follow an object named 4, and print nothing.
		return nil, usagef("-v takes no level; if %[2]s is a NAME, write %[1]s/%[2]s", args[0], args[1])
	}
	err := cmp.Or(
		f.selection.complete(args), f.checkExit(flags), f.listen.check(), f.timing.complete(), f.completeState(flags), f.delivery.check(flags),
		f.delivery.checkSecretValues(flags, f.selection.Resources), f.election.check(flags), f.completeConditions(flags),
	)
	if err == nil {
		err = f.completeDelivery()
	}
	if err != nil {
		return nil, err
	}
	cluster, namespace, err := f.connection.cluster(f.timing.maxSilence, f.log)
	if err != nil {
		return nil, err
	}
	s := &f.spec
	s.Selection, s.Election = f.selection.Selection, f.election.Election
	s.Namespaces, s.Election.Namespace = f.selection.namespacesOr(namespace), cmp.Or(s.Election.Namespace, namespace)
	s.AuditEvery, s.Log, s.Supervise = f.timing.auditEvery, f.log, f.supervise
	return cluster, nil
}

func (f *follow) checkExit(flags *pflag.FlagSet) error {
	switch exit := f.spec.Exit; {
	case flags.Changed("exit-after") && exit.After < 1:
		return usagef("--exit-after is %d, and must be at least 1", exit.After)
	case exit.Timeout < 0:
		return usagef("--timeout is %v, and must not be negative", exit.Timeout)
	}
	return nil
}

func isURL(text string) bool { return strings.Contains(text, "://") }

func (f *follow) completeState(flags *pflag.FlagSet) (err error) {
	switch s := &f.spec.State; {
	case f.state == "none":
		if _, err := os.Stat(rule.StateFile(f.state)); err == nil {
			return usagef("--state none saves nothing, but the directory none holds a state: write --state ./none to resume from it, or move it away")
		}
	case isURL(f.state):
		if s.NATS.Address, s.Bucket, err = nats.ParseAddress(f.state); err != nil {
			return usagef("--state takes a directory, or NATS URLs and then /BUCKET: %w", err)
		}
		if err := nats.CheckName(s.Bucket); err != nil {
			return usagef("--state: the BUCKET of nats://HOST/BUCKET %w", err)
		}
	default:
		s.Dir = f.state
	}
	return refuseEmpty(flags, "state")
}

func (f *follow) completeConditions(flags *pflag.FlagSet) (err error) {
	if err := cmp.Or(refuseEmpty(flags, "when", "on-change", "filter"), refuseWithout(flags, "when", "for", "resolved")); err != nil {
		return err
	}
	if f.spec.For < 0 {
		return usagef("--for is %v, and must not be negative", f.spec.For)
	}
	if f.when != nil && f.onChange != nil {
		return usagef("--when and --on-change cannot be combined, since each decides which modifications count; --filter goes with either")
	}
	if f.spec.Conditions, err = rule.Compile(f.when, f.onChange, f.filter, f.log); err != nil {
		return usageError{err}
	}
	return nil
}

func (f *follow) completeDelivery() error {
	printer, err := rule.NewPrinter(f.format, f.console.Stdout, output.Options{
		SeveralResources:  len(f.selection.Resources) > 1,
		SeveralNamespaces: f.selection.severalNamespaces(),
		Terminal:          output.IsTerminal(f.console.StdoutFile),
		Color:             output.ColorOn(f.console.StdoutFile),
		Logger:            f.log,
	})
	if err != nil {
		return usagef("--output: %w", err)
	}
	s, d := &f.spec, &f.delivery
	if s.Destination, err = d.destination(printer); err != nil {
		return err
	}
	s.Body, s.Parallel = d.body, d.parallel
	s.DeadLetter, s.MaxAttempts, s.SecretValues = d.deadLetter, d.maxAttempts, rule.SecretValues(d.secretValues)
	s.KeepObjects, s.State.NATS.Options = s.KeepObjects || output.NeedsObjects(f.format), d.nats.Options
	if _, prints := s.Destination.(*rule.Printer); prints && s.State.Saved() {
		s.State.BeforeCommit, err = f.console.BeforeCommit()
	}
	return err
}

// supervise adds to a rule what belongs to the process: --listen, and the handling
// of an output that is closed or stuck.
func (f *follow) supervise(ctx context.Context, m *rule.Monitor, work func(context.Context) error) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	_, prints := f.spec.Destination.(*rule.Printer)
	_, runsCommand := f.spec.Destination.(rule.Command)
	wg.Go(func() {
		if (prints || runsCommand) && console.WaitForClose(ctx, f.console.StdoutFile) {
			cancel(rule.ErrClosedPipe)
		}
	})
	run := func() error {
		stop, err := f.listen.serve(ctx, f.log, "follow", m, cancel, m.Collector("follow"))
		if err != nil {
			return err
		}
		defer stop()
		return work(ctx)
	}
	if prints && !f.spec.State.Saved() {
		return console.Await(ctx, run, f.console.Stdout, f.console.Stderr)
	}
	// There is a last flush or commit to make, so run must return.
	f.console.Stdout.GiveUpAfter(ctx)
	f.console.Stderr.GiveUpAfter(ctx)
	return run()
}
