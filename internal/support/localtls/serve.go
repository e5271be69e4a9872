package localtls

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	headerTimeout = 10 * time.Second // the handshake's too
	idleTimeout   = 5 * time.Minute  // longer than clients keep a connection for later

	// maxStreams is for a client that puts all its watches on one connection, and
	// would wait for ever for one of them to end.
	maxStreams = 10_000

	// drainTimeout is how long a request may delay the shutdown.
	drainTimeout = 2 * time.Second
)

// Proxy is what a [Server] serves.
type Proxy interface {
	http.Handler

	// These are told of the clients that do not get through.
	HandshakeFailed(err error, guessed bool)
	TokenRefused(error)

	// Close ends the requests that never would end.
	Close()
}

// Serve gives next the requests that have the token, over HTTP/2 and HTTP/1.1,
// until ctx ends or the listener fails. Then it closes next, and soon after cuts
// every connection. It returns nil if ctx ended it.
func (s *Server) Serve(ctx context.Context, next Proxy, log *slog.Logger) error {
	// The server forgets an upgraded connection, so only this can end one.
	requests, cancelRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRequests()
	// A timeout for reading or writing would cut watches, logs and shells.
	server := &http.Server{
		Handler:           s.Require(next, func() { next.TokenRefused(ErrWrongToken) }),
		TLSConfig:         s.TLSConfig(),
		ConnState:         s.ReportHandshakes(func(err error) { next.HandshakeFailed(err, errors.Is(err, ErrLeftEarly)) }),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		BaseContext: func(net.Listener) context.Context { return requests },
		// Failed handshakes are reported above. Any local process can cause the other errors.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	drained := make(chan struct{})
	server.RegisterOnShutdown(func() { defer close(drained); next.Close() })

	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(s.Listener, "", "") }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
		defer func() { <-failed }()
	}

	drainCtx, cancel := context.WithTimeout(requests, drainTimeout)
	defer cancel()
	_ = server.Shutdown(drainCtx) // Close deals with what is left.
	cancelRequests()
	_ = server.Close()
	<-drained
	return err
}
