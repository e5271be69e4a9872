package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/kube/discovery"
	"github.com/steadywatch/steadywatch/internal/kube/secret"
	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/rule/expr"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

const defaultSinkTimeout = 30 * time.Second

// deliveryFlags send the events somewhere other than standard output.
type deliveryFlags struct {
	exec         rule.Command
	webhook      webhookFlags
	nats         natsFlags
	bodySource   string
	body         *expr.Body // check sets it
	parallel     int
	maxAttempts  int
	deadLetter   string
	secretValues string
}

func (d *deliveryFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&d.exec.Command, "exec", "", "Run this shell `command` for each event, with its JSON on standard input; status 0 acknowledges it")
	flags.DurationVar(&d.exec.Timeout, "exec-timeout", defaultSinkTimeout, "Kill the command, and all that it started, after this long")
	flags.DurationVar(&d.exec.Batch, "batch", 0, "Gather events for this long, and run the command once, with a line for each")
	d.webhook.addFlags(flags)
	d.nats.addFlags(flags)
	flags.StringVar(&d.bodySource, "body", "", "Send this `CEL` value as the JSON of --webhook or --nats; it can read type, object, oldObject, event, now and env")
	flags.IntVar(&d.parallel, "parallel", 0, "Run up to `N` calls of --webhook or --exec at once (default: 1, but a slow call blocks only its own stream)")
	flags.IntVar(&d.maxAttempts, "max-attempts", 0, "Set an event aside in --dead-letter after `N` refusals (default: retry for ever)")
	flags.StringVar(&d.deadLetter, "dead-letter", "", "Append the events that have used up --max-attempts to this `file`")
	flags.StringVar(&d.secretValues, "secret-values", "", "Say whether --webhook, --nats and --dead-letter get the values of Secrets: `omit|send`")
}

func (d *deliveryFlags) check(flags *pflag.FlagSet) error {
	sinks := slices.DeleteFunc([]string{"exec", "webhook", "nats"}, func(name string) bool { return !flags.Changed(name) })
	switch {
	case len(sinks) > 1:
		return usagef("--%s and --%s cannot be combined, since one sink acknowledges each event: run a command for each", sinks[0], sinks[1])
	case len(sinks) > 0 && flags.Changed("output"):
		return usagef("--output cannot be combined with --%s: it gets each event as JSON, and nothing is printed", sinks[0])
	case d.exec.Timeout <= 0:
		return usagef("--exec-timeout is %v, and must be positive", d.exec.Timeout)
	case flags.Changed("batch") && d.exec.Batch <= 0:
		return usagef("--batch is %v, and must be positive", d.exec.Batch)
	case flags.Changed("max-attempts") && d.maxAttempts < 1:
		return usagef("--max-attempts is %d, and must be at least 1", d.maxAttempts)
	case flags.Changed("max-attempts") != flags.Changed("dead-letter"):
		return usagef("--max-attempts and --dead-letter go together: one says when an event is set aside, and the other where")
	case flags.Changed("dead-letter") && len(sinks) == 0:
		return usagef("--dead-letter needs --exec, --webhook or --nats")
	case flags.Changed("parallel") && (d.parallel < 1 || d.parallel > sink.MaxSlots):
		return usagef("--parallel is %d, and must be from 1 to %d", d.parallel, sink.MaxSlots)
	case flags.Changed("parallel") && flags.Changed("nats"):
		return usagef("--parallel cannot be combined with --nats, which always has many messages under way")
	case flags.Changed("parallel") && len(sinks) == 0:
		return usagef("--parallel needs --exec or --webhook")
	case d.parallel > 1 && flags.Changed("batch"):
		return usagef("--parallel and --batch cannot be combined, since each batch must follow the one before")
	case flags.Changed("body") && !flags.Changed("webhook") && !flags.Changed("nats"):
		return usagef("--body needs --webhook or --nats")
	}
	return cmp.Or(
		refuseEmpty(flags, "exec", "body", "dead-letter"),
		refuseWithout(flags, "exec", "exec-timeout", "batch"),
		d.webhook.check(flags),
		d.nats.check(flags),
		d.compileBody(),
	)
}

func (d *deliveryFlags) compileBody() (err error) {
	if d.bodySource == "" {
		return nil
	}
	if d.body, err = expr.NewBody(d.bodySource, os.Environ()); err != nil {
		return usagef("--body: %w", err)
	}
	return nil
}

func (d *deliveryFlags) checkSecretValues(flags *pflag.FlagSet, resources []string) error {
	affected := slices.DeleteFunc([]string{"webhook", "nats", "dead-letter"}, func(name string) bool { return !flags.Changed(name) })
	switch choice := rule.SecretValues(d.secretValues); {
	case flags.Changed("secret-values") && choice != rule.Omit && choice != rule.Send:
		return usagef("--secret-values is %q, and must be omit or send", choice)
	case choice == rule.Omit && len(affected) == 0:
		return usagef("--secret-values omit needs --webhook, --nats or --dead-letter: -o json, -o jsonpath and --exec always get the values")
	case choice == "" && len(affected) > 0 && slices.ContainsFunc(resources, namesSecrets):
		return rule.SecretValuesError(affected[0])
	}
	return nil
}

func namesSecrets(spelling string) bool {
	q, err := discovery.Parse(spelling)
	return err == nil && q.Builtin() == secret.Resource
}

// destination returns printer if no flag names another. It reads files, and writes none.
func (d *deliveryFlags) destination(printer *rule.Printer) (rule.Destination, error) {
	if err := d.nats.load(); err != nil {
		return nil, err
	}
	switch {
	case d.nats.url != "":
		return d.nats.NATS, nil
	case d.webhook.address != "":
		return d.webhook.load()
	case d.exec.Command != "":
		if _, err := exec.LookPath("sh"); err != nil {
			return nil, fmt.Errorf("--exec needs a shell: %w", err)
		}
		d.exec.Stdout, d.exec.Stderr = os.Stdout, os.Stderr
		return d.exec, nil
	}
	return printer, nil
}
