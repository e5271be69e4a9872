package api

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// pollEvery is the least time between two reloads, and how often the files are read while
// a failed request waits for other credentials.
const pollEvery = 250 * time.Millisecond

// Login keeps the credentials and the certificate authority for one server up to date, for
// all its clients. It reads the files for each request, and goes on with the last good
// credentials while they cannot be used. It is safe for concurrent use.
type Login struct {
	first      *rest.Config
	reload     func() (*rest.Config, error) // nil without one
	maxSilence time.Duration
	hangsAfter time.Duration // how long a plugin may run before it counts as hanging
	shared     atomic.Bool   // see SharePlugin

	reading    sync.Mutex // held while the files are read, and guards the next three
	config     *rest.Config
	reloadedAt time.Time
	reloadErr  error

	mu    sync.Mutex
	state loginState
}

type loginState struct {
	credentials
	notUsed error         // why newer credentials are not used
	changed chan struct{} // closed when this state is over; nil before the first read
}

// NewLogin does no I/O. config must not be nil, nor change afterwards. If reload is not nil,
// it returns the present form of config.
func NewLogin(config *rest.Config, reload func() (*rest.Config, error), maxSilence time.Duration) *Login {
	return &Login{first: config, config: new(*config), reload: reload, maxSilence: maxSilence, hangsAfter: max(4*maxSilence, time.Minute)}
}

// Check reads the files, and fails if they have never held credentials that can be used.
func (l *Login) Check() error {
	l.reading.Lock()
	defer l.reading.Unlock()
	if l.read(); l.last().changed == nil {
		return l.last().notUsed
	}
	return nil
}

// SharePlugin says that other clients in this process use the credential plugin through
// client-go. If it hangs, they wait for it whatever the Login does.
func (l *Login) SharePlugin() { l.shared.Store(true) }

// Problem returns what only a restart of the process can mend, or nil.
func (l *Login) Problem() error {
	if p := l.last().plugin; p != nil {
		return p.problem()
	}
	return nil
}

func (l *Login) last() loginState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// current reads the files, unless another goroutine is doing so.
func (l *Login) current() loginState {
	if l.reading.TryLock() {
		defer l.reading.Unlock()
		l.read()
	}
	return l.last()
}

// announce tells the requests that have failed that the credentials have changed.
func (l *Login) announce(change func(*loginState)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if change(&l.state); l.state.changed != nil {
		close(l.state.changed)
	}
	l.state.changed = make(chan struct{})
}

// read needs l.reading.
func (l *Login) read() {
	if l.reload != nil && time.Since(l.reloadedAt) >= pollEvery {
		config, err := l.reload()
		if err == nil {
			err = CheckReplacement(l.first, config)
		}
		if err == nil {
			err = l.use(new(*config))
		}
		l.reloadedAt, l.reloadErr = time.Now(), err
	}
	err := l.use(l.config)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.notUsed = cmp.Or(err, l.reloadErr)
}

// use takes all of config's credentials, or none. It needs l.reading.
func (l *Login) use(config *rest.Config) (err error) {
	last := l.last()
	started := last.changed != nil
	var next credentials
	if started && config.BearerTokenFile != "" && config.BearerTokenFile == l.config.BearerTokenFile {
		// Beside a file, BearerToken is for when that cannot be read.
		config.BearerToken = strings.TrimPrefix(last.authorization, "Bearer ")
	}
	if next.authorization, err = readAuthorization(config); err != nil {
		return err
	}
	if next.tls, err = readTLS(config); err == nil && next.tls != last.tls {
		err = next.tls.check(config)
	}
	if err != nil {
		return err
	}
	if next.authorization == "" && l.usesPlugin(config, next.tls) {
		if next.plugin = last.plugin; next.plugin == nil || next.tls != last.tls || !next.plugin.serves(config) {
			if next.plugin, err = newPlugin(l, config, next.tls); err != nil {
				return err
			}
		}
	}
	if l.config = config; !started || next != last.credentials {
		l.announce(func(s *loginState) { s.credentials = next })
	}
	return nil
}

// usesPlugin is for a configuration with no token or password.
func (l *Login) usesPlugin(config *rest.Config, data tlsData) bool {
	if config.AuthProvider != nil {
		return !hasCustomProvider(l.first)
	}
	return config.ExecProvider != nil && data.certificate == "" // As in kubectl, a certificate comes first.
}

// hasCustomProvider reports an auth provider that client-go does not bring. It may sign each request
// or read each answer, so it is a part of the transport.
func hasCustomProvider(c *rest.Config) bool {
	return c.AuthProvider != nil && !slices.Contains([]string{"oidc", "gcp", "azure"}, c.AuthProvider.Name)
}

// CheckReplacement returns why the credentials of next must not be used in place of those
// of first. They may be meant for another server.
func CheckReplacement(first, next *rest.Config) error {
	was, _ := ServerURL(first) // No client exists without one.
	now, err := ServerURL(next)
	switch {
	case err != nil:
		return err
	case serverName(now) != serverName(was):
		return fmt.Errorf("it names the server %s, not %s", serverName(now), serverName(was))
	case next.ServerName != first.ServerName:
		return errors.New("it has another tls-server-name")
	case proxyOf(next, was) != proxyOf(first, was):
		return errors.New("it has another proxy-url")
	case next.Insecure && !first.Insecure:
		return errors.New("it turns off the check of the server's certificate")
	case fmt.Sprintf("%q", next.Impersonate) != fmt.Sprintf("%q", first.Impersonate):
		return errors.New("it impersonates someone else")
	case hasCredentials(first) && !hasCredentials(next):
		return errors.New("it has no credentials") // Its file may be half written.
	}
	return nil
}

func hasCredentials(c *rest.Config) bool {
	return c.BearerToken+c.BearerTokenFile+c.Username+c.CertFile != "" || len(c.CertData) > 0 || c.ExecProvider != nil || c.AuthProvider != nil
}

func serverName(u *url.URL) string {
	return u.Scheme + "://" + strings.ToLower(u.Host) + strings.TrimSuffix(u.Path, "/")
}

func proxyOf(config *rest.Config, server *url.URL) string {
	if config.Proxy != nil {
		if proxy, _ := config.Proxy(&http.Request{URL: server}); proxy != nil {
			return proxy.String()
		}
	}
	return ""
}

func (l *Login) mayChange() bool {
	c := l.first
	return l.reload != nil || c.BearerTokenFile+c.CAFile+c.CertFile+c.KeyFile != "" || l.last().plugin != nil
}
