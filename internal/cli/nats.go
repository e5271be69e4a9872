package cli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	natsgo "github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/steadywatch/steadywatch/internal/rule"
	"github.com/steadywatch/steadywatch/internal/rule/nats"
	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

const longestPrefix = 255

var (
	jwtShape = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]+$`)
	lineEnd  = regexp.MustCompile(`[ \t]*(\r\n?|\n|$)`) // with the spaces that pasting may leave
)

// natsFlags are --nats and the flags that go with it. Those for credentials and TLS also
// serve a --state on NATS. No error repeats a URL.
type natsFlags struct {
	url, creds, ca, cert, key string
	rule.NATS                 // check sets its Address, and load its Options
}

func (n *natsFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&n.url, "nats", "", "Publish each event to JetStream at this `URL`, or at several with commas between them")
	flags.StringVar(&n.Stream, "nats-stream", "STEADYWATCH", "Publish to the stream of this `name`, and create it if it is missing")
	flags.StringVar(&n.Prefix, "nats-prefix", "steadywatch", "Publish on `PREFIX`.RESOURCE.NAMESPACE.NAME")
	flags.StringVar(&n.creds, "nats-creds", "", "Log in to NATS with this credentials `file`")
	flags.StringVar(&n.ca, "nats-tlsca", "", "Require TLS of NATS, and trust the certificates in this PEM `file`")
	flags.StringVar(&n.cert, "nats-tlscert", "", "Show NATS the client certificate in this PEM `file`")
	flags.StringVar(&n.key, "nats-tlskey", "", "Read the key of --nats-tlscert from this PEM `file`")
}

func (n *natsFlags) check(flags *pflag.FlagSet) error {
	access := []string{"nats-creds", "nats-tlsca", "nats-tlscert", "nats-tlskey"}
	for _, name := range access {
		if flags.Changed(name) && !flags.Changed("nats") && !isURL(flags.Lookup("state").Value.String()) {
			return usagef("--%s needs --nats, or a --state on NATS", name)
		}
	}
	err := cmp.Or(
		refuseEmpty(flags, append(access, "nats")...),
		refuseWithout(flags, "nats", "nats-stream", "nats-prefix"),
		refuseWithout(flags, "nats-tlscert", "nats-tlskey"),
		refuseWithout(flags, "nats-tlskey", "nats-tlscert"),
	)
	if err != nil || n.url == "" {
		return err
	}
	var path string
	if n.Address, path, err = nats.ParseAddress(n.url); err != nil {
		return usagef("--nats: %w", err)
	}
	if path != "" {
		return usagef("--nats takes no path: name the stream with --nats-stream, and percent-encode a password or token")
	}
	if err := nats.CheckName(n.Stream); err != nil {
		return usagef("--nats-stream %w", err)
	}
	if len(n.Prefix) > longestPrefix {
		return usagef("--nats-prefix is longer than %d bytes", longestPrefix)
	}
	for token := range strings.SplitSeq(n.Prefix, ".") {
		if err := nats.CheckName(token); err != nil {
			return usagef("--nats-prefix: each part between dots %w", err)
		}
	}
	return nil
}

// load tries the files, so that a wrong one ends the command instead of being
// retried. nats.go reads them again at each connection, so they can be rotated.
func (n *natsFlags) load() error {
	for _, setting := range []struct {
		flag, path string
		option     natsgo.Option
	}{
		{"--nats-creds", n.creds, signingWith(n.creds)},
		{"--nats-tlsca", n.ca, natsgo.RootCAs(n.ca)},
		{"--nats-tlscert", n.cert, natsgo.ClientCert(n.cert, n.key)},
	} {
		if setting.path == "" {
			continue
		}
		// This bounds the size, which nats.go does not.
		_, err := sink.ReadText(setting.path)
		if err == nil {
			err = setting.option(new(natsgo.Options))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", setting.flag, err)
		}
		n.Options = append(n.Options, setting.option)
	}
	return nil
}

// signingWith reads the file at each connection, and once now, to prove that it
// holds a key and a JWT.
func signingWith(path string) natsgo.Option {
	return func(o *natsgo.Options) error {
		o.UserJWT = func() (string, error) {
			token, _, err := readCredentials(path, nil)
			return token, err
		}
		o.SignatureCB = func(nonce []byte) ([]byte, error) {
			_, signature, err := readCredentials(path, nonce)
			return signature, err
		}
		_, err := o.UserJWT()
		return err
	}
}

// readCredentials returns the JWT of a credentials file, and the nonce signed with
// its key. nats.go would send whatever it finds in the JWT's place, even the key.
func readCredentials(path string, nonce []byte) (token string, signature []byte, _ error) {
	text, err := sink.ReadText(path)
	if err != nil {
		return "", nil, err
	}
	var parsed natsgo.Options
	if err := natsgo.UserCredentialBytes([]byte(lineEnd.ReplaceAllString(text, "\n")))(&parsed); err != nil {
		return "", nil, err
	}
	if signature, err = parsed.SignatureCB(nonce); err != nil {
		return "", nil, fmt.Errorf("%s has no usable key: %w", path, err)
	}
	if token, err = parsed.UserJWT(); err != nil || !jwtShape.MatchString(token) {
		return "", nil, errors.New("the file has no user JWT: it must be a credentials file, and not a key alone")
	}
	return token, signature, nil
}
