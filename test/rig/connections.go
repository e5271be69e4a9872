package rig

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// CountConnections makes cfg count the connections that it has open.
func CountConnections(cfg *rest.Config) *atomic.Int32 {
	open := new(atomic.Int32)
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		open.Add(1)
		return countedConn{conn, sync.OnceFunc(func() { open.Add(-1) })}, nil
	}
	return open
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
