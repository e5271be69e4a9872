package controlplane

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

// A Replica is one more kube-apiserver of a control plane, with the same etcd,
// certificate and users. Its link to etcd can be held.
type Replica struct {
	tb        testing.TB
	apiserver *apiserver

	answers, watches sync.RWMutex // locked while etcd's answers, or its watches alone, are held
}

// NewReplica starts a replica that lasts as long as the test.
func (c *ControlPlane) NewReplica(tb testing.TB) *Replica {
	tb.Helper()
	port, err := reservePort()
	testkit.Must(tb, err)
	tb.Cleanup(port.release)

	r := &Replica{tb: tb, apiserver: &apiserver{binary: c.apiserver.binary, dir: c.dir, port: port, admin: c.Config()}}
	r.apiserver.admin.Host = "https://" + port.address()
	r.apiserver.flags = []string{"--etcd-servers=" + r.link(c.etcd), "--secure-port=" + strconv.Itoa(port.number)}
	for _, flag := range c.apiserver.flags {
		if !strings.HasPrefix(flag, "--etcd-servers=") && !strings.HasPrefix(flag, "--secure-port=") {
			r.apiserver.flags = append(r.apiserver.flags, flag)
		}
	}
	testkit.Must(tb, r.apiserver.start(tb.Context()))
	tb.Cleanup(r.apiserver.stop)
	return r
}

// link starts a gRPC proxy for etcd, and returns its address.
func (r *Replica) link(e *etcd) string {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	transport := &http.Transport{Protocols: &protocols}
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:   func(req *httputil.ProxyRequest) { req.SetURL(&url.URL{Scheme: "http", Host: e.port.address()}) },
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0),
		ModifyResponse: func(resp *http.Response) error {
			resp.Body = heldBody{resp.Body, &r.answers}
			if resp.Request.URL.Path == "/etcdserverpb.Watch/Watch" {
				resp.Body = heldBody{resp.Body, &r.watches}
			}
			return nil
		},
	})
	server.Config.Protocols = &protocols
	server.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1 << 16}
	server.Start()
	r.tb.Cleanup(func() { server.CloseClientConnections(); server.Close(); transport.CloseIdleConnections() })
	return server.URL
}

type heldBody struct {
	io.ReadCloser
	held *sync.RWMutex
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.held.RLock()
	defer b.held.RUnlock()
	return n, err
}

// Config returns a new copy of the administrator's configuration for this replica.
func (r *Replica) Config() *rest.Config { return rest.CopyConfig(r.apiserver.admin) }

// Freeze stops the process until resume. The kernel still accepts connections for it.
func (r *Replica) Freeze() (resume func()) {
	process := r.apiserver.process.cmd.Process
	testkit.Must(r.tb, process.Signal(syscall.SIGSTOP))
	return r.untilResumed(func() { testkit.Must(r.tb, process.Signal(syscall.SIGCONT)) })
}

// HoldEtcd delays all that etcd sends to the replica, until resume. Its watches still
// open and end on time.
func (r *Replica) HoldEtcd() (resume func()) {
	r.answers.Lock()
	return r.untilResumed(r.answers.Unlock)
}

// HoldEtcdWatches delays only etcd's events, so the replica's watch caches fall behind.
func (r *Replica) HoldEtcdWatches() (resume func()) {
	r.watches.Lock()
	return r.untilResumed(r.watches.Unlock)
}

// Stop kills the process, as a crash would. resume starts it again, and waits until it is ready.
func (r *Replica) Stop() (resume func()) {
	r.apiserver.stop()
	return func() { testkit.Must(r.tb, r.apiserver.start(r.tb.Context())) }
}

// untilResumed also ends a fault with the test.
func (r *Replica) untilResumed(end func()) (resume func()) {
	resume = sync.OnceFunc(end)
	r.tb.Cleanup(resume)
	return resume
}
