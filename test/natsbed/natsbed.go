// Package natsbed runs real NATS servers with JetStream, in the test's process
// and on loopback: one, or a cluster whose nodes can be stopped and started.
package natsbed

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/steadywatch/steadywatch/internal/testkit"
)

const (
	loopback = "127.0.0.1"
	timeout  = time.Minute
)

// Bed is some servers, which end with the test.
type Bed struct {
	Nodes []*Node
	t     testing.TB
}

// Node is one server. It keeps its address and its data while it is stopped.
type Node struct {
	// Server is nil while the node is stopped.
	Server *server.Server

	t               testing.TB
	options         *server.Options
	clients, routes *forwarder
}

// Start returns once JetStream answers on that many nodes: 1 or 3. Each of edits
// may change a node's options.
func Start(tb testing.TB, nodes int, edits ...func(*server.Options)) *Bed {
	tb.Helper()
	b := &Bed{t: tb}
	var routes []*url.URL
	for range nodes {
		n := &Node{t: tb, clients: newForwarder(tb), routes: newForwarder(tb)}
		b.Nodes, routes = append(b.Nodes, n), append(routes, &url.URL{Scheme: "nats", Host: n.routes.address()})
	}
	for i, n := range b.Nodes {
		n.options = &server.Options{
			ServerName: fmt.Sprint("node-", i), Host: loopback, Port: server.RANDOM_PORT, ClientAdvertise: n.clients.address(),
			JetStream: true, StoreDir: tb.TempDir(), NoLog: true, NoSigs: true,
		}
		if nodes > 1 {
			n.options.Routes = routes
			n.options.Cluster = server.ClusterOpts{Name: "bed", Host: loopback, Port: server.RANDOM_PORT, Advertise: n.routes.address()}
		}
		for _, edit := range edits {
			edit(n.options)
		}
		tb.Cleanup(n.Stop)
		n.Start()
	}
	b.await("a leader that knows every node", func() bool {
		for _, n := range b.Nodes {
			if nodes == 1 || n.Server.JetStreamIsLeader() && len(n.Server.JetStreamClusterPeers()) == nodes {
				return true
			}
		}
		return false
	})
	return b
}

// URL names every node, with commas between them.
func (b *Bed) URL() string {
	var urls []string
	for _, n := range b.Nodes {
		urls = append(urls, n.URL())
	}
	return strings.Join(urls, ",")
}

// JetStream returns a client that reconnects for as long as the test lasts.
func (b *Bed) JetStream(options ...nats.Option) jetstream.JetStream {
	b.t.Helper()
	conn, err := nats.Connect(b.URL(), append(options, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.Timeout(timeout))...)
	testkit.Must(b.t, err)
	b.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	testkit.Must(b.t, err)
	return js
}

// Leader waits for a node to lead the stream, and returns it.
func (b *Bed) Leader(stream string) (leader *Node) {
	b.t.Helper()
	b.await("a leader of "+stream, func() bool {
		for _, n := range b.Nodes {
			if n.Server != nil && n.Server.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream) {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

// StepDown makes another node lead the stream.
func (b *Bed) StepDown(stream string) {
	b.t.Helper()
	old := b.Leader(stream)
	testkit.Must(b.t, old.Server.JetStreamStepdownStream(server.DEFAULT_GLOBAL_ACCOUNT, stream))
	b.Leader(stream)
}

func (b *Bed) await(what string, done func() bool) {
	b.t.Helper()
	holds := func(context.Context) (bool, error) { return done(), nil }
	if wait.PollUntilContextTimeout(b.t.Context(), 20*time.Millisecond, timeout, true, holds) != nil {
		b.t.Fatal("gave up waiting for ", what)
	}
}

// URL is the same before and after a restart.
func (n *Node) URL() string { return "nats://" + n.clients.address() }

// Start starts a node that was stopped, and returns once it takes connections.
func (n *Node) Start() {
	n.t.Helper()
	s, err := server.NewServer(n.options.Clone())
	testkit.Must(n.t, err)
	n.Server = s
	s.Start()
	if !s.ReadyForConnections(timeout) {
		n.t.Fatal(s.Name(), " did not start")
	}
	n.clients.leadTo(s.Addr().String())
	if address := s.ClusterAddr(); address != nil {
		n.routes.leadTo(address.String())
	}
}

// Stop shuts the node down, if it runs.
func (n *Node) Stop() {
	if n.Server == nil {
		return
	}
	n.clients.leadTo("")
	n.routes.leadTo("")
	n.Server.Shutdown()
	n.Server.WaitForShutdown()
	n.Server = nil
}

// Backup copies the node's data. It stops the node for that, and so does restore.
func (n *Node) Backup() (restore func()) {
	n.t.Helper()
	backup := n.t.TempDir()
	n.Stop()
	testkit.Must(n.t, os.CopyFS(backup, os.DirFS(n.options.StoreDir)))
	n.Start()
	return func() {
		n.Stop()
		n.options.StoreDir = backup
		n.Start()
	}
}

// LoseReplies says whether what the node sends to its clients is thrown away.
// What they send still arrives.
func (n *Node) LoseReplies(lose bool) { n.clients.lose.Store(lose) }
