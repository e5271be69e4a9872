package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"time"
)

// ErrNoConnection is wrapped by the failure of a request that has met its [WithConnectTimeout].
var ErrNoConnection = errors.New("no connection")

type connectKey struct{}

type connectTimeout struct {
	timeout time.Duration
	cancel  context.CancelCauseFunc
}

// WithConnectTimeout returns a context for one request, which fails if it has no connection in time.
// The wait for a credential plugin does not count. The dial goes on, so a later request may use it.
func WithConnectTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	return context.WithValue(ctx, connectKey{}, connectTimeout{timeout, cancel}), cancel
}

// limitConnect starts the time of a [WithConnectTimeout], until stop is called.
func (c *Client) limitConnect(req *http.Request) (_ *http.Request, stop func() bool) {
	limit, ok := req.Context().Value(connectKey{}).(connectTimeout)
	if !ok || c.config.Transport != nil { // The user's own Transport may not report its connections.
		return req, func() bool { return false }
	}
	timer := time.AfterFunc(limit.timeout, func() {
		limit.cancel(c.unreachable(fmt.Errorf("%w within %v", ErrNoConnection, limit.timeout.Round(100*time.Millisecond))))
	})
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { timer.Stop() }}
	return req.WithContext(httptrace.WithClientTrace(req.Context(), trace)), timer.Stop
}
