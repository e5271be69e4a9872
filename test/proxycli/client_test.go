package proxycli_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// client knows only what a kubeconfig of the proxy says. It never tries again.
type client struct {
	t      *testing.T
	config *rest.Config
	http   *http.Client
}

func newClient(t *testing.T, kubeconfig string) *client {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(read(t, kubeconfig)))
	must(t, err)
	h, err := rest.HTTPClientFor(config)
	must(t, err)
	return &client{t, config, h}
}

func (c *client) address() string { return strings.TrimPrefix(c.config.Host, "https://") }

// open returns the body of a GET that was answered 200 over HTTP/2.
func (c *client) open(path string) io.ReadCloser {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, c.config.Host+path, nil)
	must(c.t, err)
	resp, err := c.http.Do(req)
	must(c.t, err)
	if resp.StatusCode != http.StatusOK || resp.ProtoMajor != 2 {
		c.t.Fatalf("GET %s: %s %s", path, resp.Proto, resp.Status)
	}
	return resp.Body
}

// touch opens path and drops it.
func (c *client) touch(path string) {
	c.t.Helper()
	must(c.t, c.open(path).Close())
}

func (c *client) dial() *tls.Conn {
	c.t.Helper()
	config, err := rest.TLSConfigFor(c.config)
	must(c.t, err)
	conn, err := (&tls.Dialer{Config: config}).DialContext(c.t.Context(), "tcp", c.address())
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*tls.Conn)
}

func (c *client) bearer() string { return "Authorization: Bearer " + c.config.BearerToken }

// send writes a request in HTTP/1.1, just as it is given, and returns the status.
func (c *client) send(line, host string, headers ...string) int {
	c.t.Helper()
	conn := c.dial()
	_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n", line, strings.Join(append(headers, "Host: "+host), "\r\n"))
	must(c.t, err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // That would wait for the end of a watch.
	must(c.t, err)
	return resp.StatusCode
}

func configMaps(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

// monitor reads a route of --listen.
func (p *process) monitor(route string) (code int, body string) {
	p.t.Helper()
	address := p.await(`serving health and metrics.*?(127\.0\.0\.1:\d+)`)[0]
	req, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet, "http://"+address+route, nil)
	must(p.t, err)
	resp, err := http.DefaultClient.Do(req)
	must(p.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(p.t, err)
	return resp.StatusCode, string(text)
}

func (p *process) answers(route string, code int, text string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%s to answer %d with %q", route, code, text), func() bool {
		got, body := p.monitor(route)
		return got == code && strings.Contains(body, text)
	})
}
