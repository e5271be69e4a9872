package api

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// pollFor is how long the files are polled after the last call of CredentialsChanged.
const pollFor = 20 * time.Minute

// authorizer is the part of a [Client] that uses its [Login].
type authorizer struct {
	login    *Login
	passesOn atomic.Bool // see PassOnAuthorization

	switching sync.Mutex              // held until no new request can get a connection with older data
	tls       atomic.Pointer[tlsData] // for new connections

	polling   sync.Mutex
	poll      *time.Timer     // nil while no failed request waits
	awaited   <-chan struct{} // what the last of them waits for
	pollUntil time.Time
}

// Login returns what the client takes its credentials from.
func (c *Client) Login() *Login { return c.login }

// PassOnAuthorization makes the client add no credentials to another client's request: all
// that come through RoundTrip, and those whose Header has the key Authorization, even with no
// value. The configuration must have no client certificate and no impersonation, since those
// apply to all requests. See also [RefusesCaller].
func (c *Client) PassOnAuthorization() { c.passesOn.Store(true) }

// transportConfig returns the configuration for new connections. It has no credentials
// that go into a header, since authorize adds those.
func (c *Client) transportConfig() *rest.Config {
	config := *c.config
	config.BearerToken, config.BearerTokenFile, config.Username, config.Password = "", "", "", ""
	if config.ExecProvider = nil; !hasCustomProvider(&config) {
		config.AuthProvider = nil
	}
	c.tls.Load().applyTo(&config.TLSClientConfig)
	return &config
}

// sentWith says which credentials a request had.
type sentWith struct {
	loginState
	issued     *issued // nil without a plugin
	otherToken bool    // the request has a caller's token, or none, in place of the client's present one
}

// authorize gives req the current credentials, and makes sure that its connection will
// have them too. Its error is an [*Error], or the cause of req's context.
func (c *Client) authorize(req *http.Request) (sentWith, error) {
	used := sentWith{loginState: c.login.current()}
	if _, has := req.Header["Authorization"]; has && c.passesOn.Load() {
		used.otherToken = !sameToken(req.Header.Get("Authorization"), used.authorization)
		used.authorization, used.plugin = "", nil
	}
	for used.plugin != nil {
		var err error
		used.issued, err = used.plugin.get(req.Context(), used.changed)
		if !channel.IsClosed(used.changed) {
			if err != nil {
				return used, used.mark(err)
			}
			maps.Copy(req.Header, used.issued.header.Clone())
			if used.issued.certificate != "" {
				used.tls.certificate, used.tls.key = used.issued.certificate, used.issued.key
			}
			break
		}
		used = sentWith{loginState: c.login.last()}
	}
	if used.authorization != "" {
		req.Header.Set("Authorization", used.authorization)
	}

	c.switching.Lock()
	defer c.switching.Unlock()
	if *c.tls.Load() != used.tls {
		c.tls.Store(new(used.tls))
		c.pools.retireAll(0, true)
	}
	return used, nil
}

// sameToken compares two Authorization headers, whose schemes may differ in case.
func sameToken(a, b string) bool {
	_, first, _ := strings.Cut(a, " ")
	_, second, _ := strings.Cut(b, " ")
	return subtle.ConstantTimeCompare([]byte(first), []byte(second)) == 1
}

// refused records a 401.
func (s sentWith) refused() {
	if s.plugin != nil {
		s.plugin.refused(s.issued)
	}
}

// credentialsError is a failure that other credentials, or another authority, may mend.
type credentialsError struct {
	error
	changed    <-chan struct{}
	otherToken bool
}

func (e *credentialsError) Unwrap() error { return e.error }

// RefusesCaller reports whether err is a 401 for a caller's token that is not the client's present
// one. Only the caller can bring a newer token, so it is not worth a retry.
func RefusesCaller(err error) bool {
	marked, ok := errors.AsType[*credentialsError](err)
	return ok && marked.otherToken && CauseOf(err) == Unauthorized
}

// mark prepares a request's failure for [Client.CredentialsChanged], and adds why newer
// credentials were not used.
func (s sentWith) mark(err error) error {
	failure, ok := err.(*Error) //nolint:errorlint // Any other is the cause of a context.
	if !ok {
		return err
	}
	switch dial, _ := errors.AsType[*net.OpError](err); {
	case failure.Cause == Unauthorized, failure.Cause == Forbidden, errors.Is(err, errPluginHangs):
	case failure.Cause == Unreachable && (dial == nil || dial.Op != "dial"):
		// In TLS 1.3, a refused certificate can look like any other broken connection.
	default:
		return err
	}
	marked := *failure
	if s.notUsed != nil {
		marked.Err = fmt.Errorf("%w; the changed configuration is not used: %s", marked.Err, s.notUsed.Error())
	}
	marked.Err = &credentialsError{marked.Err, s.changed, s.otherToken}
	return &marked
}

// CredentialsChanged returns a channel that is closed once the credentials or the authority
// differ from those that the failed request used. It returns nil for a failure that new ones
// cannot mend, and if the server has asked for a pause.
//
// One timer polls the files for all callers. A plugin that makes a new token at each run
// would wake them all each time, so only its first one after a refusal or a failure counts.
func (c *Client) CredentialsChanged(refused *Error) <-chan struct{} {
	if refused == nil || refused.RetryAfter > 0 {
		return nil
	}
	marked, ok := errors.AsType[*credentialsError](refused)
	if !ok {
		return nil
	}
	if !channel.IsClosed(marked.changed) && c.login.mayChange() {
		c.polling.Lock()
		defer c.polling.Unlock()
		c.awaited, c.pollUntil = marked.changed, time.Now().Add(pollFor)
		if c.poll == nil {
			c.poll = time.AfterFunc(0, c.pollOnce)
		}
	}
	return marked.changed
}

func (c *Client) pollOnce() {
	if p := c.login.current().plugin; p != nil {
		p.retry()
	}
	c.polling.Lock()
	defer c.polling.Unlock()
	if c.poll == nil || channel.IsClosed(c.awaited) || time.Now().After(c.pollUntil) {
		c.poll = nil
		return
	}
	c.poll.Reset(pollEvery)
}

func (c *Client) stopPolling() {
	c.polling.Lock()
	defer c.polling.Unlock()
	if c.poll != nil {
		c.poll.Stop()
		c.poll = nil
	}
}
