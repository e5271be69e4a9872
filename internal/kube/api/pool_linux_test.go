package api_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/kube/api"
	"github.com/steadywatch/steadywatch/internal/testkit"
)

// The kernel keeps this time, so the test cannot be simulated. It takes 5 s.
func TestKeepAliveFindsADeadHTTP1Connection(t *testing.T) {
	t.Parallel()
	accepted := make(chan *net.TCPConn, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		<-t.Context().Done()
	}))
	server.Config.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		accepted <- conn.(*net.TCPConn)
		return ctx
	}
	server.Start()
	t.Cleanup(server.Close)
	client, err := api.New(&rest.Config{Host: server.URL}, 15*time.Second)
	testkit.Must(t, err)
	defer client.Close()

	err = client.Get(t.Context(), pods("shop").Watch("1", time.Hour), 12*time.Second, func(resp *api.Response) error {
		socket, err := (<-accepted).SyscallConn()
		testkit.Must(t, err)
		testkit.Must(t, socket.Control(func(fd uintptr) { // The server's socket now drops every packet.
			testkit.Must(t, syscall.AttachLsf(int(fd), []syscall.SockFilter{{Code: syscall.BPF_RET | syscall.BPF_K}})) //nolint:staticcheck // It saves a dependency.
		}))
		_, err = io.Copy(io.Discard, resp.Body)
		return err
	})
	if failure, ok := errors.AsType[*api.Error](err); !ok || failure.Cause != api.Broken || !failure.TimedOut() {
		t.Errorf("got %v, want a connection that has timed out", err)
	}
}
