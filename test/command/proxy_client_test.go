package command_test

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

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/test/rig"
)

// client knows only what a kubeconfig of the proxy says. It never tries again.
type client struct {
	t      *testing.T
	config *rest.Config
	http   *http.Client
}

func newClient(t *testing.T, kubeconfig string) *client {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(testkit.Read(t, kubeconfig)))
	rig.Must(t, err)
	h, err := rest.HTTPClientFor(config)
	rig.Must(t, err)
	return &client{t, config, h}
}

func (c *client) address() string { return strings.TrimPrefix(c.config.Host, "https://") }

// open returns the body of a GET that was answered 200 over HTTP/2.
func (c *client) open(path string) io.ReadCloser {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, c.config.Host+path, nil)
	rig.Must(c.t, err)
	resp, err := c.http.Do(req)
	rig.Must(c.t, err)
	if resp.StatusCode != http.StatusOK || resp.ProtoMajor != 2 {
		c.t.Fatalf("GET %s: %s %s", path, resp.Proto, resp.Status)
	}
	return resp.Body
}

// touch opens path and drops it.
func (c *client) touch(path string) {
	c.t.Helper()
	rig.Must(c.t, c.open(path).Close())
}

func (c *client) dial() *tls.Conn {
	c.t.Helper()
	config, err := rest.TLSConfigFor(c.config)
	rig.Must(c.t, err)
	conn, err := (&tls.Dialer{Config: config}).DialContext(c.t.Context(), "tcp", c.address())
	rig.Must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*tls.Conn)
}

func (c *client) bearer() string { return "Authorization: Bearer " + c.config.BearerToken }

// send writes a request in HTTP/1.1, just as it is given, and returns the status.
func (c *client) send(line, host string, headers ...string) int {
	c.t.Helper()
	conn := c.dial()
	_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n", line, strings.Join(append(headers, "Host: "+host), "\r\n"))
	rig.Must(c.t, err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // That would wait for the end of a watch.
	rig.Must(c.t, err)
	return resp.StatusCode
}

func configMaps(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }
