package localtls

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
)

// ReportHandshakes returns an [http.Server.ConnState] that calls failed with the cause of each
// failed handshake, in words. What differs between two failures of one kind is in parentheses.
func (c *Credentials) ReportHandshakes(failed func(error)) func(net.Conn, http.ConnState) {
	var used atomic.Bool
	return func(conn net.Conn, state http.ConnState) {
		secure, ok := conn.(*tls.Conn)
		if state == http.StateActive {
			used.Store(true)
		}
		if !ok || state != http.StateClosed {
			return
		}
		if err := c.explainHandshake(secure, used.Load()); err != nil {
			failed(err)
		}
	}
}

// explainHandshake returns nil if the handshake of a closed connection did not fail. used says that
// some connection has carried a request.
func (c *Credentials) explainHandshake(conn *tls.Conn, used bool) error {
	const distrust = "does not trust the proxy's authority, or expects another name"
	err := conn.HandshakeContext(context.Background()) // It only repeats its result.
	state := conn.ConnectionState()
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	failure, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil && used:
		return nil // A client may open a connection that it then does not need.
	case notTLS:
		return errors.New("a client spoke plain HTTP, or something else that is not TLS; it must use https")
	case err != nil && strings.HasPrefix(err.Error(), "tls: "):
		return fmt.Errorf("a client has no TLS version or cipher in common with the proxy (%w)", err)
	case state.Version == 0:
		return nil // A port check has sent nothing.
	case state.ServerName != "" && c.certificate.Leaf.VerifyHostname(state.ServerName) != nil:
		return fmt.Errorf("a client asked for a name that the proxy's certificate does not have (%.255q)", state.ServerName)
	case failure != nil && (failure.Op == "remote error" || failure.Op == "local error"):
		// The error is local if the client's alert is not encrypted, as with OpenSSL.
		return fmt.Errorf("a client %s (%w)", distrust, err)
	}
	return fmt.Errorf("%w; it probably %s", ErrLeftEarly, distrust)
}
