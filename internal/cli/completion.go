package cli

import (
	"context"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/rule/output"
)

// pluginCompleter is the program that kubectl runs to complete a plugin's words.
const pluginCompleter = "kubectl_complete-steadywatch"

var completionScripts = map[string]func(*cobra.Command, io.Writer) error{
	"bash":       func(root *cobra.Command, w io.Writer) error { return root.GenBashCompletionV2(w, true) },
	"fish":       func(root *cobra.Command, w io.Writer) error { return root.GenFishCompletion(w, true) },
	"powershell": (*cobra.Command).GenPowerShellCompletionWithDesc,
	"zsh":        (*cobra.Command).GenZshCompletion,
}

// completionCommand replaces cobra's own, which answers a misspelt shell with its
// help and status 0, for the shell to run.
func (a *app) completionCommand() *cobra.Command {
	shells := slices.Sorted(maps.Keys(completionScripts))
	const asPlugin = "kubectl completes a plugin by itself, once the PATH has a link to it named " + pluginCompleter
	return &cobra.Command{
		Use:   "completion " + strings.Join(shells, "|"),
		Short: "Print a script that makes a shell complete this command",
		Long: `Print a script that makes a shell complete commands and flags, and the cluster's
resources, namespaces and objects. Load it when the shell starts:

  source <(steadywatch completion bash)    # needs the bash-completion package
  source <(steadywatch completion zsh)     # after compinit
  steadywatch completion fish | source
  steadywatch completion powershell | Out-String | Invoke-Expression

` + asPlugin + ".",
		ValidArgs: shells,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case a.name != cmd.Root().Name():
				return usagef("no script is needed: %s", asPlugin)
			case len(args) != 1 || completionScripts[args[0]] == nil:
				return usagef("name one shell of %s", strings.Join(shells, ", "))
			}
			return completionScripts[args[0]](cmd.Root(), a.console.Stdout)
		},
	}
}

// addCompletions says what may follow each command and flag. The rest get the
// names of files.
func (a *app) addCompletions(root *cobra.Command) {
	namespace := a.fromCluster(findNamespaces)
	for name, flags := range map[string]map[string]cobra.CompletionFunc{
		root.Name(): {
			"context":    a.fromKubeconfig(contextNames),
			"cluster":    a.fromKubeconfig(clusterNames),
			"user":       a.fromKubeconfig(userNames),
			"log-format": oneOf("text", "json"),
		},
		"follow": {
			"namespace":     commaList(namespace),
			"output":        oneOf(strings.Split(output.Formats, "|")...),
			"secret-values": oneOf("omit", "send"),
		},
		"mirror": {"namespace": commaList(namespace)},
		"proxy":  {"namespace": namespace, "expect": commaList(a.fromCluster(findResources))},
		"drill": {
			"namespace": namespace,
			"resource":  commaList(a.fromCluster(findPlurals)),
			"only":      commaList(oneOf(drillNames()...)),
			"skip":      commaList(oneOf(drillNames()...)),
			"output":    oneOf("table", "json"),
		},
	} {
		cmd := subcommand(root, name)
		for flag, complete := range flags {
			_ = cmd.RegisterFlagCompletionFunc(flag, complete) // The tests try each of these flags.
		}
	}
	subcommand(root, "follow").ValidArgsFunction = a.completeTarget
	subcommand(root, "mirror").ValidArgsFunction = commaList(oneOf("configmaps", "secrets"))
	subcommand(root, "version").ValidArgsFunction = cobra.NoFileCompletions
}

// subcommand returns root itself for any other name.
func subcommand(root *cobra.Command, name string) *cobra.Command {
	cmd, _, _ := root.Find([]string{name}) // The root takes any argument.
	return cmd
}

func drillNames() (names []string) {
	for _, d := range drill.All() {
		names = append(names, d.Name)
	}
	return names
}

// completeTarget completes what parseTarget reads.
func (a *app) completeTarget(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	objects := func(resources, typed string) ([]string, cobra.ShellCompDirective) {
		find := func(ctx context.Context, l *lookup, _ string) []string { return l.objects(ctx, resources) }
		return a.fromCluster(find)(cmd, args, typed)
	}
	switch resource, name, named := strings.Cut(typed, "/"); {
	case len(args) == 0 && !named:
		return commaList(a.fromCluster(findResources))(cmd, args, typed)
	case len(args) == 0 && !strings.Contains(resource, ","):
		names, directive := objects(resource, name)
		return prefixed(resource+"/", names), directive
	case len(args) == 1 && !strings.Contains(args[0], "/"):
		return objects(args[0], typed)
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// oneOf offers fixed words. Of KEY=PLACEHOLDER it offers KEY=, to be continued.
func oneOf(words ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		starts := make([]string, len(words))
		for i, word := range words {
			starts[i] = strings.SplitAfter(word, "=")[0]
		}
		offered, directive := offer(starts, typed)
		if len(offered) == 1 && strings.HasSuffix(offered[0], "=") {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		return offered, directive
	}
}

// commaList completes the last item of a list, and leaves out those that it has.
func commaList(item cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		head := typed[:strings.LastIndex(typed, ",")+1]
		offered, directive := item(cmd, args, typed[len(head):])
		listed := strings.Split(head, ",")
		return prefixed(head, slices.DeleteFunc(offered, func(word string) bool { return slices.Contains(listed, word) })), directive
	}
}

func prefixed(prefix string, words []string) []string {
	for i := range words {
		words[i] = prefix + words[i]
	}
	return words
}

// plainWord is what no shell acts on. A Role may be named $(anything); bash would
// put the start that two such names share on the command line unquoted, and the
// completion script would run it at the next Tab.
var plainWord = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:@/+=-]*$`)

// offer returns the plain words that start with what was typed, in order.
func offer(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) || !plainWord.MatchString(word) })
	slices.Sort(words)
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}
