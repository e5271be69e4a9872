package faults

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/munnerz/goautoneg"

	"github.com/steadywatch/steadywatch/faults/internal/frame"
	"github.com/steadywatch/steadywatch/internal/support/wswatch"
)

// prepareSocket makes the proxy itself the other end of a watch's WebSocket. It does not if
// the server would refuse the handshake, or if the proxy could not tell where an event ends.
func (x *exchange) prepareSocket() {
	x.client = x.client.Clone(x.client.Context())
	wswatch.MoveToken(x.client.Header)
	choices := goautoneg.ParseAccept(x.client.Header.Get("Accept"))
	if cbor := len(choices) > 0 && strings.HasPrefix(choices[0].SubType, "cbor"); !cbor && wswatch.Valid(x.client.Header) {
		x.socket, x.client = wswatch.New(x.w, x.client)
	}
}

// sendsMessages reports whether the response is a WebSocket that the proxy has accepted.
func (x *exchange) sendsMessages() bool {
	return x.socket != nil && x.record.Status == http.StatusSwitchingProtocols
}

// wire returns an event as the client gets it. The faults damage those bytes, so a cut falls inside a message.
func (x *exchange) wire(e frame.Event) []byte {
	if x.socket == nil {
		return e.Wire
	}
	return x.socket.Message(bytes.Clone(e.Wire), 0, x.codec == frame.Protobuf{})
}

// closeSocket sends a close frame at a clean end, and as the answer to the client's own.
func (x *exchange) closeSocket(end endError) {
	if end.abrupt && end.by != ByClient {
		x.socket.Abort()
	} else {
		x.socket.Close()
	}
}
