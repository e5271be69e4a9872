package sink

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/steadywatch/steadywatch/internal/backoff"
	"github.com/steadywatch/steadywatch/internal/dispatch"
	"github.com/steadywatch/steadywatch/internal/output"
)

// The environment variables that may hold a webhook's secrets. No command that
// [Exec] runs sees them.
const (
	SecretVariable  = envPrefix + "WEBHOOK_SECRET"
	HeadersVariable = envPrefix + "WEBHOOK_HEADERS"
)

// drainLimit is how much of an answer is read so as to keep its connection.
const drainLimit = 64 << 10

// errNotTried marks a failure that says nothing about the event.
var errNotTried = errors.New("not sent")

// WebhookOptions describes a [Webhook]. URL and Timeout are required.
type WebhookOptions struct {
	URL     *url.URL // from [ParseURL]
	Header  http.Header
	Keys    [][]byte       // each signs every request
	Roots   *x509.CertPool // nil for the system's
	Timeout time.Duration
}

// Webhook posts each event as a CloudEvent. A 2xx acknowledges it.
//
// Many services put the credential in the URL's path or query, so errors name
// only the scheme and the host, and quote nothing of an answer.
type Webhook struct {
	opts WebhookOptions
	// An http.Client would add redirects, and errors that quote URLs.
	transport *http.Transport
	// The library holds back the stream whose event was refused. The receiver
	// meant all of them.
	notBefore time.Time
}

// ParseURL reads a webhook's address. Its errors do not repeat it.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil:
		return nil, errors.New("the URL does not parse: check its port, and percent-encode any special character")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the URL must begin with https:// or http://")
	case u.Hostname() == "":
		return nil, errors.New("the URL has no host")
	}
	return u, nil
}

// NewWebhook does no I/O.
func NewWebhook(opts WebhookOptions) *Webhook {
	return &Webhook{opts: opts, transport: &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   &tls.Config{RootCAs: opts.Roots},
		ForceAttemptHTTP2: true,
		IdleConnTimeout:   time.Minute,
	}}
}

// Deliver implements [Sink].
func (w *Webhook) Deliver(ctx context.Context, e *output.Event) error {
	if err := w.post(ctx, e); err != nil {
		return fmt.Errorf("webhook %s://%s: %w", w.opts.URL.Scheme, w.opts.URL.Host, err)
	}
	return nil
}

func (w *Webhook) post(ctx context.Context, e *output.Event) error {
	if wait := time.Until(w.notBefore); wait > 0 {
		return &dispatch.RetryAfterError{Err: fmt.Errorf("%w: the receiver has asked for a pause", errNotTried), Delay: wait}
	}
	ctx, cancel := attemptContext(ctx, w.opts.Timeout)
	defer cancel()
	request, err := w.request(ctx, e)
	if err != nil {
		return discreet(err)
	}
	response, err := w.transport.RoundTrip(request)
	if err != nil {
		// HTTP/2 would send the next attempt down the same dead connection.
		w.transport.CloseIdleConnections()
		w.transport = w.transport.Clone()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return discreet(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, drainLimit) // The status has said it all.
	return w.judge(response)
}

func (w *Webhook) request(ctx context.Context, e *output.Event) (*http.Request, error) {
	body := output.AppendJSON(nil, e)
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, w.opts.URL.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header.Set("User-Agent", "steadywatch")
	if user := w.opts.URL.User; user != nil {
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
	}
	setCloudEvent(r.Header, e)
	sign(r.Header, w.opts.Keys, e.ID, time.Now(), body)
	maps.Copy(r.Header, w.opts.Header)
	if host := r.Header.Get("Host"); host != "" {
		r.Host = host
	}
	return r, nil
}

func (w *Webhook) judge(r *http.Response) error {
	status := strings.TrimSpace(fmt.Sprintf("%d %s", r.StatusCode, http.StatusText(r.StatusCode)))
	err := fmt.Errorf("answered %s", status)
	switch r.StatusCode / 100 {
	case 2:
		return nil
	case 3:
		err = fmt.Errorf("%w, and redirects are not followed: give the final URL", err)
	}
	if delay := backoff.RetryAfter(r.Header); delay > 0 {
		w.notBefore = time.Now().Add(delay)
		return &dispatch.RetryAfterError{Err: err, Delay: delay}
	}
	return err
}

// discreet cuts an error off where it begins to quote. net/http quotes URLs, and
// answers that are not HTTP, which may echo the request.
func discreet(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return err
	}
	if said, _, quotes := strings.Cut(err.Error(), `"`); quotes {
		return errors.New(strings.TrimRight(said, ": "))
	}
	return err
}
