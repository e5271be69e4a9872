package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/steadywatch/steadywatch/internal/engine/stream"
	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/wire"
)

// lookupTimeout is how long a Tab may block the shell. A cloud's credential
// plugin takes a second or two of it.
const lookupTimeout = 3 * time.Second

// lookup asks the cluster for the words of one completion. There is nowhere to
// report a failure, which only means fewer words: the built-in resources are still offered.
type lookup struct {
	client    *api.Client
	discovery *discovery.Cache
	selection selection // as far as it has been typed
	namespace string    // the context's
}

// A finder returns at least those of its words that start with what was typed.
type finder func(ctx context.Context, l *lookup, typed string) []string

func (a *app) fromCluster(find finder) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), lookupTimeout)
		defer cancel()
		config, namespace, err := a.connection.load()
		if err != nil {
			return offer(nil, typed)
		}
		if config.ExecProvider != nil {
			config.ExecProvider.StdinUnavailable = true // Its prompt would not be seen.
		}
		client, err := api.New(config, lookupTimeout)
		if err != nil {
			return offer(nil, typed)
		}
		defer client.Close()
		cache := discovery.NewCache(ctx, client, lookupTimeout)
		defer cache.Close()
		return offer(find(ctx, &lookup{client, cache, typedSelection(cmd.Flags()), namespace}, typed), typed)
	}
}

// typedSelection is empty for a command that has other flags than follow.
func typedSelection(flags *pflag.FlagSet) (s selection) {
	s.Namespaces, _ = flags.GetStringSlice("namespace")
	s.allNamespaces, _ = flags.GetBool("all-namespaces")
	s.NamespaceSelector, _ = flags.GetString("namespace-selector")
	s.LabelSelector, _ = flags.GetString("selector")
	s.FieldSelector, _ = flags.GetString("field-selector")
	s.Namespaces = slices.Compact(slices.Sorted(slices.Values(s.Namespaces))) // To complete, cobra parses twice.
	return s
}

func findResources(ctx context.Context, l *lookup, typed string) []string {
	return slices.Collect(maps.Values(l.discovery.Spellings(ctx, typed)))
}

// findPlurals is findResources without the short names.
func findPlurals(ctx context.Context, l *lookup, typed string) (names []string) {
	for resource, name := range l.discovery.Spellings(ctx, typed) {
		if name == resource.Resource || name == resource.String() {
			names = append(names, name)
		}
	}
	return names
}

func findNamespaces(ctx context.Context, l *lookup, _ string) []string {
	return l.names(ctx, api.Selection{Resource: discovery.Namespaces})
}

// objects returns the names of what the flags select of a list of resources.
func (l *lookup) objects(ctx context.Context, resources string) (names []string) {
	for spelling := range strings.SplitSeq(resources, ",") {
		query, err := discovery.Parse(spelling)
		if err != nil {
			continue
		}
		namespaces := l.selection.namespacesOr(l.namespace)
		selection := api.Selection{Labels: l.selection.LabelSelector, Fields: l.selection.FieldSelector}
		resource, err := l.discovery.Finder(query, discovery.Type{}, selection, func() []string { return namespaces }).Find(ctx)
		if err != nil {
			continue
		}
		if !resource.Namespaced || l.selection.allNamespaces || len(namespaces) == 0 {
			namespaces = []string{""}
		}
		for _, namespace := range namespaces {
			selection.Resource, selection.Namespace = resource, namespace
			names = append(names, l.names(ctx, selection)...)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return checkName(name) != nil })
}

// names returns those that came before any failure. It asks for metadata only,
// so that no Secret's values are sent for a Tab.
func (l *lookup) names(ctx context.Context, s api.Selection) (names []string) {
	_ = stream.Scan(ctx, l.client, s, lookupTimeout, func(o *wire.Object) error {
		names = append(names, string(o.Name))
		return nil
	})
	return names
}

func (a *app) fromKubeconfig(names func(clientcmdapi.Config) []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		loader, err := a.connection.loader()
		if err != nil {
			return offer(nil, typed)
		}
		raw, _ := loader.RawConfig() // What cannot be read has no names.
		return offer(names(raw), typed)
	}
}

func contextNames(c clientcmdapi.Config) []string { return slices.Collect(maps.Keys(c.Contexts)) }
func clusterNames(c clientcmdapi.Config) []string { return slices.Collect(maps.Keys(c.Clusters)) }
func userNames(c clientcmdapi.Config) []string    { return slices.Collect(maps.Keys(c.AuthInfos)) }
