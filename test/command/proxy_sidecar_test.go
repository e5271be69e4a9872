package command_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steadywatch/steadywatch/internal/testkit"
	"github.com/steadywatch/steadywatch/internal/testkit/wsclient"
	"github.com/steadywatch/steadywatch/test/rig"
)

func TestKubeconfigSurvivesRestarts(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "not", "yet")
	kubeconfig := filepath.Join(dir, "kubeconfig")
	p := serve(t, dir)
	first, c := testkit.Read(t, kubeconfig), newClient(t, kubeconfig)
	for _, name := range []string{".", "kubeconfig", "secrets.json"} {
		checkPrivate(t, filepath.Join(dir, name))
	}
	for signal, status := range map[os.Signal]int{syscall.SIGKILL: rig.Killed, syscall.SIGTERM: 0, syscall.SIGINT: 0} {
		p.Signal(signal).Exits(status)
		rig.Must(t, os.WriteFile(kubeconfig, []byte("{damaged"), 0o600))
		p = serve(t, dir, "-v")
		if got := c.send("GET /api", c.address(), c.bearer()); got != http.StatusOK || testkit.Read(t, kubeconfig) != first {
			t.Errorf("after %v: the old kubeconfig gets %d, or the new one differs", signal, got)
		}
	}
	if log := p.Stderr.String(); strings.Contains(log, c.config.BearerToken) || strings.Contains(log, cluster.Config().BearerToken) {
		t.Error("a token is in the log")
	}
}

func TestUnusableDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	fails := func(pattern string, flags ...string) {
		t.Helper()
		says(proxy(t, append(flags, "--dir", dir)...).Start().Exits(1), pattern)
	}
	p := serve(t, dir)
	first, c := testkit.Read(t, kubeconfig), newClient(t, kubeconfig)
	fails("another proxy is using it")
	c.touch("/api")
	p.Signal(syscall.SIGTERM).Exits(0)

	fails("points at this proxy itself", "--kubeconfig", kubeconfig)

	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", c.address())
	rig.Must(t, err)
	fails("address already in use.*delete .*/address")
	rig.Must(t, taken.Close())

	for _, damage := range []struct{ file, content, want string }{
		{"secrets.json", "", "secrets.json holds no token"},
		{"secrets.json", `{"token":"x"}`, "secrets.json holds no usable certificate"},
		{"address", "127.0.0.1:", "address holds no loopback address"},
		{"kubeconfig", testkit.Read(t, cluster.Kubeconfig()), "that the proxy did not write"},
	} {
		path := filepath.Join(dir, damage.file)
		whole := testkit.Read(t, path)
		rig.Must(t, os.WriteFile(path, []byte(damage.content), 0o600))
		if fails(damage.want); testkit.Read(t, path) != damage.content {
			t.Errorf("%s was overwritten", damage.file)
		}
		rig.Must(t, os.WriteFile(path, []byte(whole), 0o600))
	}
	if serve(t, dir); testkit.Read(t, kubeconfig) != first {
		t.Error("the failures changed the kubeconfig")
	}
}

func TestWrongUsage(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"":                                 "give a command after --, or --dir",
		"--":                               "give a command after --, or --dir",
		"true":                             "a command goes after --",
		"--dir= -- true":                   "--dir is empty",
		"--address :0 -- true":             "the host must be localhost",
		"--address 0.0.0.0:0 -- true":      "the host must be localhost",
		"--address 127.0.0.1:http -- true": "the port must be a number",
		"--restart -- true":                "--restart needs --expect",
		"--restart --expect po --dir d":    "--restart needs a command",
		"--expect= -- true":                "--expect is empty",
		"--expect pods/web -- true":        "--expect: ",
		"--max-memory 256m -- true":        "not a size in bytes",
		"--max-memory=-1 -- true":          "not a size in bytes",
		"--max-memory lots -- true":        "not a size in bytes",
		"--abandon-after 0 -- true":        "at least 1s",
		"--max-silence 1s -- true":         "at least 2s",
		"-n a/b -- true":                   "not the name of a namespace",
	} {
		says(proxy(t, strings.Fields(line)...).Start().Exits(2), want)
	}
}

