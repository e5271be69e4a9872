package api

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

// patience is how long the connection of a forwarded request may be silent, as with client-go. A list
// or a watch can be made again, so its connection is given up much sooner. A write or a shell cannot.
// https://github.com/kubernetes/apimachinery/blob/v0.34.0/pkg/util/net/http.go
const patience = 45 * time.Second

// liveness finds the dead connections of one pool.
type liveness struct {
	maxSilence time.Duration
	patience   time.Duration // or zero

	began time.Time
	heard atomic.Int64 // when a connection of a patient pool last brought something, since began
}

func newLiveness(maxSilence time.Duration, patient bool) *liveness {
	l := &liveness{maxSilence: maxSilence, began: time.Now()}
	if patient {
		l.patience = patience
	}
	return l
}

func (l *liveness) pingAfter() time.Duration   { return max(l.maxSilence/8, time.Second) }
func (l *liveness) pingTimeout() time.Duration { return max(l.maxSilence/10, time.Second) }

// missedPing reports whether only patience keeps an HTTP/2 connection open.
func (l *liveness) missedPing() bool {
	return l.patience > 0 && time.Since(l.began)-time.Duration(l.heard.Load()) > l.pingAfter()+l.pingTimeout()
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// dialer lets the kernel find a dead connection in a third of maxSilence, since HTTP/1.1 has no pings.
// dial may be nil.
func (l *liveness) dialer(dial dialFunc) dialFunc {
	if dial == nil {
		dial = (&net.Dialer{Timeout: l.maxSilence}).DialContext
	}
	interval := max((l.maxSilence / 15).Truncate(time.Second), time.Second)
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 2 * interval, Interval: interval, Count: 3 + int(l.patience/interval)}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if socket, ok := conn.(*net.TCPConn); ok {
			_ = socket.SetKeepAliveConfig(keepAlive) // Where the system lacks these settings, the watch's timeout finds it later.
		}
		if l.patience > 0 {
			conn = heardConn{conn, l}
		}
		return conn, nil
	}
}

type heardConn struct {
	net.Conn
	liveness *liveness
}

func (c heardConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.liveness.heard.Store(int64(time.Since(c.liveness.began)))
	}
	return n, err
}
