package faults

import (
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/steadywatch/steadywatch/internal/support/channel"
)

// A conn is a client's connection, below TLS.
type conn struct {
	net.Conn
	proxy  *Proxy
	number int

	silencing  sync.Mutex
	dead       atomic.Bool               // no bytes pass
	silencedBy atomic.Pointer[Injection] // no request is answered
	resetBy    atomic.Pointer[Injection] // it was reset
}

// Read keeps reading from a dead connection only to learn when the client gives it up.
func (c *conn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.dead.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *conn) Write(p []byte) (int, error) {
	if c.dead.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// Close waits for the client to close a dead connection, since a FIN would show the fault.
func (c *conn) Close() error {
	if c.dead.Load() {
		_, _ = io.Copy(io.Discard, c.Conn)
	}
	c.drop()
	return nil
}

func (c *conn) drop() {
	_ = c.Conn.Close() // it fails only if it is closed already
	c.proxy.mu.Lock()
	defer c.proxy.mu.Unlock()
	delete(c.proxy.conns, c)
}

func (c *conn) reset(by *Injection) {
	if !c.dead.Load() {
		c.resetBy.Store(by)
		abort(c.Conn)
	}
}

// abort closes a connection with an RST.
func abort(c net.Conn) {
	if tcp, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}

// listener numbers the connections that it accepts, and keeps track of them.
type listener struct {
	net.Listener
	proxy *Proxy
}

func (l listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		// Tracked first, so that a refusal injected meanwhile either resets or refuses it.
		c := l.proxy.track(raw)
		if !channel.IsClosed(l.proxy.closed) && !l.proxy.refuses() {
			return c, nil
		}
		abort(raw)
		c.drop()
	}
}

func (p *Proxy) track(raw net.Conn) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastConn++
	c := &conn{Conn: raw, proxy: p, number: p.lastConn}
	p.conns[c] = struct{}{}
	return c
}

func (p *Proxy) openConns() []*conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c.(*tls.Conn).NetConn())
}

func connOf(ctx context.Context) *conn { return ctx.Value(connKey{}).(*conn) }
