package cli

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// webhookFlags are --webhook and the flags that go with it. No error repeats their values.
type webhookFlags struct {
	address                        string
	headers                        []string
	headerFile, secretFile, caFile string

	options sink.WebhookOptions
}

func (w *webhookFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&w.address, "webhook", "", "Post each event to this `URL` as a CloudEvent; a 2xx acknowledges it")
	flags.StringArrayVar(&w.headers, "webhook-header", nil, "Add this `header`, written 'Name: value'; repeat it for several")
	flags.StringVar(&w.headerFile, "webhook-header-file", "", "Add the headers in this `file`, one to a line (default: $"+sink.HeadersVariable+")")
	flags.StringVar(&w.secretFile, "webhook-secret-file", "", "Sign with the Standard Webhooks secret in this `file` (default: $"+sink.SecretVariable+")")
	flags.StringVar(&w.caFile, "webhook-ca-file", "", "Trust the certificates in this PEM `file`, and not the system's")
	flags.DurationVar(&w.options.Timeout, "webhook-timeout", defaultSinkTimeout, "Give up on a request after this long")
}

func (w *webhookFlags) check(flags *pflag.FlagSet) error {
	err := cmp.Or(
		refuseEmpty(flags, "webhook", "webhook-header-file", "webhook-secret-file", "webhook-ca-file"),
		refuseWithout(flags, "webhook", "webhook-header", "webhook-header-file", "webhook-secret-file", "webhook-ca-file", "webhook-timeout"),
	)
	if err != nil || w.address == "" {
		return err
	}
	if w.options.URL, err = sink.ParseURL(w.address); err != nil {
		return usagef("--webhook: %w", err)
	}
	switch {
	case w.options.Timeout <= 0:
		return usagef("--webhook-timeout is %v, and must be positive", w.options.Timeout)
	case w.caFile != "" && w.options.URL.Scheme != "https":
		return usagef("--webhook-ca-file needs an https:// URL")
	}
	w.options.Header = http.Header{}
	for _, line := range w.headers {
		if err := sink.AddHeader(w.options.Header, line); err != nil {
			return usagef("--webhook-header: %w", err)
		}
	}
	return nil
}

func (w *webhookFlags) load() (rule.Webhook, error) {
	o := w.options
	err := cmp.Or(
		loadSetting("--webhook-header-file", w.headerFile, sink.HeadersVariable, func(text string) error {
			return sink.AddHeaders(o.Header, text)
		}),
		loadSetting("--webhook-secret-file", w.secretFile, sink.SecretVariable, func(text string) (err error) {
			o.Keys, err = sink.ParseSecrets(text)
			return err
		}),
		loadSetting("--webhook-ca-file", w.caFile, "", func(text string) error {
			if o.Roots = x509.NewCertPool(); !o.Roots.AppendCertsFromPEM([]byte(text)) {
				return errors.New("it holds no PEM certificate")
			}
			return nil
		}),
	)
	return rule.Webhook{WebhookOptions: o}, err
}

// loadSetting parses the file that a flag names, or else a variable, if it is
// set. One that is set and empty is parsed too: a secret that failed to arrive
// must not turn signing off.
func loadSetting(flag, path, variable string, parse func(text string) error) (err error) {
	source := "$" + variable
	text, set := os.LookupEnv(variable)
	if path != "" {
		if text, err = sink.ReadText(path); err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		source = flag + " " + path
	} else if !set {
		return nil
	}
	if err := parse(text); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}
