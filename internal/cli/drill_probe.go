package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steadywatch/steadywatch/internal/rule/sink"
)

// These are the kubelet's defaults.
const (
	probeTimeout   = time.Second
	probeRedirects = 10
)

func (d *drillCommand) completeProbe() error {
	if d.probe == "" {
		return nil
	}
	target, err := sink.ParseURL(d.probe)
	if err != nil {
		return usagef("--probe must be a URL, such as http://localhost:8081/readyz")
	}
	d.options.Probe = func(ctx context.Context) error { return probe(ctx, target.String()) }
	return nil
}

// probe makes an HTTP probe as the kubelet does: on a new connection, through no web proxy, and
// with no check of the certificate. Any status below 400 passes.
func probe(ctx context.Context, target string) error {
	client := http.Client{
		Timeout:       probeTimeout,
		Transport:     &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
		CheckRedirect: followOnSameHost,
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(r)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a token
	}
	_ = response.Body.Close() // Only the status counts.
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("it answers %d", response.StatusCode)
	}
	return nil
}

// followOnSameHost is the kubelet's rule for redirects. One to another host passes.
func followOnSameHost(r *http.Request, via []*http.Request) error {
	switch {
	case r.URL.Hostname() != via[0].URL.Hostname():
		return http.ErrUseLastResponse
	case len(via) >= probeRedirects:
		return fmt.Errorf("it redirects %d times", len(via))
	}
	return nil
}
