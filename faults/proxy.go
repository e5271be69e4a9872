package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
	"github.com/steadywatch/steadywatch/faults/internal/memnet"
	"github.com/steadywatch/steadywatch/internal/support/channel"
	"github.com/steadywatch/steadywatch/internal/support/localtls"
)

// Options configures a [Proxy].
type Options struct {
	// HTTP1 offers clients HTTP/1.1 only. By default they may choose HTTP/2.
	HTTP1 bool

	// InMemory opens no socket: clients connect through the Dial function of
	// [Proxy.Config]. By default the proxy listens on a free port of 127.0.0.1.
	InMemory bool

	// ForwardAuthorization sends each client's own Authorization header to the
	// server, for real 401s and RBAC. The proxy then has no token of its own and
	// uses none of the upstream's credentials, unless its Transport adds them.
	// By default it uses them, and accepts only requests with a random token.
	ForwardAuthorization bool

	// Namespace is the default namespace in the kubeconfig. The default is none.
	Namespace string

	// History is how many ended requests [Proxy.Requests] keeps. The default is 10,000.
	History int

	// Observe, if set, is called as each request begins, and again with End set.
	// Calls for different requests are concurrent, and each delays its request.
	Observe func(Request)

	// Rejected, if set, is called with the cause of each failed TLS handshake, and for each
	// request without the proxy's token. Neither is recorded as a request.
	Rejected func(error)
}

// ErrClosed is what a wait returns when the proxy is closed first.
var ErrClosed = errors.New("the fault proxy is closed")

// A Proxy is between clients and one API server. It is safe for concurrent use.
type Proxy struct {
	options    Options
	client     *rest.Config
	upstream   *upstream
	listener   net.Listener
	requestLog *requestLog
	cancel     context.CancelFunc
	closed     <-chan struct{}
	running    sync.WaitGroup

	// mu is never held across a wait or a call to the user's code, because a
	// goroutine that waits for a mutex stops the clock of a synctest bubble.
	mu         sync.Mutex
	injections []*Injection // oldest first; replaced, never edited
	changed    signal       // a fault was injected or lifted
	conns      map[*conn]struct{}
	lastConn   int
	kinds      map[representation]frame.Header
}

// Start starts a proxy in front of the server that upstream describes. It does
// not contact that server. Call [Proxy.Close] when done.
func Start(upstream *rest.Config, options Options) (*Proxy, error) {
	if upstream == nil {
		return nil, errors.New("start the fault proxy: the upstream config is nil")
	}
	if options.History < 0 {
		return nil, fmt.Errorf("start the fault proxy: History is %d; it cannot be negative", options.History)
	}
	up, err := newUpstream(upstream, options.ForwardAuthorization)
	if err != nil {
		return nil, fmt.Errorf("start the fault proxy: %w", err)
	}
	creds, err := localtls.New()
	if err != nil {
		return nil, fmt.Errorf("start the fault proxy: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{
		options:    options,
		upstream:   up,
		requestLog: newRequestLog(cmp.Or(options.History, 10_000), options.Observe),
		cancel:     cancel,
		closed:     ctx.Done(),
		conns:      map[*conn]struct{}{},
		kinds:      map[representation]frame.Header{},
	}
	dial := new(net.Dialer).DialContext
	if options.InMemory {
		memory := memnet.Listen()
		p.listener, dial = memory, memory.Dial
	} else if p.listener, err = localtls.Listen(ctx, "127.0.0.1:0"); err != nil {
		cancel()
		return nil, fmt.Errorf("start the fault proxy: %w", err)
	}
	p.client = p.clientConfig(upstream, creds, dial)
	server := p.newServer(ctx, creds)
	// Serving ends only when Close closes the listener.
	p.running.Go(func() { _ = server.ServeTLS(listener{p.listener, p}, "", "") })
	return p, nil
}

func (p *Proxy) newServer(ctx context.Context, creds *localtls.Credentials) *http.Server {
	rejected := p.options.Rejected
	if rejected == nil {
		rejected = func(error) {}
	}
	var handler http.Handler = http.HandlerFunc(p.serve)
	if !p.options.ForwardAuthorization {
		handler = creds.Require(handler, func() { rejected(localtls.ErrWrongToken) })
	}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(!p.options.HTTP1)
	// There are no timeouts: they would end the silences that the faults make.
	return &http.Server{
		Handler:     handler,
		Protocols:   &protocols,
		TLSConfig:   creds.TLSConfig(),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: withConn,
		ConnState:   creds.ReportHandshakes(rejected),
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
}

// Close ends every connection, lifts every fault, and waits for the requests in flight to end.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	_ = p.listener.Close() // it fails only if it is closed already
	for _, c := range p.openConns() {
		c.drop()
	}
	injections, _ := p.active()
	for _, in := range injections {
		in.Lift()
	}
	p.running.Wait()
	p.upstream.close()
}

// addTask counts one more task for Close to wait for, unless it is too late.
func (p *Proxy) addTask() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if channel.IsClosed(p.closed) {
		return false
	}
	p.running.Add(1)
	return true
}
