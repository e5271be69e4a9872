package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/output"
)

const leastMaxSilence = 2 * time.Second

// follow is the command of that name.
type follow struct {
	*app
	selection selection
	exit      exitFlags
	listen    listenFlag

	format       string
	metadataOnly bool
	keepObjects  bool
	skipExisting bool
	showSynced   bool
	maxSilence   time.Duration
	auditEvery   time.Duration

	// Set by complete.
	printer    output.Printer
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
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.complete(cmd.Flags(), args); err != nil {
				return err
			}
			return f.run(cmd.Context())
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	f.addFlags(cmd.Flags())
	return cmd
}

func (f *follow) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	f.selection.addFlags(flags)
	flags.StringVarP(&f.format, "output", "o", "table", "Print events in this `format`: "+output.Formats())
	flags.BoolVar(&f.metadataOnly, "metadata-only", false, "Ask the server for metadata only")
	flags.BoolVar(&f.keepObjects, "keep-objects", false, "Keep the objects in memory, for oldObject and for whole objects on inferred deletions")
	flags.BoolVar(&f.skipExisting, "skip-existing", false, "Leave out the objects that exist at the start")
	flags.BoolVar(&f.showSynced, "show-synced", false, "Print a SYNCED event when a stream has caught up")
	flags.DurationVar(&f.maxSilence, "max-silence", 30*time.Second, "Report a dead stream within this long")
	flags.DurationVar(&f.auditEvery, "audit-every", time.Hour, "Compare each stream with a list this often; 0 leaves only the audits after an outage")
	f.listen.addFlags(flags)
	f.exit.addFlags(flags)
}

// complete checks the command line, and only then reads the kubeconfig.
func (f *follow) complete(flags *pflag.FlagSet, args []string) error {
	if f.logging.verbosity == 1 && len(args) == 2 && len(args[1]) == 1 && '0' <= args[1][0] && args[1][0] <= '9' {
		// kubectl's "-v 4" would follow an object named 4, and print nothing.
		return usagef("-v takes no level; if %[2]s is a NAME, write %[1]s/%[2]s", args[0], args[1])
	}
	if err := f.selection.complete(args); err != nil {
		return err
	}
	if err := cmp.Or(f.exit.check(flags), f.listen.check()); err != nil {
		return err
	}
	switch {
	case f.maxSilence < leastMaxSilence:
		return usagef("--max-silence is %v, and must be at least %v", f.maxSilence, leastMaxSilence)
	case f.auditEvery < 0:
		return usagef("--audit-every is %v, and must not be negative", f.auditEvery)
	case f.auditEvery == 0:
		f.auditEvery = -1 // to the library, zero means the default
	}

	var err error
	f.printer, err = output.New(f.format, &f.console.stdout, output.Options{
		SeveralResources:  len(f.selection.resources) > 1,
		SeveralNamespaces: f.selection.severalNamespaces(),
		Logger:            f.log,
	})
	if err != nil {
		return usagef("--output: %w", err)
	}

	config, namespace, err := f.connection.load()
	f.config, f.namespaces = config, f.selection.namespacesOr(namespace)
	return err
}

func (f *follow) run(ctx context.Context) error {
	if f.metadataOnly {
		return watch(ctx, f, metadataEvent)
	}
	return watch(ctx, f, func(e steadywatch.Event[json.RawMessage]) (output.Event, error) { return e, nil })
}

func watcherOptions[T any](f *follow) steadywatch.Options[T] {
	return steadywatch.Options[T]{
		Resources:         f.selection.resources,
		Namespaces:        f.namespaces,
		NamespaceSelector: f.selection.namespaceSelector,
		LabelSelector:     f.selection.labelSelector,
		FieldSelector:     f.selection.fieldSelector,
		KeepObjects:       f.keepObjects,
		SkipExisting:      f.skipExisting,
		SendSynced:        f.showSynced || f.exit.onSync,
		MaxSilence:        f.maxSilence,
		AuditEvery:        f.auditEvery,
		Logger:            f.log,
	}
}

// watch follows the selection as T until something ends it. Past asJSON, nothing
// needs to know what T is.
func watch[T any](ctx context.Context, f *follow, asJSON func(steadywatch.Event[T]) (output.Event, error)) error {
	w, err := steadywatch.New(f.config, watcherOptions[T](f))
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if f.exit.timeout > 0 {
		defer time.AfterFunc(f.exit.timeout, func() { cancel(errTimeout) }).Stop()
	}
	end := newEnding(f.exit, w.Status, cancel)
	if f.selection.namespaceSelector != "" {
		end.expectNoEventFrom(schema.GroupResource{Resource: "namespaces"})
	}
	go end.pollSync(ctx)
	go func() {
		if readerLeaves(ctx, f.console.stdoutFile) {
			cancel(errClosedPipe)
		}
	}()

	handle := func(_ context.Context, typed steadywatch.Event[T]) error {
		e, err := asJSON(typed)
		if err != nil {
			return steadywatch.Abort(err)
		}
		return end.deliver(ctx, &e, f.print)
	}
	run := func() error {
		stop, err := f.listen.serve(ctx, f.log, "follow", w, cancel)
		if err != nil {
			return err
		}
		defer stop()
		return w.Run(ctx, handle)
	}
	return end.verdict(await(ctx, run, &f.console.stdout, &f.console.stderr))
}

// print aborts the run if it fails: after a part of a line, a retry would only
// add to the damage.
func (f *follow) print(e *output.Event) error {
	if e.Type == steadywatch.Synced && !f.showSynced {
		return nil
	}
	switch err := f.printer.Print(e); {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EPIPE):
		return steadywatch.Abort(errClosedPipe)
	default:
		return steadywatch.Abort(fmt.Errorf("cannot print the event: %w", err))
	}
}
