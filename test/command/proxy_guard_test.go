package command_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// kinds has a request for each way that the proxy has of serving one.
var kinds = map[string]string{
	"discovery": "/api", "list": configMaps("default"), "watch": configMaps("default") + "?watch=1", "other": "/api/v1/namespaces/default",
}

func TestNoRequestWithoutTheTokenReachesTheServer(t *testing.T) {
	t.Parallel()
	g := newGateway(t)
	_, c := sidecar(t, g.flag)
	for kind, path := range kinds {
		for name, headers := range map[string][]string{
			"no token":           nil,
			"an empty token":     {"Authorization: Bearer "},
			"a part of it":       {c.bearer()[:len(c.bearer())-1]},
			"more than it":       {c.bearer() + "x"},
			"the server's token": {"Authorization: Bearer " + cluster.Config().BearerToken},
			"an upgrade":         {"Connection: Upgrade", "Upgrade: websocket"},
		} {
			if got := c.send("GET "+path, c.address(), headers...); got != http.StatusUnauthorized {
				t.Errorf("%s with %s: got %d, want 401", kind, name, got)
			}
		}
	}
	if n := g.count(""); n != 0 {
		t.Errorf("%d requests reached the server", n)
	}
	for kind, path := range kinds {
		if got := c.send("GET "+path, c.address(), c.bearer()); got != http.StatusOK {
			t.Errorf("%s with the token: got %d, want 200", kind, got)
		}
	}
	if all, leaked := g.count(""), g.count(c.config.BearerToken); all < len(kinds) || leaked > 0 {
		t.Errorf("the server got %d requests, %d of them with the proxy's token", all, leaked)
	}
}

func TestCredentialsGoToNoOtherHost(t *testing.T) {
	t.Parallel()
	// It has the gateway's certificate, so the proxy would trust it.
	var connections atomic.Int32
	mock := httptest.NewUnstartedServer(http.NotFoundHandler())
	mock.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	mock.StartTLS()
	defer mock.Close()
	other := mock.Listener.Addr().String()

	g := newGateway(t)
	_, c := sidecar(t, g.flag)
	check := func(want int, line, host string) {
		t.Helper()
		if got := c.send(line, host, c.bearer()); got != want {
			t.Errorf("%s with Host %s: got %d, want %d", line, host, got, want)
		}
	}
	for _, path := range kinds {
		check(http.StatusOK, "GET "+mock.URL+path, other)
		check(http.StatusOK, "GET "+path, other)
		check(http.StatusForbidden, "GET /../theirs"+path, c.address())
		check(http.StatusForbidden, "GET /%2e%2e/theirs"+path, c.address())
		check(http.StatusForbidden, "GET /api/..%2F..%2Ftheirs"+path, c.address())
	}
	check(http.StatusForbidden, "CONNECT "+other, other)
	if n := g.count(other) + g.count("theirs"); n > 0 {
		t.Errorf("%d requests named another host or cluster to the gateway", n)
	}
	c.send("GET //"+other+"/api", c.address(), c.bearer())

	g.redirect.Store(&mock.URL)
	for _, path := range kinds {
		check(http.StatusTemporaryRedirect, "GET "+path, c.address())
	}
	if connections.Load() > 0 {
		t.Error("the proxy connected to the other host")
	}
}

func TestClientCannotEscapeAs(t *testing.T) {
	t.Parallel()
	user, ns := cluster.User(t), cluster.Namespace(t)
	user.Grant(t, ns, schema.GroupResource{Resource: "configmaps"}, "list")
	_, c := sidecar(t, "--as", user.Name)
	c.touch(configMaps(ns))
	for kind, path := range kinds {
		if kind == "discovery" {
			continue // Anybody may.
		}
		for _, headers := range [][]string{
			nil,
			{"Impersonate-User: root", "Impersonate-Group: system:masters"},
			{"impersonate-group: system:masters"},
			{"Impersonate-User: "},
			{"Connection: Impersonate-User"},
			{"Authorization: Bearer " + cluster.Config().BearerToken},
		} {
			if got := c.send("GET "+path, c.address(), append([]string{c.bearer()}, headers...)...); got != http.StatusForbidden {
				t.Errorf("%s with %.40q: got %d, want 403", kind, strings.Join(headers, ", "), got)
			}
		}
	}
}
