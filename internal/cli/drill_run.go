package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/steadywatch/steadywatch/faults"
	"github.com/steadywatch/steadywatch/internal/cli/child"
	"github.com/steadywatch/steadywatch/internal/cli/console"
	"github.com/steadywatch/steadywatch/internal/drill"
	"github.com/steadywatch/steadywatch/internal/kube"
	"github.com/steadywatch/steadywatch/internal/support/escape"
	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// statusNotTried says that a drill shows nothing, or not what was asked for.
const statusNotTried = 3

func (d *drillCommand) run(ctx context.Context) error {
	ctx, stop := cancelOnEverySignal(ctx)
	defer stop()
	d.console.Stderr.GiveUpAfter(ctx)

	// A path that cannot be written fails now, and no old report remains.
	if err := d.writeJUnit(nil); err != nil {
		return err
	}
	log := os.Stderr
	if d.commandLog != "" {
		var err error
		if log, err = os.OpenFile(d.commandLog, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600); err != nil {
			return fmt.Errorf("--command-log: %w", err)
		}
		defer func() { _ = log.Close() }() // Nothing is buffered.
	}
	caches, err := os.MkdirTemp("", "steadywatch-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(caches) }() // The command may have made that impossible.

	conn, disconnect, err := kube.Of(d.cluster).Connect()
	if err != nil {
		return err
	}
	defer disconnect()

	d.options.Upstream, d.options.Log = conn.Client.Config(), d.log
	d.options.Start = func(name string, proxy *faults.Proxy) (drill.Client, error) { return d.start(name, proxy, log, caches) }
	_, _, _, d.options.Proxied = cutProxy(d.command)
	if d.options.Proxied || !isSteadywatch(d.command) {
		d.options.Heal = d.healLine
	}
	d.showProgress()
	report, err := drill.Run(ctx, d.options)
	report.Skipped = d.skipped
	return d.finish(report, err)
}

// cancelOnEverySignal returns a context that a signal to stop cancels. No later one
// ends this process, which would leave the command's processes behind.
func cancelOnEverySignal(parent context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	signals, release := child.Signals()
	go func() {
		for {
			select {
			case s := <-signals:
				if s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGHUP || s == syscall.SIGQUIT {
					cancel(console.SignalError{Signal: s.(syscall.Signal)})
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, func() { cancel(nil); release() }
}

func (d *drillCommand) start(name string, proxy *faults.Proxy, log *os.File, caches string) (drill.Client, error) {
	kubeconfig, err := localtls.Kubeconfig(proxy.Config(), d.connection.context(d.options.Proxy.Namespace))
	if err != nil {
		return nil, err
	}
	name = cmp.Or(name, "no fault")
	if d.commandLog != "" {
		if _, err := fmt.Fprintf(log, "=== %s\n", name); err != nil {
			return nil, fmt.Errorf("--command-log: %w", err)
		}
	}
	return child.Command{
		Args: d.command, Kubeconfig: kubeconfig, Grace: d.grace, Stdout: log, Stderr: log,
		// kubectl would keep each proxy's discovery, with its faults, in the user's home.
		Env: []string{"KUBECACHEDIR=" + filepath.Join(caches, name)},
	}.Start()
}

// showProgress writes whole lines, since the command may write between them.
func (d *drillCommand) showProgress() {
	say := func(format string, args ...any) {
		line := strings.TrimRight(fmt.Sprintf(format, args...), " ")
		if d.logging.format == "json" {
			d.log.Info("drill progress", "text", strings.TrimSpace(line))
			return
		}
		_, _ = fmt.Fprintln(d.console.Stderr, escape.Control(line)) // The report does not depend on it.
	}
	drills, done := d.options.Drills, 0
	announce := func() {
		if done < len(drills) {
			say("[%d/%d] %s", done+1, len(drills), drills[done].Name)
		}
	}
	say("Starting %s to see what it watches", d.command[0])
	d.options.Found = func(watches []drill.Watch) {
		say("Drilling %s", drill.Join(watches))
		announce()
	}
	d.options.Judged = func(r drill.Result) {
		say("  %s in %.0fs. %s", r.Verdict.Words(), r.Took, r.Message)
		done++
		announce()
	}
}

// finish writes the reports, even of a run that err interrupted, and chooses the exit status.
func (d *drillCommand) finish(report drill.Report, err error) error {
	var table []byte
	if len(report.Watches) > 0 {
		table = report.Table()
	}
	if slices.ContainsFunc(report.Results, func(r drill.Result) bool { return r.Heal != "" }) {
		table = d.appendConnectionNote(table)
	}
	junit, junitErr := report.JUnit()
	if err := errors.Join(junitErr, d.writeJUnit(junit), d.print(report, table)); err != nil {
		return err
	}
	switch {
	case err != nil:
		return err
	case report.Failed > 0:
		return statusError(statusFailure)
	case report.Passed == 0, len(d.only) > 0 && report.NotTried > 0, len(report.Untested) > 0:
		return statusError(statusNotTried)
	}
	return nil
}

func (d *drillCommand) writeJUnit(text []byte) error {
	if d.junit == "" {
		return nil
	}
	if err := os.WriteFile(d.junit, text, 0o666); err != nil {
		return fmt.Errorf("--junit: %w", err)
	}
	return nil
}

// print writes the table or, with -o json, the value that it was made from.
func (d *drillCommand) print(value any, table []byte) error {
	if d.format == "json" {
		encoder := json.NewEncoder(d.console.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	_, err := d.console.Stdout.Write(table)
	return err
}
