package api

import (
	"errors"
	"net/http"
	"sync/atomic"
)

var errPluginHangs = errors.New("the credential plugin has not answered")

// plugin guards against a credential plugin that hangs. client-go runs one under a
// lock and without a context, so a request can only stop waiting for it. See
// https://github.com/kubernetes/client-go/blob/v0.34.0/plugin/pkg/client/auth/exec/exec.go#L381
type plugin struct {
	// blocked is closed when the last request that was given up has returned. Later ones wait
	// for that, or each retry would leave a goroutine at the lock.
	blocked atomic.Pointer[chan struct{}]
}

// roundTrip returns when the request's context ends, even if next does not.
func (p *plugin) roundTrip(next http.RoundTripper, req *http.Request, reached *progress) (*http.Response, error) {
	ctx := req.Context()
	if returned := p.blocked.Load(); returned != nil {
		select {
		case <-*returned:
		case <-ctx.Done():
			return nil, errPluginHangs
		}
	}

	type result struct {
		resp *http.Response
		err  error
	}
	done, returned := make(chan result), make(chan struct{})
	go func() {
		defer close(returned)
		resp, err := next.RoundTrip(req)
		select {
		case done <- result{resp, err}:
		case <-ctx.Done():
			if err == nil {
				_ = resp.Body.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.resp, r.err
	case <-ctx.Done():
		if reached.transport.Load() {
			return nil, ctx.Err()
		}
		p.blocked.Store(&returned)
		return nil, errPluginHangs
	}
}
