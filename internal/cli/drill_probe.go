package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// probeTimeout is the kubelet's default.
const probeTimeout = time.Second

func (d *drillCommand) completeProbe() error {
	if d.probe == "" {
		return nil
	}
	target, err := url.Parse(d.probe)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		// The error would repeat the URL, and with it any password.
		return usagef("--probe must be a URL, such as http://localhost:8081/readyz")
	}
	d.options.Probe = func(ctx context.Context) error { return probe(ctx, d.probe) }
	return nil
}

// probe makes an HTTP probe as the kubelet does: on a new connection, through no web proxy, and
// with no check of the certificate. Any status below 400 passes.
func probe(ctx context.Context, target string) error {
	client := http.Client{
		Timeout:       probeTimeout,
		Transport:     &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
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
