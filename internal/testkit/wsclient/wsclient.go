// Package wsclient is a WebSocket client for tests. It shares no code with the product or
// with a library, and shows each frame as it came.
package wsclient

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"

	"k8s.io/client-go/rest"
)

// The kinds of frame.
const (
	Text   = 1
	Binary = 2
	Close  = 8
	Ping   = 9
	Pong   = 10
)

// HTTP1 returns a client that can ask for a WebSocket.
func HTTP1(config *rest.Config) (*http.Client, error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	return rest.HTTPClientFor(config)
}

// Handshake adds what a request for a WebSocket needs. The key is the example of RFC 6455.
func Handshake(h http.Header) {
	maps.Copy(h, http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Origin": {"https://localhost"},
		"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"dGhlIHNhbXBsZSBub25jZQ=="},
	})
}

// Watches makes each watch of a client-go client go over a WebSocket. next must speak HTTP/1.1.
func Watches(next http.RoundTripper) http.RoundTripper { return upgrader{next} }

type upgrader struct{ next http.RoundTripper }

func (u upgrader) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Has("watch") {
		r = r.Clone(r.Context())
		Handshake(r.Header)
	}
	response, err := u.next.RoundTrip(r)
	if err != nil || response.StatusCode != http.StatusSwitchingProtocols {
		return response, err
	}
	socket := response.Body
	stop := context.AfterFunc(r.Context(), func() { _ = socket.Close() })
	mediaType, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	response.Header.Set("Content-Type", mediaType)
	response.StatusCode, response.Body = http.StatusOK, &watchBody{Plain{Body: socket}, socket, stop}
	return response, nil
}

type watchBody struct {
	Plain
	socket io.Closer
	stop   func() bool
}

func (b *watchBody) Close() error {
	b.stop()
	return b.socket.Close()
}

// Read returns the next frame from the body of a 101. The error is io.EOF only between frames.
func Read(r io.Reader) (kind byte, payload []byte, err error) {
	var head [10]byte
	if _, err := io.ReadFull(r, head[:2]); err != nil {
		return 0, nil, err
	}
	if head[0]&0xf0 != 0x80 || head[1]&0x80 != 0 {
		return 0, nil, errors.New("the frame is a fragment, or has a mask or an extension")
	}
	size := uint64(head[1])
	if n := map[uint64]int{126: 2, 127: 8}[size]; n > 0 {
		_, err = io.ReadFull(r, head[10-n:])
		size = binary.BigEndian.Uint64(head[2:])
	}
	if err == nil {
		payload = make([]byte, size)
		_, err = io.ReadFull(r, payload)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return head[0] & 0x0f, payload, err
}

// Send writes a short frame to the body of a 101, with a mask of zeros.
func Send(body io.Reader, kind byte, payload string) error {
	_, err := body.(io.Writer).Write(append([]byte{0x80 | kind, 0x80 | byte(len(payload)), 0, 0, 0, 0}, payload...))
	return err
}

// Plain reads a WebSocket's messages as the body of a plain watch. A close frame is its clean end.
type Plain struct {
	Body io.Reader
	rest []byte
	err  error
}

func (p *Plain) Read(b []byte) (int, error) {
	for len(p.rest) == 0 && p.err == nil {
		switch kind, payload, err := Read(p.Body); {
		case errors.Is(err, io.EOF):
			p.err = errors.New("the connection ended with no close frame")
		case err != nil:
			p.err = err
		case kind == Close:
			p.err = io.EOF
		case kind == Text:
			p.rest = payload
		case kind == Binary:
			p.rest = append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...)
		}
	}
	n := copy(b, p.rest)
	p.rest = p.rest[n:]
	return n, p.err
}
