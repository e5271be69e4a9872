package nats

import (
	"errors"
	"net/url"
	"strings"

	natsgo "github.com/nats-io/nats.go"
)

// Address names the servers of one NATS cluster. It prints without its password
// or token, which nats.go gets apart from the URLs.
type Address struct {
	servers []string
	user    *url.Userinfo
}

// ParseAddress reads URLs with commas between them, and returns the path of the
// last without its first slash. No error repeats any part of text.
func ParseAddress(text string) (a Address, path string, _ error) {
	for part := range strings.SplitSeq(text, ",") {
		u, err := url.Parse(strings.TrimSpace(part))
		switch {
		case err != nil, u.Scheme != "nats" && u.Scheme != "tls", serverOf(u) == "", strings.ContainsAny(part, "?#"), strings.Contains(u.Path, "@"):
			return Address{}, "", errors.New("write nats://HOST:PORT or tls://HOST:PORT, with commas between several, and percent-encode a password or token")
		case path != "":
			return Address{}, "", errors.New("only the last URL may have a path")
		case u.User != nil && a.user != nil && u.User.String() != a.user.String():
			return Address{}, "", errors.New("the URLs have different credentials")
		case u.User != nil:
			a.user = u.User
		}
		a.servers, path = append(a.servers, serverOf(u)), strings.TrimPrefix(u.Path, "/")
	}
	return a, path, nil
}

// serverOf formats u's server so that nats.go can parse it again, or returns "". An
// IPv6 zone needs escapes, and not every one has them.
func serverOf(u *url.URL) string {
	server := (&url.URL{Scheme: u.Scheme, Host: u.Host}).String()
	if again, err := url.Parse(server); err != nil || again.Hostname() == "" {
		return ""
	}
	return server
}

func (a Address) String() string { return strings.Join(a.servers, ",") }

// login reads a user without a password as a token, as all NATS clients do.
func (a Address) login() natsgo.Option {
	if password, ok := a.user.Password(); ok {
		return natsgo.UserInfo(a.user.Username(), password)
	}
	return natsgo.Token(a.user.Username())
}
