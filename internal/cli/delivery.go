package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/rule/output"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

const defaultSinkTimeout = 30 * time.Second

// siftingCalls is how many halvings find one event in the largest batch.
const siftingCalls = 18

// deliveryFlags send the events somewhere other than standard output.
type deliveryFlags struct {
	command     string
	execTimeout time.Duration
	batch       time.Duration
	webhook     webhookFlags
	nats        natsFlags
	maxAttempts int
	deadLetter  string
	secrets     secretValues

	// Set by complete.
	sink    sink.Sink     // nil for standard output
	timeout time.Duration // of one attempt
}

func (d *deliveryFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&d.command, "exec", "", "Run this shell `command` for each event, with its JSON on standard input; status 0 acknowledges it")
	flags.DurationVar(&d.execTimeout, "exec-timeout", defaultSinkTimeout, "Kill the command, and all that it started, after this long")
	flags.DurationVar(&d.batch, "batch", 0, "Gather events for this long, and run the command once, with a line for each")
	d.webhook.addFlags(flags)
	d.nats.addFlags(flags)
	flags.IntVar(&d.maxAttempts, "max-attempts", 0, "Set an event aside in --dead-letter after `N` failures (default: retry for ever)")
	flags.StringVar(&d.deadLetter, "dead-letter", "", "Append the events that have used up --max-attempts to this `file`")
	d.secrets.addFlags(flags)
}

func (d *deliveryFlags) check(flags *pflag.FlagSet) error {
	sinks := slices.DeleteFunc([]string{"exec", "webhook", "nats"}, func(name string) bool { return !flags.Changed(name) })
	switch {
	case len(sinks) > 1:
		return usagef("--%s and --%s cannot be combined, since one sink acknowledges each event: run a command for each", sinks[0], sinks[1])
	case len(sinks) > 0 && flags.Changed("output"):
		return usagef("--output cannot be combined with --%s: it gets each event as JSON, and nothing is printed", sinks[0])
	case d.execTimeout <= 0:
		return usagef("--exec-timeout is %v, and must be positive", d.execTimeout)
	case flags.Changed("batch") && d.batch <= 0:
		return usagef("--batch is %v, and must be positive", d.batch)
	case flags.Changed("max-attempts") && d.maxAttempts < 1:
		return usagef("--max-attempts is %d, and must be at least 1", d.maxAttempts)
	case flags.Changed("max-attempts") != flags.Changed("dead-letter"):
		return usagef("--max-attempts and --dead-letter go together: one says when an event is set aside, and the other where")
	case flags.Changed("dead-letter") && len(sinks) == 0:
		return usagef("--dead-letter needs --exec, --webhook or --nats")
	}
	return cmp.Or(
		refuseEmpty(flags, "exec", "dead-letter"),
		refuseWithout(flags, "exec", "exec-timeout", "batch"),
		d.webhook.check(flags),
		d.nats.check(flags),
	)
}

// complete makes the sink. It reads files, and writes none.
func (d *deliveryFlags) complete() (err error) {
	if err := d.nats.load(); err != nil {
		return err
	}
	switch {
	case d.nats.url != "":
		d.sink, d.timeout = d.nats.newSink(), nats.Timeout
	case d.webhook.address != "":
		d.timeout = d.webhook.options.Timeout
		d.sink, err = d.webhook.load()
	case d.command != "":
		if _, err := exec.LookPath("sh"); err != nil {
			return fmt.Errorf("--exec needs a shell: %w", err)
		}
		command := sink.Exec{Command: d.command, Timeout: d.execTimeout, Stdout: os.Stdout, Stderr: os.Stderr}
		d.sink, d.timeout = &command, d.execTimeout
		if d.batch > 0 {
			d.sink = &sink.Batch{Exec: command}
		}
	}
	return err
}

// longestCall is how long the sink may work on one call without being stuck.
func (d *deliveryFlags) longestCall() time.Duration {
	if _, batches := d.sink.(sink.Flusher); batches && d.deadLetter != "" {
		return siftingCalls * d.timeout
	}
	return d.timeout
}

// open returns the sink behind its dead-letter file, if it has one.
func (d *deliveryFlags) open(job sink.Job, setAside func(*output.Event, error)) (sink.Sink, error) {
	switch s := d.sink.(type) {
	case *nats.Sink:
		s.Job = job
	case *sink.Webhook:
		s.Job = job
	}
	if d.deadLetter == "" {
		return d.sink, nil
	}
	s, err := sink.WithDeadLetter(d.sink, sink.DeadLetterOptions{Path: d.deadLetter, MaxAttempts: d.maxAttempts, Redact: d.secrets.apply, SetAside: setAside})
	if err != nil {
		return nil, fmt.Errorf("--dead-letter: %w", err)
	}
	return s, nil
}
