package child

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// Signals takes over the signals that a command should get, for
// [Process.Forward]. Earlier calls of signal.Notify no longer receive them.
func Signals() (signals <-chan os.Signal, stop func()) {
	c := make(chan os.Signal, 16)
	for _, s := range forwarded {
		// One that is ignored, as under nohup, stays so for the command.
		if !signal.Ignored(s) {
			signal.Reset(s)
			signal.Notify(c, s)
		}
	}
	return c, func() { signal.Stop(c) }
}

// Restart says when [Command.Run] starts its command again. The zero value means never.
type Restart struct {
	When <-chan struct{}

	// Stopping is called before the old run is ended, and Starting once it is gone.
	Stopping, Starting func()
}

// Run runs the command with this process's signals, and returns its exit status.
// If ctx ends first, the command is stopped and the cause is returned.
func (c Command) Run(ctx context.Context, restart Restart) (status int, _ error) {
	signals, stop := Signals()
	defer stop()
	for ctx.Err() == nil {
		p, err := c.Start()
		if err != nil {
			return 0, err
		}
		if again := p.supervise(ctx, signals, &restart); !again {
			return p.Wait(), context.Cause(ctx)
		}
		restart.Starting()
	}
	return 0, context.Cause(ctx)
}

// supervise returns when the process is done, and reports whether to start another.
func (p *Process) supervise(ctx context.Context, signals <-chan os.Signal, restart *Restart) (again bool) {
	when, cancelled := restart.When, ctx.Done()
	for {
		select {
		case s := <-signals:
			p.Forward(s)
			if s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGQUIT {
				// A command that was told to stop may take long, and is not started again.
				when, again = nil, false
			}
		case <-when:
			when, again = nil, true
			restart.Stopping()
			go p.Stop()
		case <-cancelled:
			when, again, cancelled = nil, false, nil
			go p.Stop()
		case <-p.done:
			return again
		}
	}
}
