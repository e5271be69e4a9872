package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/steadywatch/steadywatch"
	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// proxyCommand is the command proxy.
type proxyCommand struct {
	*app
	listen listenFlag
	timing timingFlags
	pod    podFlags
	heal   steadywatch.HealOptions

	dir       string
	address   string
	namespace string
	maxMemory string
	restart   bool
	grace     time.Duration

	// Set by complete.
	command []string
	cluster *steadywatch.Cluster
}

func (a *app) proxyCommand() *cobra.Command {
	p := &proxyCommand{app: a}
	cmd := &cobra.Command{
		Use:   "proxy [--dir DIR] [-- COMMAND...]",
		Short: "Keep the watches of a program in any language from failing",
		Long: `Stand between a program and the API server, and heal its lists and watches.

The program keeps its own client, and gets a kubeconfig that points at the proxy:
as KUBECONFIG if it is the COMMAND, or as DIR/kubeconfig. To the program, a watch
opens at the first try and lasts as long as it asked. All else passes through.

The proxy sends each request with your credentials, unless you set --in-cluster.
So whoever can read that kubeconfig can act as you.`,
		Example: a.examples(
			[2]string{"Run an operator behind the proxy", "proxy -- python controller.py"},
			[2]string{"Start it again if it stops watching its resource", "proxy --expect widgets.example.com --restart -- python controller.py"},
			[2]string{"Be a sidecar, whose /livez fails if the program stops watching pods", "proxy --dir /run/steadywatch --expect pods --listen :8080"},
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := p.complete(cmd.Flags(), args); err != nil {
				return err
			}
			return p.run(cmd.Context())
		},
	}
	p.addFlags(cmd.Flags())
	return cmd
}

func (p *proxyCommand) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.SetInterspersed(false) // Without --, the error is about that, and not about COMMAND's flags.
	flags.StringVar(&p.dir, "dir", "", "Write the kubeconfig to this `directory`, and keep its address, certificate and token across restarts")
	flags.StringVar(&p.address, "address", "", "Serve the program on this loopback `address` (default: a free port, or the one that --dir remembers)")
	flags.StringVarP(&p.namespace, "namespace", "n", "", "Give the program this default `namespace` (default: your own)")
	flags.StringVar(&p.maxMemory, "max-memory", "256Mi", "Keep the proxy within this `size`, or within 64Mi if that is more; with 0, every 410 reaches the clients")
	flags.StringSliceVar(&p.heal.Expect, "expect", nil, "Fail /livez unless the program has a healed watch of this `resource` while it is served; repeatable")
	flags.DurationVar(&p.heal.AbandonAfter, "abandon-after", proxy.DefaultAbandonAfter, "Call a watch abandoned if it stays closed this long while its resource is served")
	flags.BoolVar(&p.restart, "restart", false, "Start COMMAND again when an expected watch is abandoned, or never opened")
	flags.DurationVar(&p.heal.RetryFor, "retry-for", proxy.DefaultRetryFor, "Retry a list or discovery this long before the program gets the failure")
	flags.DurationVar(&p.grace, "grace-period", 10*time.Second, "When ending COMMAND's processes, wait this long between SIGTERM and SIGKILL")
	p.pod.addFlags(flags)
	p.timing.addFlags(flags)
	p.listen.addFlags(flags)
}

// complete checks the command line, and only then reads the files that it names.
func (p *proxyCommand) complete(flags *pflag.FlagSet, args []string) error {
	p.command = args
	err := cmp.Or(
		refuseEmpty(flags, "dir", "address", "namespace", "expect"), p.pod.check(flags, p.dir), p.checkMode(flags), p.checkNames(),
		p.listen.check(), p.timing.complete(), p.completeLimits(),
	)
	if err != nil {
		return err
	}
	var namespace string
	if p.pod.on() {
		p.cluster, namespace, err = p.pod.cluster(p.timing.maxSilence)
	} else {
		p.cluster, namespace, err = p.connection.cluster(p.timing.maxSilence, p.log)
	}
	p.namespace = cmp.Or(p.namespace, namespace)
	return err
}

func (p *proxyCommand) checkMode(flags *pflag.FlagSet) error {
	hasCommand := len(p.command) > 0
	switch {
	case hasCommand && flags.ArgsLenAtDash() != 0:
		return usagef("unexpected argument %q: a command goes after --, as in: %s proxy -- python controller.py", p.command[0], p.name)
	case !hasCommand && p.dir == "":
		return usagef("give a command after --, or --dir: without either, no client could learn the proxy's token")
	case !hasCommand && p.restart:
		return usagef("--restart needs a command after --")
	case !hasCommand && flags.Changed("grace-period"):
		return usagef("--grace-period needs a command after --")
	case p.restart && len(p.heal.Expect) == 0:
		return usagef("--restart needs --expect")
	}
	return nil
}

func (p *proxyCommand) checkNames() error {
	if err := localtls.CheckAddress(p.address); p.address != "" && err != nil {
		return usagef("--address: %w", err)
	}
	if p.namespace != "" && len(validation.IsDNS1123Label(p.namespace)) > 0 {
		return usagef("--namespace: %q is not the name of a namespace", p.namespace)
	}
	for _, spelling := range p.heal.Expect {
		if _, err := discovery.Parse(spelling); err != nil {
			return usagef("--expect: %w", err)
		}
	}
	return nil
}

func (p *proxyCommand) completeLimits() error {
	size, err := resource.ParseQuantity(p.maxMemory)
	p.heal.MaxMemory = size.Value()
	switch {
	// To Kubernetes, 256m is a quarter of a byte.
	case err != nil || size.Sign() < 0 || size.CmpInt64(p.heal.MaxMemory) != 0:
		return usagef("--max-memory %q is not a size in bytes, such as 256Mi or 1G", p.maxMemory)
	case p.heal.AbandonAfter < proxy.LeastAbandonAfter:
		return usagef("--abandon-after is %v, and must be at least %v", p.heal.AbandonAfter, proxy.LeastAbandonAfter)
	case p.heal.RetryFor < proxy.LeastRetryFor:
		return usagef("--retry-for is %v, and must be at least %v", p.heal.RetryFor, proxy.LeastRetryFor)
	case p.grace < 0:
		return usagef("--grace-period is %v, and must not be negative", p.grace)
	}
	return nil
}
