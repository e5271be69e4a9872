package natsbed

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// A forwarder holds a port for the whole test, and forwards to wherever a server now
// listens. A port that a stopped server gave up could go to another process.
type forwarder struct {
	listener net.Listener
	target   atomic.Pointer[string]
	lose     atomic.Bool
}

func newForwarder(tb testing.TB) *forwarder {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", loopback+":0")
	testkit.Must(tb, err)
	tb.Cleanup(func() { listener.Close() })
	d := &forwarder{listener: listener}
	d.leadTo("")
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go d.forward(client)
		}
	}()
	return d
}

func (d *forwarder) address() string { return d.listener.Addr().String() }

func (d *forwarder) leadTo(address string) { d.target.Store(&address) }

func (d *forwarder) forward(client net.Conn) {
	defer client.Close()
	target := *d.target.Load()
	if target == "" {
		return
	}
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // However it ends, both sides are closed.
	}()
	_, _ = io.Copy(lossy{client, &d.lose}, server)
}

type lossy struct {
	w    io.Writer
	lose *atomic.Bool
}

func (l lossy) Write(p []byte) (int, error) {
	if l.lose.Load() {
		return len(p), nil
	}
	return l.w.Write(p)
}
