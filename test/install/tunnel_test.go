package install

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/steadywatch/steadywatch/test/rig"
)

// A tunnel is a web or SOCKS proxy with a password. Whatever it is asked for, it
// leads to the tests' server alone.
type tunnel struct {
	url    string
	opened atomic.Int32

	mu    sync.Mutex
	links []*link
}

const tunnelUser, tunnelPassword = "me", "hunter2"

type link struct {
	client net.Conn
	silent atomic.Bool
}

func newTunnel(t *testing.T, scheme string) *tunnel {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Must(t, err)
	greet := greetConnect
	switch scheme {
	case "socks5":
		greet = greetSOCKS
	case "https":
		certificate, err := tls.X509KeyPair(issuer.issue(t, "proxy"))
		rig.Must(t, err)
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}})
	}
	u := &tunnel{url: scheme + "://" + tunnelUser + ":" + tunnelPassword + "@" + listener.Addr().String()}
	t.Cleanup(func() { _ = listener.Close(); u.cut() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go u.serve(t, &link{client: client}, greet)
		}
	}()
	return u
}

func (u *tunnel) serve(t *testing.T, l *link, greet func(net.Conn) bool) { //nolint:thelper // It never fails the test.
	defer l.client.Close()
	if !greet(l.client) {
		return
	}
	server, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(plane.Config().Host, "https://"))
	if err != nil {
		return
	}
	defer server.Close()
	u.mu.Lock()
	u.links = append(u.links, l)
	u.mu.Unlock()
	u.opened.Add(1)
	go l.forward(l.client, server)
	l.forward(server, l.client)
}

func (l *link) forward(to, from net.Conn) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if !l.silent.Load() {
			if _, lost := to.Write(buffer[:n]); err != nil || lost != nil {
				_ = to.Close()
			}
		}
		if err != nil {
			return
		}
	}
}

// cut closes the connections that exist.
func (u *tunnel) cut() { u.each(func(l *link) { _ = l.client.Close() }) }

// silence makes the connections that exist drop everything, and stay open.
func (u *tunnel) silence() { u.each(func(l *link) { l.silent.Store(true) }) }

func (u *tunnel) each(do func(*link)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, l := range u.links {
		do(l)
	}
}

func greetConnect(client net.Conn) bool {
	request, err := http.ReadRequest(bufio.NewReader(client))
	if err != nil || request.Method != http.MethodConnect {
		return false
	}
	if request.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(tunnelUser+":"+tunnelPassword)) {
		_, _ = io.WriteString(client, "HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
		return false
	}
	_, err = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	return err == nil
}

// greetSOCKS speaks RFC 1928 and 1929, as far as a password and an IPv4 address.
func greetSOCKS(client net.Conn) bool {
	exchange := func(size int, prefix, answer string) bool {
		got := make([]byte, size)
		if _, err := io.ReadFull(client, got); err != nil || !strings.HasPrefix(string(got), prefix) {
			return false
		}
		_, err := io.WriteString(client, answer)
		return err == nil
	}
	login := "\x01" + string(rune(len(tunnelUser))) + tunnelUser + string(rune(len(tunnelPassword))) + tunnelPassword
	return exchange(4, "\x05\x02", "\x05\x02") &&
		exchange(len(login), login, "\x01\x00") &&
		exchange(10, "\x05\x01\x00\x01", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
}
