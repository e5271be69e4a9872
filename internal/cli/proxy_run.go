package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/steadywatch/steadywatch/internal/cli/child"
	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/cli/memory"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/proxy"
	"github.com/steadywatch/steadywatch/internal/proxy/limit"
	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// run serves until the command has ended or, without one, until a signal.
func (p *proxyCommand) run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p.console.Stderr.GiveUpAfter(ctx)

	server, err := localtls.Open(ctx, p.dir, p.address)
	if err != nil {
		return err
	}
	defer server.Close()

	p.heal.AuditEvery, p.heal.Logger = p.timing.auditEvery, p.log
	maxMemory := max(p.heal.MaxMemory, memory.LeastLimit)
	limit.Buffers(maxMemory)
	healer, err := p.cluster.NewHealer(p.heal)
	if err != nil {
		return err
	}
	core := (*proxy.Healer)(healer)
	defer core.Close()
	limiter := core.Limit(maxMemory)
	memory.Limit(maxMemory, limiter.Measured)

	// The server continues after ctx, for a command that cleans up through it.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	defer func() { cancel(nil); stopServing(); wg.Wait() }()
	servers := []*localtls.Server{server}
	if p.pod.on() {
		account, err := p.passOnTokens(server, core)
		if err != nil {
			return err
		}
		wg.Go(func() { account.Run(serving, p.log) })
		servers = append(servers, p.listenAsService(ctx, server)...)
	}
	for _, server := range servers {
		if server.IsTargetOf(kube.Of(p.cluster).Config) {
			return p.ownUpstreamError()
		}
		wg.Go(func() {
			if err := server.Serve(serving, core, p.log); err != nil {
				cancel(fmt.Errorf("serve on %s: %w", server.Address(), err))
			}
		})
	}

	kubeconfig, err := server.Publish(p.connection.context(p.namespace))
	if err != nil {
		return err
	}
	// This comes last, so that a probe which passes means that the kubeconfig is there.
	stop, err := p.listen.serve(ctx, p.log, "proxy", healer, cancel)
	if err != nil {
		return err
	}
	defer stop()
	wg.Go(func() { memory.ReleaseStartPages(ctx, limiter.Requested()) })

	if len(p.command) > 0 {
		p.log.Debug("proxy is serving", "address", server.Address())
		return p.runCommand(ctx, core, kubeconfig)
	}
	p.log.Info("proxy is serving", "address", server.Address(), "dir", p.dir)
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.As(err, new(console.SignalError)) {
		return err
	}
	return nil
}

func (p *proxyCommand) runCommand(ctx context.Context, healer *proxy.Healer, kubeconfig []byte) error {
	var restart child.Restart
	if p.restart {
		restart = child.Restart{
			When:     healer.Abandonments(),
			Stopping: func() { p.log.Warn("restarting the command", "command", p.command[0]) },
			Starting: healer.ForgetClient,
		}
	}
	status, err := child.Command{
		Args: p.command, Kubeconfig: kubeconfig, Grace: p.grace,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}.Run(ctx, restart)
	if err != nil || status == statusOK {
		return err
	}
	return statusError(status)
}