func TestSlowHeadersAreCutAndQuietWatchesAreNot(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	_, c := sidecar(t)
	http2 := c.open(configMaps(ns) + "?watch=1")
	defer http2.Close()
	http1, slow := c.dial(), c.dial()
	fmt.Fprintf(http1, "GET %s?watch=1 HTTP/1.1\r\nHost: proxy\r\n%s\r\n\r\n", configMaps(ns), c.bearer())
	resp, err := http.ReadResponse(bufio.NewReader(http1), nil) //nolint:bodyclose // That would wait for the end of the watch.
	rig.Must(t, err)

	fmt.Fprint(slow, "GET /api HTTP/1.1\r\n")
	rig.Must(t, slow.SetReadDeadline(time.Now().Add(rig.Timeout)))
	if _, err := io.ReadAll(slow); os.IsTimeout(err) {
		t.Error("a request whose headers never end was not cut")
	}
	create(t, ns, "late", "1")
	for proto, body := range map[string]io.Reader{"HTTP/1.1": resp.Body, "HTTP/2": http2} {
		if line, err := bufio.NewReader(body).ReadString('\n'); !strings.Contains(line, `"late"`) {
			t.Errorf("the watch over %s brought %q, %v", proto, line, err)
		}
	}
}

// A ping that meets a closed socket resets the connection, and the kernel drops what it has yet to send.
func TestASlowWebSocketClientThatPingsGetsTheEndOfItsWatch(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	for i := range 10 { // more than the client's buffer holds, and less than the proxy's
		create(t, ns, fmt.Sprint("big-", i), strings.Repeat("x", 100_000))
	}
	p, c := sidecar(t, "--expect", "configmaps", "--abandon-after", "2s")
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	req := testkit.Value(http.NewRequestWithContext(ctx, http.MethodGet, c.config.Host+configMaps(ns)+"?watch=1&timeoutSeconds=3", nil))
	wsclient.Handshake(req.Header)
	resp, err := testkit.Value(wsclient.HTTP1(c.config)).Do(req)
	rig.Must(t, err)
	defer resp.Body.Close()
	context.AfterFunc(ctx, func() { resp.Body.Close() })

	says(p, "abandoned by the client") // The watch has ended, though its connection is still open.
	rig.Must(t, wsclient.Send(resp.Body, wsclient.Ping, ""))
	if n, err := io.Copy(io.Discard, &wsclient.Plain{Body: resp.Body}); err != nil {
		t.Errorf("after %d bytes of events: %v", n, err)
	}
	if _, _, err := wsclient.Read(resp.Body); !errors.Is(err, io.EOF) {
		t.Errorf("after the close frame: %v", err)
	}
}

func TestStuckClientsDoNotHoldUpTheEnd(t *testing.T) {
	t.Parallel()
	ns := cluster.Namespace(t)
	for i := range 12 { // more than the buffers of either protocol hold
		create(t, ns, fmt.Sprint("big-", i), strings.Repeat("x", 1_000_000))
	}
	p, c := sidecar(t)
	watch := configMaps(ns) + "?watch=1"
	c.send("GET "+watch, c.address(), c.bearer())
	defer c.open(watch).Close()
	fmt.Fprintf(c.dial(), "POST %s HTTP/1.1\r\nHost: proxy\r\n%s\r\nContent-Length: 9\r\n\r\n{", configMaps(ns), c.bearer())

	// By the time that a third client has it all, the others are stuck.
	third := c.open(watch)
	defer third.Close()
	_, err := io.CopyN(io.Discard, third, 12_000_000)
	rig.Must(t, err)
	p.Signal(syscall.SIGTERM).Exits(0)
}
