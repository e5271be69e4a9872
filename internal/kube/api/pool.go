package api

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

// pool is one HTTP/2 connection, or any number of HTTP/1.1 connections. net/http cannot be told to
// stop using an HTTP/2 connection that is still busy, so to dial again is to make a new pool.
// client-go's own transports cannot be used: they are shared by the whole program.
type pool struct {
	poolKind
	*liveness
	created time.Time
	next    http.RoundTripper
	close   func()
	usage

	dialing   chan struct{} // held by the request that may connect now
	connected atomic.Bool   // it has had a connection
	unshared  atomic.Bool   // each request needs its own connection, or none
}

// poolKind is equal for the requests that can share a pool.
type poolKind struct {
	http1   bool
	patient bool // see [patience]
}

func newPool(config *rest.Config, kind poolKind, buffer int, maxSilence time.Duration) (*pool, error) {
	config, live := new(*config), newLiveness(maxSilence, kind.patient)
	config.Dial = live.dialer(config.Dial)
	tc, err := config.TransportConfig()
	if err != nil {
		return nil, err
	}
	p := &pool{
		poolKind: kind,
		liveness: live,
		created:  time.Now(),
		close:    func() {},
		dialing:  make(chan struct{}, 1),
	}
	p.unshared.Store(kind.http1)

	base := tc.Transport
	if base != nil {
		p.unshared.Store(true)
	} else if base, p.close, err = p.newTransport(tc, buffer); err != nil {
		return nil, err
	}
	if p.next, err = transport.HTTPWrappersForConfig(tc, base); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// streamBuffer is how much of one response is held while its handler is busy.
// crowdedStreamBuffer is for a pool that is made because the others are full.
var streamBuffer, crowdedStreamBuffer = 1 << 20, 1 << 20

// LimitBuffers fits both, and [maxHeldBodies], to a process that may take size bytes. It must be
// called before any client is made.
func LimitBuffers(size int64) {
	streamBuffer = int(min(size/512, int64(streamBuffer)))
	crowdedStreamBuffer = max(streamBuffer/8, 64<<10)
	maxHeldBodies = min(size/8, maxHeldBodies)
}

func (p *pool) newTransport(tc *transport.Config, buffer int) (_ *http.Transport, closeAll func(), _ error) {
	tlsConfig, err := transport.TLSConfigFor(tc)
	if err != nil {
		return nil, nil, err
	}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(!p.http1 && os.Getenv("DISABLE_HTTP2") == "" &&
		(len(tc.TLS.NextProtos) == 0 || slices.Contains(tc.TLS.NextProtos, "h2")))
	if tlsConfig != nil {
		tlsConfig.NextProtos = nil // net/http fills it in from protocols.
	}

	// net/http lets a dial outlive the request that began it.
	life, end := context.WithCancel(context.Background())
	dialer := connrotation.NewDialer(tc.DialHolder.Dial)
	t := &http.Transport{
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(life, network, address)
			if life.Err() != nil {
				dialer.CloseAll()
			}
			return conn, err
		},
		Proxy:               tc.Proxy,
		Protocols:           &protocols,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: max(p.maxSilence, 10*time.Second),
		MaxIdleConnsPerHost: 25,
		IdleConnTimeout:     90 * time.Second,
		DisableCompression:  tc.DisableCompression,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: p.pingAfter(), PingTimeout: max(p.pingTimeout(), p.patience), MaxReceiveBufferPerStream: buffer},
	}
	if t.Proxy == nil {
		t.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	t.Proxy = limitSends(t.Proxy)
	return t, func() { end(); t.CloseIdleConnections(); dialer.CloseAll() }, nil
}

// dialWait is how long a request may try to connect before the next one does too.
const dialWait = 250 * time.Millisecond

// progress says how far a request has come.
type progress struct {
	connection atomic.Bool
}

// roundTrip lets one request at a time get its connection. net/http dials for each
// request that finds no room, though one HTTP/2 connection would serve them all:
// hundreds of handshakes for a server that is still starting.
func (p *pool) roundTrip(req *http.Request, reached *progress) (resp *http.Response, err error) {
	yield := func() {}
	if !p.unshared.Load() {
		dialing := p.dialing
		if !p.connected.Load() {
			dialing = p.owner.dialing
		}
		select {
		case <-req.Context().Done():
			return nil, req.Context().Err()
		case dialing <- struct{}{}:
		}
		yield = sync.OnceFunc(func() { <-dialing })
		timer := time.AfterFunc(dialWait, yield)
		defer func() {
			if req.Context().Err() == nil { // A cancelled request's dial goes on, so the others still wait.
				timer.Stop()
				yield()
			}
		}()
		if p.unshared.Load() {
			yield()
		}
	}
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { reached.connection.Store(true); p.connected.Store(true); yield() },
	}))
	resp, err = p.next.RoundTrip(req)
	if err == nil && resp.ProtoMajor == 1 {
		p.unshared.Store(true)
	}
	return resp, err
}
