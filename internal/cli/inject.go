package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/steadywatch/steadywatch/internal/cli/memory"
	"github.com/steadywatch/steadywatch/internal/inject"
)

// injectCommand is the command inject.
type injectCommand struct {
	*app
	options          inject.Options
	requests, limits []string

	// proxy holds and checks the flags that are passed on to the sidecar.
	proxy proxyCommand
}

func (a *app) injectCommand() *cobra.Command {
	c := &injectCommand{app: a}
	cmd := &cobra.Command{
		Use:   "inject [FILE|-]",
		Short: "Add the proxy to the Pods in manifests, as a sidecar",
		Long: `Read manifests in YAML or JSON, and print them with the proxy in each workload.

A program that uses the in-cluster configuration then has its watches healed, with
no change of its own. All else stays as it is written, and a second run replaces what
the first added. It needs no kubeconfig. The Pods need Kubernetes 1.29.`,
		Example: a.examples(
			[2]string{"Add the sidecar to each workload in a file", "inject --image registry.example.com/steadywatch operator.yaml"},
			[2]string{"Also restart one program if it stops watching its resource", "inject --only deployment/operator --expect widgets.example.com operator.yaml"},
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return usagef("inject takes one file, and got %d; join them with a line --- between them", len(args))
			}
			if err := c.complete(cmd.Flags()); err != nil {
				return err
			}
			file := "-"
			if len(args) == 1 {
				file = args[0]
			}
			return c.run(cmd.Context(), file)
		},
	}
	c.addFlags(cmd.Flags())
	return cmd
}

func (c *injectCommand) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	o := &c.options
	flags.StringVar(&o.Image, "image", "steadywatch", "Run the sidecar from this `image`; none is published, so build your own")
	flags.StringSliceVar(&o.Only, "only", nil, "Change only this `workload`, as NAME or KIND/NAME; repeatable")
	flags.StringSliceVar(&o.Skip, "skip", nil, "Do not change this `workload`; repeatable")
	flags.StringSliceVar(&o.SkipContainers, "skip-container", nil, "Let the container of this `name` go straight to the server; repeatable")
	flags.BoolVar(&o.HostAliases, "host-aliases", true, "Also heal clients that dial kubernetes.default.svc, through hostAliases and a safe sysctl")
	flags.StringSliceVar(&c.requests, "requests", nil, "Give the sidecar these `resources` as requests, such as cpu=100m,memory=64Mi")
	flags.StringSliceVar(&c.limits, "limits", nil, "Give the sidecar these `resources` as limits (default: memory to suit --max-memory)")
	flags.StringSliceVar(&c.proxy.heal.Expect, "expect", nil, "Add a liveness probe that fails if the program does not watch this `resource`; repeatable")
	flags.StringVar(&o.Container, "container", "", "Add that probe to the container of this `name` (default: the Pod's default container)")

	proxyFlags := pflag.NewFlagSet("proxy", pflag.ContinueOnError)
	c.proxy.addFlags(proxyFlags)
	for _, name := range passedOn() {
		flags.AddFlag(proxyFlags.Lookup(name))
	}
	maxSilence := flags.Lookup("max-silence")
	maxSilence.Usage = strings.Replace(maxSilence.Usage, "90s", "90s in a DaemonSet and", 1)
}

// passedOn returns the flags that go to the sidecar as they are.
func passedOn() []string {
	return []string{"abandon-after", "retry-for", "max-memory", "max-silence", "audit-every"}
}

func (c *injectCommand) complete(flags *pflag.FlagSet) error {
	o := &c.options
	for _, name := range passedOn() {
		switch f := flags.Lookup(name); {
		case f.Changed && name == "max-silence":
			o.MaxSilence = f.Value.String()
		case f.Changed:
			o.Flags = append(o.Flags, "--"+name+"="+f.Value.String())
		}
	}
	o.Requests, o.Limits = map[string]string{}, map[string]string{}
	err := cmp.Or(
		refuseEmpty(flags, "image", "only", "skip", "skip-container", "expect", "container"), refuseWithout(flags, "expect", "container"),
		c.proxy.checkNames(), c.proxy.timing.complete(), c.proxy.completeLimits(),
		parseResources("requests", c.requests, o.Requests), parseResources("limits", c.limits, o.Limits),
	)
	o.Expect, o.MemoryLimit, o.Logger = c.proxy.heal.Expect, memoryLimit(c.proxy.heal.MaxMemory), c.log
	return err
}

// memoryLimit returns the limit for a container whose proxy has this --max-memory. The proxy
// may pass that for a moment, and the kernel's memory for its sockets counts too.
func memoryLimit(maxMemory int64) int64 {
	const mebibyte = 1 << 20
	return max(maxMemory, memory.LeastLimit) / mebibyte * 3 / 2 * mebibyte
}

func parseResources(flag string, pairs []string, into map[string]string) error {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		size, err := resource.ParseQuantity(value)
		if err != nil || size.Sign() < 0 || !slices.Contains([]string{"cpu", "memory", "ephemeral-storage"}, name) {
			return usagef("--%s: %q is not a quantity of cpu, memory or ephemeral-storage, such as memory=64Mi", flag, pair)
		}
		into[name] = value
	}
	return nil
}

// run prints nothing unless it can print all.
func (c *injectCommand) run(ctx context.Context, file string) error {
	result := make(chan error, 1)
	go func() { result <- c.print(file) }()
	select {
	case <-ctx.Done(): // A signal must also end a read from a terminal.
		return context.Cause(ctx)
	case err := <-result:
		refusals, ok := err.(interface{ Unwrap() []error })
		if !ok {
			return err
		}
		for _, refusal := range refusals.Unwrap() {
			c.log.Error(refusal.Error())
		}
		return statusError(statusFailure)
	}
}

func (c *injectCommand) print(file string) error {
	read := func() ([]byte, error) { return os.ReadFile(file) }
	if file == "-" {
		read = func() ([]byte, error) { return io.ReadAll(os.Stdin) }
	}
	input, err := read()
	if err != nil {
		return err
	}
	output, err := inject.Manifests(input, c.options)
	if err != nil {
		return err
	}
	_, err = io.WriteString(c.console.Stdout, output)
	return err
}
