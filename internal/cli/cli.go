// Package cli owns the command line: the commands and their flags, the
// connection and the log that they share, completion, and exit statuses. The work
// of each command is in another package: rule (for follow), mirror, proxy, inject or drill.
// Events go to standard output, and everything else to standard error.
package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadywatch/steadywatch/internal/cli/console"
)

// app is what the commands share.
type app struct {
	name       string // as the user types it
	console    *console.Console
	connection connection
	logging    logFlags
	log        *slog.Logger
}

// Main runs the process's command line and returns its exit status.
func Main() int {
	ctx, stop := console.CancelOnSignal(context.Background())
	defer stop()

	a := &app{name: displayName(os.Args[0]), console: console.New(os.Stdout, os.Stderr)}
	a.log = slog.New(console.NewTextHandler(a.console.Stderr, slog.LevelInfo))
	root := a.rootCommand()
	if strings.HasPrefix(filepath.Base(os.Args[0]), pluginCompleter) {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	cmd, err := root.ExecuteContextC(ctx)
	return a.exit(ctx, cmd, err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "steadywatch",
		Short: "Follow Kubernetes resources, and never go quiet without saying so",
		Long: `Follow Kubernetes resources, and never go quiet without saying so.

To see whether a program loses its watches, use drill.
To keep them working, run it behind proxy, or use inject for its Pod.
To print changes, or to send them to a script, a webhook or NATS, use follow.
To keep ConfigMaps and Secrets in a folder, use mirror.`,
		Example: a.examples(
			[2]string{"See in two minutes whether a program loses its watches, on a test cluster", "drill --quick -- python controller.py"},
			[2]string{"Keep a program's watches working, with no change to it", "proxy -- python controller.py"},
			[2]string{"Print the Pods of all namespaces, and then each change", "follow pods -A"},
		),
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: a.name},

		SilenceErrors: true,
		SilenceUsage:  true,

		// cobra's own check of the command's name gives an error that cannot be
		// told from a failure.
		Args:                       cobra.ArbitraryArgs,
		RunE:                       noCommand,
		SuggestionsMinimumDistance: 2,

		PersistentPreRunE: func(*cobra.Command, []string) error { return a.startLog() },
	}
	root.SetOut(a.console.Stdout)
	root.SetErr(a.console.Stderr)
	root.SetFlagErrorFunc(flagError)
	root.FParseErrWhitelist.UnknownFlags = true // a misspelt command matters more than its flags
	a.connection.addFlags(root.PersistentFlags())
	a.logging.addFlags(root.PersistentFlags())
	root.AddCommand(
		a.followCommand(),
		a.mirrorCommand(),
		a.proxyCommand(),
		a.injectCommand(),
		a.drillCommand(),
		a.completionCommand(),
		a.versionCommand(),
	)
	a.addCompletions(root)
	refuseRepeats(root)
	return root
}

func noCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return usagef("name a command, as in: %s follow pods", root.DisplayName())
	}
	if near := root.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %q: did you mean %q?", args[0], near[0])
	}
	return usagef("unknown command %q", args[0])
}

// displayName is how the user ran the program at path: kubectl runs
// kubectl-steadywatch for "kubectl steadywatch".
func displayName(path string) string {
	if strings.HasPrefix(filepath.Base(path), "kubectl-") {
		return "kubectl steadywatch"
	}
	return "steadywatch"
}

// examples formats pairs of a comment and the arguments that it explains.
func (a *app) examples(pairs ...[2]string) string {
	blocks := make([]string, len(pairs))
	for i, p := range pairs {
		blocks[i] = fmt.Sprintf("  # %s\n  %s %s", p[0], a.name, p[1])
	}
	return strings.Join(blocks, "\n\n")
}
