// Package memnet is a network in memory, for use inside a testing/synctest bubble.
//
// Its connections have buffers, as sockets do and net.Pipe does not. TLS and
// HTTP/2 write while they hold a mutex, and a second goroutine waiting for that
// mutex would stop the bubble's clock.
package memnet

import (
	"context"
	"net"
	"sync"
	"syscall"
)

// A Listener accepts the connections that its own Dial makes.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// Listen returns a new listener.
func Listen() *Listener {
	return &Listener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Dial connects to the listener, whatever the network and address.
func (l *Listener) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	up, down := newBuffer(), newBuffer()
	select {
	case l.conns <- &conn{in: up, out: down}:
		return &conn{in: down, out: up}, nil
	case <-l.closed:
		return nil, opError("dial", syscall.ECONNREFUSED)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements [net.Listener].
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr implements [net.Listener].
func (l *Listener) Addr() net.Addr { return address{} }

type address struct{}

func (address) Network() string { return "memory" }

// String is a name that never resolves, so a client that ignores Dial reaches nothing.
func (address) String() string { return "faults.invalid:443" }

func opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: address{}, Err: err}
}
