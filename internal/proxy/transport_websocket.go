package proxy

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// nextDials reports whether a request is for client-go's WebSocket transport. That adds the handshake
// itself and keeps the connection, so no other transport can answer for it.
// https://github.com/kubernetes/client-go/blob/v0.34.0/transport/websocket/roundtripper.go#L211
func nextDials(r *http.Request) bool {
	_, hasProtocols := r.Header["Sec-Websocket-Protocol"]
	return hasProtocols && !wswatch.Requested(r.Header)
}

// Hijack gives a WebSocket to a client in this process.
func (p *pipe) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	var conn net.Conn
	conn, p.hijacked = net.Pipe()
	p.WriteHeader(http.StatusSwitchingProtocols)
	return conn, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)), nil
}

// readUpgrade returns a response whose body is the connection, as net/http does for a 101.
func readUpgrade(conn net.Conn, r *http.Request) (*http.Response, error) {
	reader := bufio.NewReader(conn)
	resp, err := http.ReadResponse(reader, r)
	if err != nil {
		_ = conn.Close() // Closing a pipe cannot fail.
		return nil, err
	}
	resp.Body = struct {
		io.Reader
		io.WriteCloser
	}{reader, conn}
	return resp, nil
}
